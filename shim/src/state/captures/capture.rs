//! One capture, from just before the driver begins it until nobody can be blamed for it any more.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use graphwarden_core::event::{CaptureMode, Origin, StreamKind, ThreadId, UseKind};
use graphwarden_core::flight::Notice;
use graphwarden_core::graph::{Access, Role};
use graphwarden_core::hash::KernelId;

use super::forks::Fork;
use crate::cuda::call_info::CallNumber;
use crate::cuda::{CaptureStatus, driver};
use crate::state::graph::Capturing;
use crate::state::graph::shadow::NewNode;
use crate::state::memory::allocations;
use crate::state::stream::{Operation, Stream};
use crate::sys::spin_lock::SpinLock;
use crate::sys::{lock, os};
use crate::telemetry::shared_memory;

pub struct Capture {
    pub id: u32,
    pub mode: CaptureMode,
    pub stream: Arc<Stream>,
    pub began: Origin,
    /// Whether it adds to a graph that the program gave.
    pub is_into_graph: bool,
    /// The graph so far.
    pub record: Capturing,
    open: AtomicBool,
    /// The driver's call to begin it has returned.
    is_confirmed: AtomicBool,
    /// So that its end need not lock `state` to find out.
    pub has_escapes: AtomicBool,
    /// `graphwarden.verify` has begun it, and tells of its faults itself.
    pub is_throwaway: AtomicBool,
    pub state: SpinLock<State>,
}

#[derive(Default)]
pub struct State {
    phase: Phase,
    lock_guard: Option<CaptureLockGuard>,
    notice: Option<Notice<'static>>,
    pub forks: Vec<Fork>,
    pub escapes: Vec<Escape>,
    pub verdicts: Verdicts,
}

/// What the `capture` repair holds for as long as a capture is open.
pub type CaptureLockGuard = Box<dyn Send>;

/// What has been said of one capture so far.
#[derive(Default)]
pub struct Verdicts {
    pub has_culprit: bool,
    /// The latest thread to have found it invalid.
    pub known_to: Option<ThreadId>,
    pub told: u32,
    pub spared: Vec<CallNumber>,
}

/// Work that the capturing thread has run on a stream outside the capture.
pub struct Escape {
    pub user: (UseKind, KernelId),
    pub operation: Operation,
    /// `writes` is set unless it is known not to.
    pub accesses: Vec<Access>,
    pub in_relaxed_mode: bool,
    pub origin: Origin,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Open,
    Ending,
    Ended,
    Failed {
        at: u64,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Health {
    Intact,
    Broken,
    Unknown,
}

impl Capture {
    pub(super) fn new(
        id: u32,
        stream: &Arc<Stream>,
        (mode, is_into_graph): (CaptureMode, bool),
        began: Origin,
        lock_guard: Option<CaptureLockGuard>,
    ) -> Self {
        stream.member.enter(id);
        let notice = shared_memory::board()
            .and_then(|board| board.post_capture(began.thread, stream.id, mode));
        let state = SpinLock::new(State { lock_guard, notice, ..State::default() });
        Self {
            id,
            mode,
            stream: Arc::clone(stream),
            began,
            is_into_graph,
            record: Capturing::begin(began.thread, id, stream.handle),
            is_confirmed: AtomicBool::new(false),
            has_escapes: AtomicBool::new(false),
            is_throwaway: AtomicBool::new(false),
            open: AtomicBool::new(true),
            state,
        }
    }

    pub fn is_open(&self) -> bool {
        self.open.load(Acquire)
    }

    /// The driver has made a node of a call on `stream`.
    #[inline(always)]
    pub fn add_node(&self, stream: &Stream, describe: impl FnOnce(&mut NewNode) -> Role) {
        let forked = self.record.edit(|record| {
            let index = record.shadow.add_node(allocations::changes(), describe);
            record.node_captured(stream.id, index);
            (stream.id != self.stream.id).then(|| record.shadow.nodes[index as usize].role)
        });
        if let Some(Some(role)) = forked {
            stream.member.note_forked_node(role);
        }
    }

    /// The driver has the capture open.
    pub fn confirm(&self) {
        self.is_confirmed.store(true, Release);
    }

    /// The driver has refused to end it.
    pub fn resume(&self) {
        self.enter_phase(Phase::Open);
    }

    /// From here on nobody asks the driver about the stream.
    pub fn prepare_to_end(&self) {
        self.enter_phase(Phase::Ending);
    }

    fn enter_phase(&self, phase: Phase) {
        let mut state = lock(&self.state);
        if self.is_open() {
            state.phase = phase;
        }
    }

    /// Gives its pass through the gate, if it has one. `None` if it had ended already.
    pub(super) fn end(&self, broken: bool) -> Option<Option<CaptureLockGuard>> {
        let mut state = lock(&self.state);
        self.is_open().then(|| {
            self.open.store(false, Release);
            state.phase = if broken { Phase::Failed { at: os::now() } } else { Phase::Ended };
            self.stream.member.leave(self.id);
            state.forks.iter().for_each(|fork| fork.stream.member.leave(self.id));
            state.notice = None;
            state.lock_guard.take()
        })
    }

    /// When it ended with an error.
    pub fn failed_at(&self) -> Option<u64> {
        match lock(&self.state).phase {
            Phase::Failed { at } => Some(at),
            _ => None,
        }
    }

    /// Whether its mode forbids unsafe calls to a thread that has chosen `mode` for itself.
    pub fn forbids(&self, thread: ThreadId, mode: CaptureMode) -> bool {
        if self.began.thread == thread {
            self.mode != CaptureMode::RELAXED && mode != CaptureMode::RELAXED
        } else {
            self.mode == CaptureMode::GLOBAL && mode == CaptureMode::GLOBAL
        }
    }

    pub fn health(&self, asker: ThreadId) -> Health {
        let state = lock(&self.state);
        // To any other thread, that handle means a stream of its own.
        let reachable = self.stream.kind != StreamKind::PER_THREAD || asker == self.began.thread;
        match state.phase {
            Phase::Ended => Health::Intact,
            Phase::Failed { .. } => Health::Broken,
            Phase::Open if reachable => {
                let is_beginning = !self.is_confirmed.load(Acquire);
                match driver::capture_status(self.stream.handle) {
                    Some(CaptureStatus::ACTIVE) => Health::Intact,
                    Some(CaptureStatus::INVALIDATED) => Health::Broken,
                    Some(CaptureStatus::NONE) if is_beginning => Health::Intact,
                    _ => Health::Unknown,
                }
            }
            _ => Health::Unknown,
        }
    }
}
