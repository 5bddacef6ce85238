//! Finds the threads that have been blocked in one driver call for long, by reading the flight board.
//!
//! It runs inside the process, so it stands still whenever that does. It makes no driver call, which
//! could block behind the very call that it watches.

use std::hash::BuildHasher;
use std::time::Duration;

use graphwarden_core::event::{ObjectKind, StackId, StreamKind, WaitKind};
use graphwarden_core::flight::{Board, MOST_WAITS, OpenCall, ThreadState};
use graphwarden_core::hash::WordMap;

use super::requests::InputWaits;
use super::{Timer, Waiter, closing, pending, send_for};
use crate::cuda::call_info::CallNumber;
use crate::cuda::{EventHandle, StreamHandle};
use crate::state::context;
use crate::state::event::EVENTS;
use crate::state::stream::{Clock, Stream};
use crate::sys::os;
use crate::sys::stack::blocked::{self, Reader};
use crate::sys::stack::copy;
use crate::telemetry::{EventWriter, shared_memory};

pub const PERIOD: Duration = Duration::from_millis(250);
const MOST_SITES: usize = 1024;

#[derive(Default)]
pub struct Watchdog {
    blocked: Vec<Watched>,
    sites: Sites,
    input: InputWaits,
}

struct Watched {
    open: OpenCall,
    timer: Timer,
    /// The hash of its call site, and the stack that was copied for this very wait.
    site: Option<u64>,
    own_stack: Option<StackId>,
}

/// A healthy program may wait for seconds at every step, and walking a copied stack is costly. So a
/// call site's stack is copied again only for a wait that is far longer than its earlier ones.
#[derive(Default)]
struct Sites {
    /// The latest stack of each, and its longest wait.
    known: WordMap<u64, (StackId, u64)>,
    /// How many more copies the board can take before the daemon has read it.
    room: u64,
}

impl Watchdog {
    pub fn look(&mut self, out: &mut EventWriter) {
        let Some(board) = shared_memory::board() else { return };
        let (now, mut earlier) = (os::now(), std::mem::take(&mut self.blocked));
        self.sites.room = MOST_WAITS / 2;
        for open in board.open_calls().filter(may_wait) {
            let is_same =
                |it: &Watched| (it.open.thread, it.open.number) == (open.thread, open.number);
            self.blocked.push(match earlier.iter().position(is_same) {
                Some(at) => earlier.swap_remove(at),
                None => {
                    let timer = Timer::new(blocked::began(open.slot).unwrap_or(now));
                    Watched { open, timer, site: None, own_stack: None }
                }
            });
        }
        for Watched { open, timer, site, .. } in earlier {
            timer.end(out, open.thread);
            if let Some((_, longest)) = site.and_then(|site| self.sites.known.get_mut(&site)) {
                *longest = timer.waited.max(*longest);
            }
        }
        for watched in &mut self.blocked {
            if !watched.timer.is_due(now) {
                continue;
            }
            // A debugger can stop one thread alone.
            match os::is_stopped(watched.open.thread) {
                true => watched.timer.waited = 0,
                false => _ = watched.report(out, board, &mut self.sites),
            }
        }
        closing::look(out, now);
        self.input.look(out, board, now);
    }
}

impl Watched {
    fn report(&mut self, out: &mut EventWriter, board: &Board, sites: &mut Sites) -> Option<()> {
        let open = self.open;
        let all = pending::before(&target(&open))?;
        pending::send_stacks_of_graphs(out);
        // Held until the report is out, so that the thread's word of the end comes after it.
        let reader = blocked::read(open.slot);
        board.open_calls().find(|it| (it.thread, it.number) == (open.thread, open.number))?;
        let stack = reader.as_ref().and_then(|reader| self.stack(reader, sites));
        all.iter().for_each(|pending| send_for(out, open.thread, pending, b""));
        let waiter = Waiter { thread: open.thread, call: CallNumber(open.call).name() };
        self.timer.report(out, waiter, WaitKind::BLOCKED, stack.unwrap_or_default());
        Some(())
    }

    fn stack(&mut self, reader: &Reader, sites: &mut Sites) -> Option<StackId> {
        if self.own_stack.is_some() {
            return self.own_stack;
        }
        let state = ThreadState { thread: self.open.thread, ..reader.state() };
        let python = reader.python_frames();
        let site = sites.known.hasher().hash_one((state.instruction, state.registers, &python));
        self.site = Some(site);
        let known = sites.known.get(&site).copied();
        if sites.room == 0 || known.is_some_and(|(_, longest)| self.timer.waited < longest * 3 / 2)
        {
            return known.map(|(stack, _)| stack);
        }
        sites.room -= 1;
        let stack = |buffer: &_| copy::stack(state.stack_start, buffer);
        let post = |board: &Board| board.post_wait((&state, &python), stack, copy::map);
        self.own_stack = shared_memory::with_stacks(post).flatten();
        if sites.known.len() >= MOST_SITES {
            sites.known.clear();
        }
        sites.known.entry(site).or_default().0 = self.own_stack?;
        self.own_stack
    }
}

/// The calls that are slow only for the work before them. A launch waits when the queue is full.
pub(super) fn may_wait(open: &OpenCall) -> bool {
    let call = CallNumber(open.call).name();
    call.ends_with(b"Synchronize")
        || [&b"cuMemcpy"[..], b"cuLaunchKernel"].iter().any(|family| call.starts_with(family))
        || [&b"cuMemFree"[..], b"cuGraphLaunch"].contains(&call)
}

/// All that has to finish before the call can return.
fn target(open: &OpenCall) -> Clock {
    let (mut target, mut end) = (Clock::default(), Clock::default());
    if open.kind == ObjectKind::EVENT {
        EVENTS.get(EventHandle(open.object)).inspect(|event| event.copy_clock(&mut target));
        return target;
    }
    let is_copy = CallNumber(open.call).name().starts_with(b"cuMemcpy");
    let is_awaited = |stream: &Stream| {
        let is_own = stream.kind != StreamKind::PER_THREAD || stream.first_thread == open.thread;
        let is_default = [StreamHandle::LEGACY, StreamHandle::PER_THREAD].contains(&stream.handle);
        match open.stream {
            0 if is_copy => is_default && is_own,
            0 => true,
            handle => stream.handle == StreamHandle(handle) && is_own,
        }
    };
    // A legacy stream with no work of its own is not active, and still waits for the others.
    for stream in context::all_streams().iter().filter(|stream| is_awaited(stream)) {
        stream.copy_clock(&mut end);
        target.join(&end);
    }
    target
}
