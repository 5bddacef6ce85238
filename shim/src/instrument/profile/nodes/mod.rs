//! The time that each node of a graph takes on the GPU.
//!
//! Events among the nodes would slow every replay, so the program's executable gets none. A copy that
//! has them is launched in its place, twice. That is only done for a graph of plain work, and only
//! while the executable is as it was instantiated.
//!
//! Instantiating a copy can wait for the GPU. So it is done only while the GPU is idle, and only once the
//! graph has been seen to end with no further call of the program's.

mod copy;

use std::cmp::Reverse;
use std::hash::BuildHasherDefault;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use graphwarden_core::event::{ExecId, NodeName, NodeTimed};
use graphwarden_core::graph::{Graph, Role};
use graphwarden_core::hash::WordMap;

use self::copy::TimedCopy;
use crate::autograph::idle;
use crate::cuda::{ExecHandle, NodeHandle, Status, StreamHandle, driver, instruments, nodes};
use crate::instrument::lines;
use crate::instrument::verify::branches;
use crate::state::exec::{EXECS, Exec};
use crate::state::graph::reader::Reader;
use crate::state::kernel::modules;
use crate::state::stream::Stream;
use crate::state::{captures, context, kernel};
use crate::sys::{lock, os};
use crate::telemetry::token_bucket::TokenBucket;
use crate::telemetry::{EventWriter, origin};

/// The nanoseconds that may go, in each second and at once, to lines and clones while graphs are
/// made, and to timing them.
static MAKING: TokenBucket = TokenBucket::new(10_000_000, 100_000_000);
static TIMING: TokenBucket = TokenBucket::new(20_000_000, 60_000_000);
/// What an event adds to a replay, in nanoseconds.
const EVENT: u64 = 4000;
/// A graph with fewer is not worth a copy.
const FEWEST_REPLAYS: u64 = 8;
/// A node's least time counts, since the first launch also uploads the copy.
const LAUNCHES: u32 = 2;
/// A graph that is seldom replayed would seldom meet a burst of samples, so these need none.
const FIRST_TRIES: u32 = 24;
/// Of all the clones, which take the host's memory.
const MOST_NODES: usize = 1 << 16;
/// In nanoseconds: how long the step's first work and then the graph are each given to end.
const PATIENCE: [u64; 2] = [200_000, 200_000_000];
/// A copy of this many nodes launches without waiting for any. One of 3,000 waits for most, and so for
/// ever if a kernel polls a flag that the launching thread has yet to set.
const LARGEST_GRAPH: usize = 300;

static HAS_TIME_FOR_LINES: AtomicBool = AtomicBool::new(false);
static GRAPHS: Mutex<Graphs> =
    Mutex::new(Graphs { all: WordMap::with_hasher(BuildHasherDefault::new()), nodes: 0 });

struct Graphs {
    /// Each with its number of nodes. Only a thread that uses the executable takes its lock.
    all: WordMap<ExecId, (Arc<Mutex<Timing>>, usize)>,
    nodes: usize,
}

struct Timing {
    copy: TimedCopy,
    /// In the order of [`nodes::of`].
    nodes: Vec<NodeTimed>,
    ends_by_itself: bool,
    launches: u32,
    tries: u32,
    /// [`modules::unloads`] when it was cloned.
    unloads: u64,
    /// The program has changed the executable, or the copy has proved unfit.
    is_given_up: bool,
}

fn charged<T>(budget: &TokenBucket, work: impl FnOnce() -> T) -> T {
    let (began, result) = (os::now(), work());
    budget.spend(began, os::now() - began);
    result
}

pub fn before_capture() {
    HAS_TIME_FOR_LINES.store(MAKING.has_tokens(os::now()), Relaxed);
}

#[inline(always)]
pub fn is_noting_lines() -> bool {
    captures::any_open() && HAS_TIME_FOR_LINES.load(Relaxed)
}

/// The capturing `stream` has just been given work.
pub fn captured(out: &EventWriter, stream: StreamHandle) {
    charged(&MAKING, || instruments::last_captured(stream).inspect(|&it| lines::added(out, it)));
}

#[cold]
pub fn added(out: &EventWriter, node: NodeHandle) {
    if MAKING.has_tokens(os::now()) {
        charged(&MAKING, || lines::added(out, node));
    }
}

#[cold]
pub fn instantiated(reader: Reader, handle: ExecHandle) {
    if MAKING.has_tokens(os::now()) {
        charged(&MAKING, || keep_clone(reader, handle));
    }
}

/// Memory, event and host nodes, and those that wait for a word, belong to one executable or tie it to
/// other work.
fn is_plain(graph: &Graph) -> bool {
    let is_work = |role| {
        matches!(
            role,
            Role::Kernel(_) | Role::Copy(_) | Role::Memset(_) | Role::Child | Role::Other
        )
    };
    graph.nodes.iter().all(|it| is_work(it.role)) && !kernel::has_collectives_in(graph)
}

fn keep_clone(mut reader: Reader, handle: ExecHandle) -> Option<()> {
    let exec = EXECS.get(handle)?;
    let version = exec.version().filter(|it| it.inserted.is_empty())?;
    let graph = version.with_analysis(|it| {
        (2..=LARGEST_GRAPH).contains(&it.graph.nodes.len()).then(|| it.graph.clone())
    })?;
    let (count, source) = (graph.nodes.len(), version.source);
    // The driver may give the copy's branches other queues, so they must not depend on running at once.
    (lock(&GRAPHS).nodes + count <= MOST_NODES
        && is_plain(&graph)
        && branches::may_run_in_turn(&mut reader, source, &graph)
        && !instruments::is_for_device_launch(handle))
    .then_some(())?;
    let numbers = WordMap::<u64, u32>::from_iter(graph.nodes.iter().map(|it| it.handle).zip(0..));
    let describe = |node: NodeHandle| {
        let number = *numbers.get(&node.0)?;
        // A child graph goes by its first kernel.
        let mut inside = graph.nodes[graph.extent(number)].iter().map(|it| it.role);
        let kernel = inside.find(|it| matches!(it, Role::Kernel(_)));
        let (kind, kernel) = kernel.unwrap_or(graph.nodes[number as usize].role).user();
        // An older line is that of another node which had the handle.
        let line = lines::of(node).map(|it| it.origin).filter(|it| it.time >= version.built.time);
        let (node, line) = (NodeName { kernel, kind, number }, line.unwrap_or_default());
        Some(NodeTimed { exec: exec.id, reserved: 0, node, line, took: 0 })
    };
    let nodes = driver::relaxed(|| nodes::of(source))?.into_iter().map(describe);
    let timing = Timing {
        nodes: nodes.collect::<Option<_>>()?,
        copy: TimedCopy::new(source, context::get(exec.context?))?,
        ends_by_itself: false,
        launches: 0,
        tries: 0,
        unloads: modules::unloads(),
        is_given_up: false,
    };
    let graphs = &mut *lock(&GRAPHS);
    graphs.all.insert(exec.id, (Arc::new(timing.into()), count));
    graphs.nodes += count;
    Some(())
}

fn timing_of(exec: ExecId) -> Option<Arc<Mutex<Timing>>> {
    lock(&GRAPHS).all.get(&exec).map(|(timing, _)| Arc::clone(timing))
}

/// Comes before a call that changes the executable.
pub fn outdate(exec: ExecId) {
    let must_stay = timing_of(exec).is_some_and(|timing| {
        let timing = &mut *lock(&*timing);
        timing.is_given_up = true;
        // The executable's next launch has to come after it.
        timing.copy.is_launched()
    });
    if !must_stay {
        forget(exec);
    }
}

pub fn forget(exec: ExecId) {
    let mut graphs = lock(&GRAPHS);
    let gone = graphs.all.remove(&exec).inspect(|(_, count)| graphs.nodes -= count);
    // The copy's end makes driver calls.
    drop(graphs);
    drop(gone);
}

/// A launch that is a sample.
pub struct Sample(Arc<Mutex<Timing>>, Arc<Stream>);

fn comes_true(patience: u64, ask: impl FnMut() -> bool) -> bool {
    let (until, mut answers) = (os::now() + patience, std::iter::repeat_with(ask));
    charged(&TIMING, || answers.find(|&is_true| is_true || os::now() > until)) == Some(true)
}

impl Sample {
    /// `own` is the program's call. It is also made if the driver refuses the copy, so that the program
    /// gets the answer to its own.
    pub fn launch(&self, own: &mut dyn FnMut() -> Status) -> Status {
        let (timing, stream) = (&mut *lock(&*self.0), &self.1);
        if !timing.ends_by_itself {
            let status = own();
            timing.ends_by_itself = comes_true(PATIENCE[1], || idle::has_finished(stream));
            timing.is_given_up = !timing.ends_by_itself;
            return status;
        }
        timing.launches += 1;
        TIMING.spend(os::now(), EVENT * timing.nodes.len() as u64);
        timing.is_given_up = charged(&TIMING, || timing.copy.launch(stream)).is_none();
        if timing.is_given_up { own() } else { Status::SUCCESS }
    }
}

/// Is told of at least each launch on another stream than the one before.
pub fn before_launch(
    out: &mut EventWriter,
    (exec, handle): (&Exec, ExecHandle),
    stream: &Arc<Stream>,
) -> Option<Sample> {
    let shared = timing_of(exec.id).filter(|_| !stream.is_capturing())?;
    let (count, is_on_same_stream) = {
        let launch = lock(&exec.launch);
        let is_on_same_stream = launch.last.first().is_some_and(|last| last.is_on(stream));
        (launch.count, is_on_same_stream && launch.uploaded.is_empty())
    };
    let timing = &mut *lock(&*shared);
    if timing.copy.is_launched() {
        charged(&TIMING, || timing.read(out));
    }
    if timing.copy.is_launched() {
        // The driver runs an executable's launches one after another, and knows nothing of the copy's.
        if !is_on_same_stream {
            timing.copy.hold(stream);
        }
        return None;
    }
    if timing.is_given_up || timing.launches >= LAUNCHES || timing.unloads != modules::unloads() {
        charged(&TIMING, || forget(exec.id));
        return None;
    }
    // Most samples are left to time the graph as a whole.
    let is_due = count >= FEWEST_REPLAYS
        && count.is_multiple_of(3)
        && is_on_same_stream
        && TIMING.has_tokens(os::now());
    is_due.then_some(())?;
    timing.tries = timing.tries.saturating_add(1);
    (super::take_sample_of(exec.id) || (timing.tries <= FIRST_TRIES && super::is_past_warm_up()))
        .then_some(())?;
    comes_true(PATIENCE[0], || idle::is_gpu_idle(stream)).then_some(())?;
    timing.is_given_up =
        timing.ends_by_itself && charged(&TIMING, || timing.copy.instantiate(handle)).is_none();
    (!timing.is_given_up).then(|| Sample(Arc::clone(&shared), Arc::clone(stream)))
}

impl Timing {
    /// Takes the times of a launch that has finished, and sends them after the last.
    fn read(&mut self, out: &mut EventWriter) -> Option<()> {
        let times = self.copy.take_times()?;
        (self.launches >= LAUNCHES).then_some(())?;
        self.nodes.iter_mut().zip(times).for_each(|(node, took)| node.took = took);
        self.nodes.sort_by_key(|it| Reverse(it.took));
        for node in &self.nodes {
            out.can_spare(size_of::<NodeTimed>()).then_some(())?;
            origin::send_briefly(out, node.line.stack);
            out.emit(node);
        }
        Some(())
    }
}
