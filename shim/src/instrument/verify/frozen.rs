//! Watches each captured graph for frozen values, until the program shows that it sees to them: by
//! changing the graph, or by capturing the same step with other numbers.

use std::collections::VecDeque;
use std::hash::{BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};

use graphwarden_core::event::{FrozenWithdrawn, NumberType, Origin, ValueFrozen};
use graphwarden_core::frozen::{Frozen, Log, Operation, Verdict, Watch};
use graphwarden_core::hash::WordMap;

use crate::state::captures::Capture;
use crate::state::memory::allocations;
use crate::sys::lock;
use crate::telemetry::{EventWriter, origin};

const MOST_WATCHED: usize = 256;
const MOST_FAMILIES: usize = 1 << 16;
/// Of one graph.
const MOST_TOLD: usize = 64;

struct Watched {
    capture: u32,
    /// A graph and its executables have this as the time at which they were made.
    began: u64,
    /// Its two families: the graphs of the same kernels, and those captured at the same place.
    families: [u64; 2],
    watch: Watch,
    log: Arc<Mutex<Log>>,
    told: usize,
}

struct Graphs {
    watched: VecDeque<Watched>,
    /// For each family, a hash of its graphs' numbers. `None` once two have differed.
    families: WordMap<u64, Option<u64>>,
}

static GRAPHS: Mutex<Graphs> = Mutex::new(Graphs {
    watched: VecDeque::new(),
    families: WordMap::with_hasher(BuildHasherDefault::new()),
});

fn hash<T: Hash>(all: impl IntoIterator<Item = T>) -> u64 {
    let mut hasher = DefaultHasher::new();
    all.into_iter().for_each(|it| it.hash(&mut hasher));
    hasher.finish()
}

impl Graphs {
    fn withdraw(&mut self, out: &mut EventWriter, is_healthy: impl Fn(&Watched) -> bool) {
        for graph in self.watched.iter().filter(|it| it.told > 0 && is_healthy(it)) {
            out.emit(&FrozenWithdrawn { capture: graph.capture, reserved: 0 });
        }
        self.watched.retain(|it| !is_healthy(it));
    }
}

pub fn captured(
    out: &mut EventWriter,
    capture: &Capture,
    operations: Vec<Operation>,
    log: &Arc<Mutex<Log>>,
) {
    let families =
        [hash(operations.iter().map(|it| it.user)), hash([origin::of_every_call(out).stack])];
    let numbers = Some(hash(operations.iter().map(|it| (it.user, &it.numbers))));
    let graphs = &mut *lock(&GRAPHS);
    // With no room left, a graph could not be told from a variant of an earlier one.
    let is_full = graphs.families.len() >= MOST_FAMILIES;
    let mut has_variants = is_full;
    for family in families {
        let known = match is_full {
            true => graphs.families.get_mut(&family),
            false => Some(graphs.families.entry(family).or_insert(numbers)),
        };
        if let Some(known) = known.filter(|known| **known != numbers) {
            (*known, has_variants) = (None, true);
            graphs.withdraw(out, |it| it.families.contains(&family));
        }
    }
    if !has_variants {
        let watch = Watch::new(operations, &lock(&**log));
        let (capture, began, log) = (capture.id, capture.began.time, Arc::clone(log));
        graphs.watched.push_front(Watched { capture, began, families, watch, log, told: 0 });
        graphs.watched.truncate(MOST_WATCHED);
    }
}

/// The program is about to change the graph that was made then, or an executable of it.
pub fn edited(out: &mut EventWriter, built: Origin) {
    lock(&GRAPHS).withdraw(out, |it| it.began == built.time);
}

pub fn replayed(out: &mut EventWriter, built: Origin) {
    let graphs = &mut *lock(&GRAPHS);
    let Some(graph) = graphs.watched.iter_mut().find(|it| it.began == built.time) else { return };
    let verdict = graph.watch.replayed(&lock(&*graph.log));
    let Verdict::Frozen(all) = verdict else {
        return graphs.withdraw(out, |it| it.began == built.time);
    };
    for frozen in all.iter().filter(|it| !is_low_address(it)).take(MOST_TOLD - graph.told) {
        let Frozen { number, values, eager, .. } = frozen;
        let (operation, replay) = (graph.watch.operation(frozen), origin::of_every_call(out));
        let mut event = ValueFrozen {
            capture: graph.capture,
            use_kind: operation.user.0,
            kernel: operation.user.1,
            kind: number.kind,
            index: number.index,
            shown_as: frozen.shown_as,
            bytes: number.bytes.into(),
            captured: number.bits,
            is_of_warm_up: frozen.is_of_warm_up.into(),
            eager: *eager,
            count: values.len() as u64,
            line: operation.origin,
            replay,
            ..ValueFrozen::default()
        };
        event.latest.iter_mut().zip(values.iter().rev()).for_each(|(to, from)| *to = *from);
        origin::send(out, [event.line.stack, event.eager, replay.stack]);
        out.emit(&event);
        graph.told += 1;
    }
}

/// Registered host memory can lie among the small numbers.
fn is_low_address(Frozen { number, .. }: &Frozen) -> bool {
    number.declared == NumberType::UNKNOWN
        && number.bytes == 8
        && allocations::latest_at(number.bits).is_some()
}
