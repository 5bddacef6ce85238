//! Lets another thread read the stack of one that is in a blocking call, with no signal.
//!
//! The frames above the call do not change while it lasts. So the thread leaves the three registers
//! that unwinding starts from, and does not return while its frames are being read.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};

use graphwarden_core::flight::{self, ThreadState};

use super::copy::{self, FRAME_POINTER, STACK_POINTER};
use crate::sys::{phase, python};

const OUTSIDE: u8 = 0;
const INSIDE: u8 = 1;
const BEING_READ: u8 = 2;
const WAS_READ: u8 = 3;

#[repr(align(64))]
struct Slot {
    state: AtomicU8,
    began: AtomicU64,
    python: AtomicU64,
    /// The instruction, the stack pointer and the frame pointer.
    registers: [AtomicU64; 3],
}

/// One for each slot of the flight board.
static SLOTS: [Slot; flight::THREADS] = [const {
    Slot {
        state: AtomicU8::new(OUTSIDE),
        began: AtomicU64::new(0),
        python: AtomicU64::new(0),
        registers: [const { AtomicU64::new(0) }; 3],
    }
}; flight::THREADS];

/// It has to be dropped by the function that made it.
pub struct Blocked {
    slot: &'static Slot,
    after_read: fn(),
}

/// `after_read` runs when the call ends, if it was read meanwhile.
#[inline(always)]
pub fn enter(slot: usize, now: u64, after_read: fn()) -> Blocked {
    let slot = &SLOTS[slot];
    slot.began.store(now, Relaxed);
    slot.python.store(python::own_thread().0, Relaxed);
    let (instruction, stack, frame): (u64, u64, u64);
    // SAFETY: it only reads registers.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!(
            "mov rdx, rbp", "mov rcx, rsp", "lea rax, [rip - 7]",
            out("rax") instruction, out("rcx") stack, out("rdx") frame,
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!(
            "mov x2, x29", "mov x1, sp", "adr x0, .",
            out("x0") instruction, out("x1") stack, out("x2") frame,
        );
    }
    slot.registers
        .iter()
        .zip([instruction, stack, frame])
        .for_each(|(to, it)| to.store(it, Relaxed));
    slot.state.store(INSIDE, Release);
    Blocked { slot, after_read }
}

impl Drop for Blocked {
    #[inline]
    fn drop(&mut self) {
        if self.slot.state.compare_exchange(INSIDE, OUTSIDE, Acquire, Relaxed).is_err() {
            self.leave_after_read();
        }
    }
}

impl Blocked {
    #[cold]
    fn leave_after_read(&self) {
        // A child that a signal handler has forked has no reader to wait for.
        while self.slot.state.compare_exchange(WAS_READ, OUTSIDE, Acquire, Relaxed).is_err()
            && phase::is_on()
        {
            std::thread::yield_now();
        }
        (self.after_read)();
    }
}

/// When the thread in that slot entered the call that it is in.
pub fn began(slot: usize) -> Option<u64> {
    (SLOTS[slot].state.load(Acquire) != OUTSIDE).then(|| SLOTS[slot].began.load(Relaxed))
}

/// Keeps a thread in its call until it is dropped.
pub struct Reader(&'static Slot);

/// For one thread of the process only. `None` if the thread in that slot is in no such call.
pub fn read(slot: usize) -> Option<Reader> {
    let slot = &SLOTS[slot];
    let hold = |state| (state != OUTSIDE).then_some(BEING_READ);
    slot.state.fetch_update(Acquire, Relaxed, hold).ok().map(|_| Reader(slot))
}

impl Reader {
    pub fn state(&self) -> ThreadState {
        let [instruction, stack, frame] = self.0.registers.each_ref().map(|it| it.load(Relaxed));
        let mut state = ThreadState {
            instruction,
            known_registers: 1 << STACK_POINTER | 1 << FRAME_POINTER,
            stack_start: copy::start_below(stack),
            ..ThreadState::default()
        };
        (state.registers[STACK_POINTER], state.registers[FRAME_POINTER]) = (stack, frame);
        state
    }

    /// Lines of a `StackSeen` event.
    pub fn python_frames(&self) -> Vec<u8> {
        let thread = python::Thread(self.0.python.load(Relaxed));
        // SAFETY: the thread cannot return to Python while `self` lives.
        python::frames::text(unsafe { python::frames_of(thread) }, python::frames::OWN_FOR_LINE)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.0.state.store(WAS_READ, Release);
    }
}
