//! Where the program made a call, so that a finding can point to it later.
//!
//! Unwinding a stack takes microseconds, and recognising a known one about a hundredth of that. Some
//! programs allocate or build graphs so often that even this counts. So both are paid for from
//! budgets, and a call that finds its budget empty gets no stack.

use std::hash::{BuildHasher, BuildHasherDefault};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

use graphwarden_core::event::{CallSite, Origin, StackId, StackSeen};
use graphwarden_core::hash::{WordMap, mix, slot_of};

use super::token_bucket::TokenBucket;
use super::{EventWriter, shared_memory};
use crate::sys::stack::fingerprint::{StackMap, with_live_stack};
use crate::sys::stack::{self, Stack};
use crate::sys::{lock, os, python, settings};

/// Each budget may take this many nanoseconds in each second, and save up this many.
const PER_SECOND: u64 = 1_000_000;
const BURST: u64 = 20_000_000;
/// Further savings that only a call at a new stack depth may use, so that a busy call site does not
/// leave a rare one without a stack.
const RESERVE: u64 = 5_000_000;

pub struct Budget {
    nanoseconds: TokenBucket,
    most_frames: usize,
    /// It adds no stack once its `quota` has this many, which leaves room for those of findings.
    most_stacks: usize,
    quota: Quota,
    /// How many times its cost is charged for a stack that was known.
    repeat_price: u64,
}

/// Stacks that are counted together.
#[derive(Clone, Copy)]
enum Quota {
    Findings,
    EveryCall,
    /// A Python process gives these two only its Python frames.
    Waits,
    Launches,
}

/// Frames enough to get past the shim, cudart and a framework's allocator.
const SHALLOW: usize = 32;
/// And enough to reach the function that a thread began in, which tells one test from another.
pub const DEEP: usize = 64;

/// For stream-ordered allocations and frees, which frameworks make at every step.
pub static FREQUENT: Budget = Budget::new(SHALLOW, 10_240).frequent();
/// For new graphs, which some make as often.
static GRAPHS: Budget = Budget::new(SHALLOW, 10_240).frequent();
static HAS_FAULTY_GRAPH: AtomicBool = AtomicBool::new(false);
/// For the blocks of a framework's own allocator, which would use up the others' time and room.
static BLOCKS: Budget = Budget::new(SHALLOW, 8192).frequent();
/// The same in a process with no Python, where no line has credit.
static NATIVE_BLOCKS: Budget = Budget { repeat_price: 4, ..Budget::new(SHALLOW, 8192) };
/// For other allocations, and frees of memory that a graph references.
pub static RARE: Budget = Budget::new(SHALLOW, 10_240);
/// For the starts of captures, and what else a finding about threads may come to need.
pub static THREADS: Budget = Budget::new(DEEP, 12_288).frequent();
/// For the work on a capture's forked streams, of which any may turn out to be the last.
static FORKS: Budget = Budget::new(DEEP, 6144).frequent();
pub static FINDINGS: Budget = Budget::new(DEEP, 14_336);
/// For `--shake` and `--verify`, whose stacks take no room from the others.
static EVERY_CALL: Budget = Budget::new(SHALLOW + 16, 1 << 18).of(Quota::EveryCall);
/// For the host's waits and copies, and for samples of launches: by default, and under `--profile`.
/// The daemon names all of these, and has a queue of 1,024 stacks.
static WAITS: [Budget; 2] = Budget::for_loops(Quota::Waits, 256);
static LAUNCHES: [Budget; 2] = Budget::for_loops(Quota::Launches, 512);
/// A program has far more call paths than lines, so later launches get only their innermost frames.
const MOST_DEEP_STACKS: usize = 160;
const MOST_PYTHON_SITES: usize = 1 << 14;

enum Found {
    New,
    ByUnwinding,
    ByFingerprint,
}

struct Stacks {
    by_fingerprint: StackMap<StackId>,
    by_hash: WordMap<u64, StackId>,
    /// Those with only Python frames.
    by_python_site: WordMap<u64, StackId>,
    /// By id, from 1, and whether the daemon has it.
    all: Vec<(Stack, bool)>,
    /// For each `Quota`.
    counts: [usize; 4],
}

static STACKS: Mutex<Stacks> = Mutex::new(Stacks {
    by_fingerprint: StackMap::new(),
    by_hash: WordMap::with_hasher(BuildHasherDefault::new()),
    by_python_site: WordMap::with_hasher(BuildHasherDefault::new()),
    all: Vec::new(),
    counts: [0; 4],
});

impl Budget {
    const fn new(most_frames: usize, most_stacks: usize) -> Self {
        let nanoseconds = TokenBucket::new(PER_SECOND, BURST + RESERVE);
        Self { nanoseconds, most_frames, most_stacks, quota: Quota::Findings, repeat_price: 1 }
    }

    const fn of(self, quota: Quota) -> Self {
        Self { quota, ..self }
    }

    const fn for_loops(quota: Quota, most_stacks: usize) -> [Self; 2] {
        let nanoseconds = TokenBucket::new(10 * PER_SECOND, 5 * BURST);
        let profiling = Self { nanoseconds, ..Self::new(SHALLOW, most_stacks) };
        [Self::new(SHALLOW, most_stacks).frequent().of(quota), profiling.of(quota)]
    }

    /// For calls that a program may make from one place at every step.
    const fn frequent(self) -> Self {
        Self { repeat_price: 16, ..self }
    }

    pub fn origin(&self, out: &EventWriter) -> Origin {
        self.origin_at(out, os::now())
    }

    /// For a caller that has lately read the clock.
    #[inline]
    fn origin_at(&self, out: &EventWriter, time: u64) -> Origin {
        Origin { time, thread: out.id, stack: self.stack_at(time) }
    }

    #[inline]
    fn stack_at(&self, time: u64) -> StackId {
        if self.allows(time, is_new_depth) { self.charged_stack(time) } else { StackId::NONE }
    }

    #[inline(always)]
    fn allows(&self, time: u64, is_new: impl FnOnce() -> bool) -> bool {
        self.nanoseconds.has_more_than(time, RESERVE)
            || (self.nanoseconds.has_tokens(time) && is_new())
    }

    #[inline]
    fn charged_stack(&self, time: u64) -> StackId {
        let (began, (stack, found)) = (os::now(), self.identify());
        // The limits keep the time for which the thread was preempted from emptying the budget.
        let (price, limit) = match found {
            Found::New => (1, BURST / 10),
            Found::ByUnwinding => (self.repeat_price, BURST / 10),
            Found::ByFingerprint => (self.repeat_price, 40_000),
        };
        self.nanoseconds.spend(time, ((os::now() - began) * price).min(limit));
        stack
    }

    #[cold]
    fn charged_and_sent_stack(&self, out: &mut EventWriter, time: u64) -> StackId {
        let stack = self.charged_stack(time);
        send(out, [stack]);
        stack
    }

    /// For what is rare, or happens only in a faulty program. It takes nothing from the budget.
    pub fn origin_on_credit(&self, out: &EventWriter) -> Origin {
        let (time, (stack, _)) = (os::now(), self.identify());
        Origin { time, thread: out.id, stack }
    }

    /// The calling thread's stack.
    fn identify(&self) -> (StackId, Found) {
        let mut result = (StackId::NONE, Found::ByFingerprint);
        if shared_memory::region().is_none() {
            return result;
        }
        if matches!(self.quota, Quota::Waits | Quota::Launches) && python::has_frames() {
            return python::call_site().map_or(result, |site| self.identify_in_python(site));
        }
        let context = mix(
            python::call_site().unwrap_or(0),
            (self.most_stacks << 8 | self.most_frames) as u64,
        );
        with_live_stack(&mut |live| {
            let found = lock(&STACKS).by_fingerprint.get(live, context);
            match found {
                Ok(id) => result.0 = id,
                Err(vacancy) => {
                    let (stack, fingerprint) =
                        os::keeping_errno(|| stack::walk_from(live, self.most_frames));
                    let stacks = &mut *lock(&STACKS);
                    result = stacks.intern(stack, self);
                    if let Some(fingerprint) = fingerprint {
                        stacks.by_fingerprint.insert(vacancy, fingerprint, result.0);
                    }
                }
            }
        });
        result
    }

    /// A framework's native frames say little about a loop, and naming them takes the daemon seconds.
    fn identify_in_python(&self, site: u64) -> (StackId, Found) {
        let site = mix(site, self.quota as u64);
        let (known, count) = {
            let stacks = lock(&STACKS);
            (stacks.by_python_site.get(&site).copied(), stacks.counts[self.quota as usize])
        };
        if let Some(id) = known {
            return (id, Found::ByFingerprint);
        }
        let most_own = match self.quota {
            Quota::Launches if count < MOST_DEEP_STACKS => python::frames::OWN_FOR_LOOP,
            _ => python::frames::OWN_FOR_LINE,
        };
        let stack = os::keeping_errno(|| stack::of_python(most_own));
        let stacks = &mut *lock(&STACKS);
        let (id, _) = stacks.intern(stack, self);
        if stacks.by_python_site.len() >= MOST_PYTHON_SITES || id == StackId::NONE {
            return (id, Found::ByUnwinding);
        }
        stacks.by_python_site.insert(site, id);
        (id, Found::New)
    }
}

/// True the first time for each value of the stack pointer, unless two hash alike.
#[inline(always)]
fn is_new_depth() -> bool {
    is_new(depth())
}

#[inline(always)]
fn depth() -> u64 {
    let local = 0u8;
    (&raw const local).addr() as u64
}

#[inline(always)]
fn is_new(word: u64) -> bool {
    const BITS: usize = 1 << 15;
    static SEEN: [AtomicU64; BITS / 64] = [const { AtomicU64::new(0) }; BITS / 64];
    let index = slot_of::<BITS>(word);
    let (word, bit) = (&SEEN[index / 64], 1 << (index % 64));
    word.load(Relaxed) & bit == 0 && word.fetch_or(bit, Relaxed) & bit == 0
}

/// For each Python call site, by its hash, how many stacks it has had on credit.
static CREDIT_OF_SITES: [AtomicU8; SITES] = [const { AtomicU8::new(0) }; SITES];
/// A bit for each site that has used its credit up. Being smaller, these stay in the processor's caches.
static SPENT: [AtomicU64; SITES / 64] = [const { AtomicU64::new(0) }; SITES / 64];
const SITES: usize = 1 << 14;
const ON_CREDIT: u8 = 8;

/// For the allocations, uses and frees of a framework's blocks, which come at every operation. Each
/// Python line gets a stack for its first few, whatever others have spent. Also gives that line's hash.
#[inline(always)]
pub fn of_site(out: &EventWriter) -> (Origin, u64) {
    let site = python::innermost_site();
    let slot = site.map(slot_of::<SITES>);
    let has_credit = slot.is_some_and(|it| SPENT[it / 64].load(Relaxed) & 1 << (it % 64) == 0);
    let origin = match SKIPPING.left.load(Relaxed).checked_sub(1) {
        Some(left) if !has_credit => {
            SKIPPING.left.store(left, Relaxed);
            Origin { time: SKIPPING.time.load(Relaxed), thread: out.id, stack: StackId::NONE }
        }
        _ => with_stack(out, slot.filter(|_| has_credit)),
    };
    (origin, site.unwrap_or(0))
}

/// Once the budget is empty, a few calls do not even read the clock, and get its last reading.
#[repr(align(16))]
struct Skipping {
    left: AtomicU32,
    time: AtomicU64,
}

static SKIPPING: Skipping = Skipping { left: AtomicU32::new(0), time: AtomicU64::new(0) };

#[cold]
fn with_stack(out: &EventWriter, slot_with_credit: Option<usize>) -> Origin {
    const SKIPPED: u32 = 31;
    if let Some(slot) = slot_with_credit {
        if CREDIT_OF_SITES[slot].fetch_add(1, Relaxed) >= ON_CREDIT - 1 {
            SPENT[slot / 64].fetch_or(1 << (slot % 64), Relaxed);
        }
        return BLOCKS.origin_on_credit(out);
    }
    if !python::is_present() {
        return NATIVE_BLOCKS.origin(out);
    }
    let origin = BLOCKS.origin(out);
    SKIPPING.time.store(origin.time, Relaxed);
    SKIPPING.left.store(if origin.stack == StackId::NONE { SKIPPED } else { 0 }, Relaxed);
    origin
}

/// A race has lacked a stack, which it will have if it comes again.
pub fn renew_credit_of_sites() {
    const MOST_RENEWALS: u32 = 16;
    static RENEWALS: AtomicU32 = AtomicU32::new(0);
    if RENEWALS.load(Relaxed) < MOST_RENEWALS {
        RENEWALS.fetch_add(1, Relaxed);
        CREDIT_OF_SITES.iter().for_each(|credit| credit.store(0, Relaxed));
        SPENT.iter().for_each(|bits| bits.store(0, Relaxed));
    }
}

/// A graph's faults are told apart by where it was made. So once one graph has had a fault, all get
/// their stacks.
pub fn of_graph(out: &EventWriter, time: u64) -> Origin {
    match HAS_FAULTY_GRAPH.load(Relaxed) {
        true => Origin { time, ..FINDINGS.origin_on_credit(out) },
        false => GRAPHS.origin_at(out, time),
    }
}

pub fn of_forked_work() -> StackId {
    FORKS.stack_at(os::now())
}

/// For a wait, or a copy to or from the host. Without a `time`, only a new site gets a stack. Comes
/// before the call, where the GPU is still busy.
#[inline]
pub fn of_wait(out: &mut EventWriter, time: Option<u64>) -> CallSite {
    let hash = mix(python::innermost_site().unwrap_or_else(depth), 0);
    let (budget, is_new) = (&WAITS[usize::from(settings::profiles())], is_new(hash));
    let time = time.or_else(|| is_new.then(os::now)).filter(|&it| budget.allows(it, || is_new));
    let stack = time.map_or(StackId::NONE, |time| budget.charged_and_sent_stack(out, time));
    CallSite { hash: hash as u32 | 1, stack }
}

/// For a launch that stands for many. `None` if the budget is empty. One that `is_rare` may use the reserve.
pub fn of_launch(out: &mut EventWriter, time: u64, is_rare: bool) -> Option<StackId> {
    let budget = &LAUNCHES[usize::from(settings::profiles())];
    budget.allows(time, || is_rare).then(|| budget.charged_and_sent_stack(out, time))
}

pub fn of_every_call(out: &EventWriter) -> Origin {
    EVERY_CALL.origin_on_credit(out)
}

/// A hash of a stack that is the same in every run of the program.
pub fn call_site(id: StackId) -> u64 {
    stack_of(id).map_or(0, |stack| stack::call_site(&stack))
}

pub fn stack_of(id: StackId) -> Option<Stack> {
    id.0.checked_sub(1).map(|index| lock(&STACKS).all[index as usize].0.clone())
}

pub fn note_faulty_graph() {
    HAS_FAULTY_GRAPH.store(true, Relaxed);
}

impl Stacks {
    fn intern(&mut self, stack: Stack, budget: &Budget) -> (StackId, Found) {
        let (hash, known) = (self.by_hash.hasher().hash_one(&stack), self.all.len());
        let count = &mut self.counts[budget.quota as usize];
        if *count < budget.most_stacks {
            self.by_hash.entry(hash).or_insert_with(|| {
                *count += 1;
                self.all.push((stack, false));
                StackId(self.all.len() as u32)
            });
        }
        let found = if self.all.len() > known { Found::New } else { Found::ByUnwinding };
        (self.by_hash.get(&hash).copied().unwrap_or(StackId::NONE), found)
    }
}

/// Sends the stacks that a finding is about to refer to.
pub fn send<const N: usize>(out: &mut EventWriter, stacks: [StackId; N]) {
    let take = |(stack, is_sent): &mut (Stack, bool)| {
        (!std::mem::replace(is_sent, true)).then(|| stack.clone())
    };
    for id in stacks.into_iter().filter(|&id| id != StackId::NONE) {
        let unsent = take(&mut lock(&STACKS).all[id.0 as usize - 1]);
        if let Some(stack) = unsent {
            out.emit_named(&StackSeen { stack: id, reserved: 0 }, &stack::locate(&stack));
        }
    }
}

/// Sends only a stack's Python frames, if it has any. A later [`send`] gives the daemon all.
pub fn send_briefly(out: &mut EventWriter, id: StackId) {
    let unsent =
        |(stack, is_sent): &(Stack, bool)| stack::python_frames(stack).filter(|_| !is_sent);
    match id.0.checked_sub(1).and_then(|index| unsent(&lock(&STACKS).all[index as usize])) {
        Some(frames) => out.emit_named(&StackSeen { stack: id, reserved: 0 }, &frames),
        None => send(out, [id]),
    }
}

/// The daemon is a new one.
pub fn forget_sent() {
    lock(&STACKS).all.iter_mut().for_each(|(_, is_sent)| *is_sent = false);
}
