//! Spares the driver a program's captures of what it has captured before.
//!
//! Once a program has updated an executable with a capture that changed nothing, its captures are
//! logged, and the graphs that it destroys are kept. While a new capture matches a kept graph's log its
//! launches are held. If it matches to its end, the program gets that graph, and an update with it does
//! nothing. Only a chain of kernels on one stream can match. Any other call, by any thread, first gives the
//! driver's capture what is held.

use std::hash::BuildHasherDefault;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use graphwarden_core::event::{ExecId, StreamId, StreamKind, ThreadId};
use graphwarden_core::hash::WordMap;

use super::queue::InLock;
use super::record::{self, LaunchCall, LaunchShape};
use crate::cuda::{self, GraphHandle, StreamHandle, driver, instruments, nodes, replay};
use crate::state::kernel::Kernel;
use crate::state::stream::Stream;
use crate::sys::lock;
use crate::sys::spin_lock::SpinLock;
use crate::telemetry::autograph_totals::{self, TOTALS};

/// A shorter capture costs the driver too little to matter.
const LEAST_LAUNCHES: usize = 16;
const MOST_WORDS: usize = 1 << 18;
/// Of the destroyed graphs that are kept, and of the live graphs and executables that have logs.
const MOST_KEPT: usize = 8;
const MOST_LOGGED: usize = 32;
/// How many captures are logged after an update that changed nothing.
const PATIENCE: u32 = 32;

struct Launch {
    shape: LaunchShape,
    kernel: Arc<Kernel>,
    /// As in a record of the queue.
    words: Box<[u64]>,
}

struct Log {
    /// Nodes take attributes from their stream.
    stream: StreamId,
    launches: Vec<Launch>,
}

type LoggedGraph = (GraphHandle, Arc<Log>);

struct Open {
    stream: Arc<Stream>,
    thread: ThreadId,
    /// The kept graphs that begin with its launches. While there are any, so many are held.
    matches: Vec<LoggedGraph>,
    held: usize,
    /// The launches that the driver has, and the number of their words.
    launches: Vec<Launch>,
    words: usize,
}

struct State {
    open: Option<Open>,
    /// The oldest first.
    kept: Vec<LoggedGraph>,
    /// Those that have not been edited since their capture, or their update with such a graph.
    graphs: WordMap<GraphHandle, Arc<Log>>,
    execs: WordMap<ExecId, Arc<Log>>,
}

static STATE: SpinLock<State> = SpinLock::new(State {
    open: None,
    kept: Vec::new(),
    graphs: WordMap::with_hasher(BuildHasherDefault::new()),
    execs: WordMap::with_hasher(BuildHasherDefault::new()),
});
/// Both are cleared only once the driver has what was held.
static IS_OPEN: AtomicBool = AtomicBool::new(false);
static HAS_LOGS: AtomicBool = AtomicBool::new(false);
static CAPTURES_TO_LOG: AtomicU32 = AtomicU32::new(0);

/// `None` inside one of the mode's own driver calls.
fn with_state<T>(work: impl FnOnce(&mut State) -> Option<T>) -> Option<T> {
    let _in_lock = InLock::begin()?;
    let state = &mut *lock(&STATE);
    let result = work(state);
    IS_OPEN.store(state.open.is_some(), Release);
    HAS_LOGS.store(state.graphs.len() + state.execs.len() + state.kept.len() > 0, Release);
    result
}

impl Launch {
    fn is(&self, call: &LaunchCall) -> bool {
        let (head, arguments) = self.words.split_at(record::LAUNCH_WORDS);
        self.shape == call.shape
            && head == record::head_of(call.launch)
            && arguments == call.arguments
    }
}

impl Log {
    fn equals(&self, other: &Self) -> bool {
        let pairs = || self.launches.iter().zip(&other.launches);
        (self.stream, self.launches.len()) == (other.stream, other.launches.len())
            && pairs().all(|(a, b)| a.shape == b.shape && a.words == b.words)
    }
}

impl Open {
    /// Makes the held launches. If the capture has been broken, its end says so.
    fn release(&mut self) {
        let Some((_, log)) = std::mem::take(&mut self.matches).pop() else { return };
        driver::in_context(self.stream.context.handle, || {
            for Launch { shape, kernel, words } in &log.launches[..self.held] {
                replay::launch(&record::saved_launch(words, shape, kernel), self.stream.handle);
                let (kernel, words) = (Arc::clone(kernel), words.clone());
                self.words += words.len();
                self.launches.push(Launch { shape: *shape, kernel, words });
            }
        });
    }

    /// `None` if the capture is too short, the driver has refused a launch, or a library has added a node unseen.
    fn into_log_of(self, graph: GraphHandle) -> Option<Arc<Log>> {
        let count = self.launches.len();
        (count >= LEAST_LAUNCHES && nodes::count(graph) == Some(count))
            .then(|| Arc::new(Log { stream: self.stream.id, launches: self.launches }))
    }
}

impl State {
    /// Takes the open capture if it is the `ending` one, and the kept graph that matches all of it. Without
    /// such a graph the driver gets what is held.
    fn close(
        &mut self,
        ending: (StreamHandle, ThreadId),
        may_reuse: bool,
    ) -> Option<(Open, Option<LoggedGraph>)> {
        let Some(mut open) = self.open.take_if(|it| (it.stream.handle, it.thread) == ending) else {
            self.interrupt();
            return None;
        };
        let index = self.kept.iter().position(|(_, kept)| {
            kept.launches.len() == open.held
                && open.matches.iter().any(|(_, log)| Arc::ptr_eq(log, kept))
        });
        let reused = index.filter(|_| may_reuse).map(|index| self.kept.remove(index));
        if reused.is_none() {
            open.release();
        }
        Some((open, reused))
    }

    fn interrupt(&mut self) -> Option<()> {
        self.open.take().map(|mut open| open.release())
    }

    fn forget_edited(&mut self) -> Option<()> {
        self.graphs.clear();
        self.execs.clear();
        None
    }
}

#[inline(always)]
pub fn is_open() -> bool {
    IS_OPEN.load(Acquire)
}

/// Comes before any call but a launch into the open capture, and its end.
#[inline(always)]
pub fn interrupt() {
    #[cold]
    fn interrupt_now() {
        with_state(State::interrupt);
    }
    if is_open() {
        interrupt_now();
    }
}

/// Comes before a call that edits a graph or an executable.
#[inline(always)]
pub fn forget_edited() {
    #[cold]
    fn forget_now() {
        with_state(State::forget_edited);
    }
    if HAS_LOGS.load(Acquire) {
        forget_now();
    }
}

/// Comes before a call after which the same launches could make other nodes.
pub fn forget_all() {
    if is_open() || HAS_LOGS.load(Acquire) {
        with_state(|state| {
            state.interrupt();
            state.kept.drain(..).for_each(|(graph, _)| destroy(graph));
            state.forget_edited()
        });
    }
}

fn destroy(graph: GraphHandle) {
    driver::relaxed(|| nodes::destroy(graph));
}

/// An update with a graph of so many kernels, straight from its capture, has changed nothing.
pub fn note_needless_update(kernels: usize) {
    if kernels >= LEAST_LAUNCHES {
        CAPTURES_TO_LOG.store(PATIENCE, Relaxed);
    }
}

/// The driver has begun a capture into a new graph.
#[inline]
pub fn begin(stream: &Arc<Stream>, thread: ThreadId) {
    let Some(left) = CAPTURES_TO_LOG.load(Relaxed).checked_sub(1) else { return };
    CAPTURES_TO_LOG.store(left, Relaxed);
    // No other thread could make a per-thread stream's held launches.
    if left == 0 || stream.kind == StreamKind::PER_THREAD {
        return forget_all();
    }
    super::check_new_imports();
    with_state(|state| {
        state.interrupt();
        (!super::is_stopped()).then_some(())?;
        let matches =
            state.kept.iter().filter(|(_, log)| log.stream == stream.id).cloned().collect();
        let (stream, launches) = (Arc::clone(stream), Vec::new());
        state.open = Some(Open { stream, thread, matches, held: 0, launches, words: 0 });
        Some(())
    });
}

/// For a captured launch while [`is_open`]. `call` is `None` for one that cannot be copied. Says whether
/// it is held, and otherwise the caller makes it.
pub fn hold(stream: &Stream, thread: ThreadId, call: Option<LaunchCall>) -> bool {
    let held = with_state(|state| {
        let open = state.open.as_mut().filter(|it| {
            (it.stream.id, it.thread) == (stream.id, thread)
                && it.words < MOST_WORDS
                && super::runs::is_current(stream)
        });
        let Some((open, call)) = open.zip(call) else {
            state.interrupt();
            return None;
        };
        let goes_on =
            |(_, log): &LoggedGraph| log.launches.get(open.held).is_some_and(|it| it.is(&call));
        if open.matches.iter().any(goes_on) {
            open.matches.retain(goes_on);
            open.held += 1;
            return Some(());
        }
        open.release();
        let words = Box::from([&record::head_of(call.launch), call.arguments].concat());
        open.words += call.arguments.len() + record::LAUNCH_WORDS;
        open.launches.push(Launch { shape: call.shape, kernel: Arc::clone(call.kernel), words });
        None
    });
    held.is_some()
}

/// Surrounds the driver's `end` of a capture, which gives its graph in `captured`.
pub fn end<E>(
    (stream, thread): (StreamHandle, ThreadId),
    captured: cuda::Out<GraphHandle>,
    end: impl FnOnce() -> Result<(), E>,
) -> Result<(), E> {
    let has_unseen_node = |state: &mut State| {
        let open = state.open.as_ref().filter(|it| !it.matches.is_empty())?;
        instruments::last_captured(open.stream.handle)
    };
    if is_open() && with_state(has_unseen_node).is_some() {
        super::stop("a library has added to a capture past the shim");
    }
    let close = |state: &mut State| state.close((stream, thread), !captured.is_null());
    let closed = is_open().then(|| with_state(close)).flatten();
    let ended = end();
    let Some((open, reused)) = closed else { return ended };
    let made = captured.get().filter(|_| ended.is_ok());
    with_state(|state| {
        let (graph, log) = match (made, reused) {
            (None, reused) => return reused.map(|(graph, _)| destroy(graph)),
            (Some(empty), Some((graph, log))) => {
                destroy(empty);
                captured.set(graph);
                TOTALS.reused_captures.fetch_add(1, Relaxed);
                autograph_totals::make_due();
                (graph, log)
            }
            (Some(graph), None) => (graph, open.into_log_of(graph)?),
        };
        (!super::is_stopped()).then(|| insert(&mut state.graphs, graph, log))?
    });
    ended
}

fn insert<K: Eq + std::hash::Hash>(
    logs: &mut WordMap<K, Arc<Log>>,
    key: K,
    log: Arc<Log>,
) -> Option<()> {
    if logs.len() >= MOST_LOGGED && !logs.contains_key(&key) {
        logs.clear();
    }
    logs.insert(key, log).map(drop)
}

/// The program destroys a graph. Says whether it is kept instead.
#[inline]
pub fn keeps(graph: GraphHandle) -> bool {
    let keep = |state: &mut State| {
        let log = state.graphs.remove(&graph)?;
        if state.kept.len() == MOST_KEPT {
            destroy(state.kept.remove(0).0);
        }
        state.kept.push((graph, log));
        Some(())
    };
    HAS_LOGS.load(Acquire) && with_state(keep).is_some()
}

/// Surrounds the driver's `update` of an executable, which is left out if it has those very launches.
/// Gives `None` then. There is no `source` for a call that the driver may refuse for another reason.
pub fn update<E>(
    exec: ExecId,
    source: Option<GraphHandle>,
    update: impl FnOnce() -> Result<(), E>,
) -> Option<Result<(), E>> {
    if !HAS_LOGS.load(Acquire) {
        return Some(update());
    }
    let logs =
        with_state(|state| Some((state.execs.remove(&exec), state.graphs.get(&source?)?.clone())));
    let is_same =
        |(old, new): &(Option<Arc<Log>>, Arc<Log>)| old.as_ref().is_some_and(|old| old.equals(new));
    let updated = (!logs.as_ref().is_some_and(is_same)).then(update);
    if let Some((_, log)) = logs.filter(|_| !matches!(updated, Some(Err(_)))) {
        with_state(|state| insert(&mut state.execs, exec, log));
    }
    updated
}
