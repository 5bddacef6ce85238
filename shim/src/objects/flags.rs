//! Order that no driver call shows: whether two streams may be waiting for each other, or for the
//! host, through flags in memory. It decides between an error and a note, never about a repair.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use graphwarden_core::graph::flags::{Flag, Flags};
use graphwarden_core::hash::WordMap;
use graphwarden_core::order::Timeline;

use super::stream::{Mark, Stamp, Stream};
use super::{context, fence};
use crate::boundary::{driver, os};
use crate::memory::{Allocation, Usage};
use crate::{captures, lock};

/// Beyond this many words or graphs, the older half is forgotten.
const MOST: usize = 1024;

/// When an operation was submitted.
#[derive(Clone, Copy)]
struct Submitted {
    position: u64,
    time: u64,
}

/// The flags that a stream's work has named, each with the latest operation to do so.
#[derive(Default)]
pub struct NamedFlags {
    /// By address, and whether it is set.
    eager: Mutex<WordMap<(u64, bool), Submitted>>,
    graphs: Mutex<WordMap<usize, (Flags, Submitted)>>,
}

fn make_room<K, V>(map: &mut WordMap<K, V>, position_of: impl Fn(&V) -> u64) {
    if map.len() >= MOST {
        let mut positions: Vec<_> = map.values().map(&position_of).collect();
        let median = *positions.select_nth_unstable(MOST / 2).1;
        map.retain(|_, value| position_of(value) > median);
    }
}

impl Stream {
    /// The eager operation at `position` has these flags.
    pub fn name_flags(&self, flags: impl Iterator<Item = Flag>, position: u64) {
        let mut eager = lock(&self.flags.eager);
        make_room(&mut eager, |latest| latest.position);
        let submitted = Submitted { position, time: os::now() };
        for flag in flags {
            eager.insert((flag.address, flag.is_set), submitted);
            if flag.awaits_host {
                self.set_gate(position);
            }
        }
    }

    /// The graph that was launched at `position` has these flags.
    pub fn name_graph_flags(&self, flags: &Flags, position: u64, time: u64) {
        let mut graphs = lock(&self.flags.graphs);
        if !graphs.contains_key(&flags.identity()) {
            let finished = self.finished();
            graphs.retain(|_, (_, latest)| latest.position > finished);
            make_room(&mut graphs, |(_, latest)| latest.position);
        }
        graphs.insert(flags.identity(), (flags.clone(), Submitted { position, time }));
    }

    /// The words that the `wanted` operations name, or with `only_set` set.
    fn words(&self, only_set: bool, wanted: impl Fn(Submitted) -> bool) -> HashSet<u64> {
        let (eager, graphs) = (lock(&self.flags.eager), lock(&self.flags.graphs));
        let eager = eager.iter().filter(|(_, latest)| wanted(**latest)).map(|(word, _)| *word);
        let graphs = graphs.values().filter(|(_, latest)| wanted(*latest));
        let graphs = graphs.flat_map(|(flags, _)| flags.all()).map(|it| (it.address, it.is_set));
        let all = eager.chain(graphs).filter(|&(word, is_set)| word != 0 && (is_set || !only_set));
        all.map(|(word, _)| word).collect()
    }
}

/// Whether `later` is behind a wait that anything may end, such as for a value or in a host function.
pub fn is_gated(later: &Arc<Stream>, earlier: &Stamp) -> bool {
    // A wait that comes before `earlier` too cannot be a wait for it.
    let is_gated = |stamp: &Stamp| {
        stamp.timeline.gate_before(stamp.position).is_some_and(|it| !earlier.timeline.follows(&it))
    };
    // The program may never have looked whether the wait is over.
    let is_idle = || !captures::any_open() && driver::is_idle(later.handle);
    before(later).stamps().iter().any(is_gated) && !is_idle()
}

/// Whether the next operation of `later`, which begins with the flags `own`, may wait for one that
/// is set after `earlier`.
pub fn may_await(
    later: &Arc<Stream>,
    own: impl Iterator<Item = Flag>,
    earlier: &Stamp,
    block: &Allocation,
) -> bool {
    let own = Vec::from_iter(own);
    let mut awaited = HashSet::<_>::from_iter(own.iter().map(|flag| flag.address));
    for waiter in before(later).stamps().iter().filter(|it| !it.is_on(&earlier.timeline)) {
        let finished = waiter.timeline.finished();
        awaited.extend(waiter.timeline.words(false, |latest| latest.position > finished));
    }
    awaited.retain(|&word| !block.holds(word));
    let may_set = |stream: &Arc<Stream>| {
        let after = if earlier.is_on(stream) { earlier.position } else { stream.finished() };
        stream.follows(earlier)
            && !stream.words(true, |latest| latest.position > after).is_disjoint(&awaited)
    };
    own.iter().any(|flag| flag.awaits_host)
        || (!awaited.is_empty() && context::all_streams().iter().any(may_set))
}

/// Whether the pending operation at `earlier` may itself have said that it is done with `block`.
pub fn may_have_signalled(earlier: &Stamp, usage: &Usage, block: &Allocation) -> bool {
    let flags = Vec::from_iter(usage.flags.after(block.range()));
    let set = HashSet::from_iter(flags.iter().filter(|flag| flag.is_set).map(|flag| flag.address));
    // Whether it had work on one of those words that can have run beside the operation.
    let may_read = |stream: &Arc<Stream>| {
        let (finished, awaited_since) = (stream.finished(), stream.last_awaited_since(usage.time));
        let is_beside = |Submitted { position, time }| {
            position > finished || time >= usage.time || awaited_since == Some(position)
        };
        !earlier.is_on(stream) && !stream.words(false, is_beside).is_disjoint(&set)
    };
    let has_begun = || usage.start.as_ref().is_none_or(fence::is_reached);
    (flags.iter().any(|flag| flag.signals_host) && has_begun())
        || (!set.is_empty() && context::all_streams().iter().any(may_read))
}

fn before(stream: &Arc<Stream>) -> Mark {
    let mut mark = Mark::default();
    stream.mark(&mut mark);
    mark
}
