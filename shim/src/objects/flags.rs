//! The pinned and managed words that a stream's pending kernels name. Two kernels that name one
//! such word may be waiting for each other through it, in a way that no driver call shows.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use graphwarden_core::hash::WordMap;
use graphwarden_core::order::Timeline;

use super::context;
use super::stream::{Mark, Stamp, Stream};
use crate::lock;

/// Beyond this many pending words or graphs, the older half is forgotten.
const MOST: usize = 1024;

type GraphFlags = (Arc<[u64]>, u64);

/// Each with the position of the latest operation that names it.
#[derive(Default)]
pub struct Flags {
    eager: Mutex<WordMap<u64, u64>>,
    graphs: Mutex<WordMap<usize, GraphFlags>>,
}

fn make_room<K, V>(map: &mut WordMap<K, V>, position_of: impl Fn(&V) -> u64) {
    if map.len() >= MOST {
        let mut positions: Vec<_> = map.values().map(&position_of).collect();
        let median = *positions.select_nth_unstable(MOST / 2).1;
        map.retain(|_, value| position_of(value) > median);
    }
}

impl Stream {
    /// The next operation is a kernel that names these words.
    pub fn name_flags(&self, words: impl Iterator<Item = u64>) {
        let position = self.position() + 1;
        let mut eager = lock(&self.flags.eager);
        make_room(&mut eager, |position| *position);
        eager.extend(words.map(|word| (word, position)));
    }

    /// The next operation is a graph that names these words.
    pub fn name_graph_flags(&self, words: &Arc<[u64]>) {
        let position = self.position() + 1;
        let mut graphs = lock(&self.flags.graphs);
        let key = words.as_ptr() as usize;
        if !graphs.contains_key(&key) {
            let finished = self.finished();
            graphs.retain(|_, (_, position)| *position > finished);
            make_room(&mut graphs, |(_, position)| *position);
        }
        graphs.entry(key).or_insert_with(|| (Arc::clone(words), 0)).1 = position;
    }

    fn pending_flags(&self) -> HashSet<u64> {
        let is_pending = |position: u64| position > self.finished();
        let mut words: HashSet<_> = lock(&self.flags.eager)
            .iter()
            .filter(|(_, at)| is_pending(**at))
            .map(|(word, _)| *word)
            .collect();
        let graphs = lock(&self.flags.graphs);
        words.extend(
            graphs.values().filter(|(_, at)| is_pending(*at)).flat_map(|(words, _)| words.iter()),
        );
        words
    }
}

/// Whether a stream that comes after `earlier` shares a word with one that `later` comes after.
pub fn may_connect(earlier: &Stamp, later: &Arc<Stream>) -> bool {
    let mut before = Mark::default();
    later.mark(&mut before);
    before.stamps().iter().any(|waiter| {
        let awaited = waiter.timeline.pending_flags();
        !awaited.is_empty()
            && context::all_streams().iter().any(|signaller| {
                !waiter.is_on(signaller)
                    && signaller.follows(earlier)
                    && !signaller.pending_flags().is_disjoint(&awaited)
            })
    })
}
