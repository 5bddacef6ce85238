//! Moved frees. The block is freed by a later call of the program's, once the uses have finished
//! and the freeing stream has come as far. No stream waits, so this is safe on doubtful evidence.
//!
//! A free on a stream of the shim's own would not be: a full pool hands the block out again at
//! once, and makes the allocating stream wait for that free.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use graphwarden_core::event::Action;

use super::race::Race;
use super::waits;
use crate::boundary::driver;
use crate::lock;
use crate::memory::Allocation;
use crate::objects::fence;
use crate::objects::registry::Object;
use crate::objects::stream::{Stamp, Stream};
use crate::thread::Out;

/// A host far ahead of the GPU would fill the memory with blocks that bare are one. Past either
/// limit, the freeing stream waits instead.
const MOST_BLOCKS: usize = 1024;
const MOST_BYTES: u64 = 256 << 20;
const PAUSE: Duration = Duration::from_micros(100);

struct MovedFree {
    address: u64,
    bytes: u64,
    /// Where the program put it. `cuMemFree` has no such place.
    position: Option<Stamp>,
    races: Vec<Race>,
}

static WAITING: Mutex<VecDeque<MovedFree>> = Mutex::new(VecDeque::new());
/// These also count the ones that a thread has taken out to look at.
static BLOCKS: AtomicUsize = AtomicUsize::new(0);
static BYTES: AtomicU64 = AtomicU64::new(0);

impl MovedFree {
    fn awaited(&self) -> impl Iterator<Item = &Stamp> {
        self.races.iter().map(|race| &race.earlier).chain(&self.position)
    }

    fn make(self) {
        let mut contexts = self.awaited().map(|stamp| &stamp.timeline.context);
        // A pool's memory outlives contexts.
        let context = contexts.find(|context| !context.retired().get()).map(|it| it.handle);
        if let Some(context) = context.or_else(driver::current_context) {
            driver::free(context, self.address);
        }
    }

    fn give_up(&self, out: &mut Out) {
        for race in self.races.iter().filter(|race| !fence::is_reached(&race.earlier)) {
            race.leave_alone();
            race.report(out, Action::RELEASED);
        }
    }
}

impl Drop for MovedFree {
    fn drop(&mut self) {
        BYTES.fetch_sub(self.bytes, Relaxed);
        BLOCKS.fetch_sub(1, Relaxed);
    }
}

/// `None` if the free has to be made now.
pub fn put_off(block: &Allocation, races: &[Race], stream: Option<&Arc<Stream>>) -> Option<()> {
    make_due();
    if BLOCKS.load(Relaxed) >= MOST_BLOCKS || BYTES.load(Relaxed) >= MOST_BYTES {
        return None;
    }
    let position = match stream {
        Some(stream) => Some(stream.fence_here()?),
        None => None,
    };
    BLOCKS.fetch_add(1, Relaxed);
    BYTES.fetch_add(block.bytes, Relaxed);
    let (address, bytes, races) = (block.base, block.bytes, races.into());
    lock(&WAITING).push_back(MovedFree { address, bytes, position, races });
    Some(())
}

/// Whether the program has freed the block, and the driver does not know yet.
pub fn is_waiting(address: u64) -> bool {
    BLOCKS.load(Relaxed) > 0 && lock(&WAITING).iter().any(|free| free.address == address)
}

/// Makes those that are known to be due, and asks the driver about the oldest of the others.
#[inline]
pub fn make_due() {
    if BLOCKS.load(Relaxed) > 0 {
        let is_due = |free: &mut MovedFree| free.awaited().all(Stamp::is_finished);
        take_where(is_due).into_iter().for_each(MovedFree::make);
        while make_oldest_if_due() == Some(true) {}
    }
}

fn take_where(wanted: impl Fn(&mut MovedFree) -> bool) -> Vec<MovedFree> {
    let mut waiting = lock(&WAITING);
    let mut rest = Vec::from(std::mem::take(&mut *waiting));
    let taken = rest.extract_if(.., wanted).collect();
    *waiting = rest.into();
    taken
}

/// One that is not due goes to the back, so that it holds no other up.
fn make_oldest_if_due() -> Option<bool> {
    let free = lock(&WAITING).pop_front()?;
    let is_due = free.awaited().all(fence::is_reached);
    if is_due {
        free.make()
    } else {
        lock(&WAITING).push_back(free)
    }
    Some(is_due)
}

/// For when memory has run out, for an allocation on `stream` if it has one. Says whether any was
/// freed. If the uses take too long, the frees are made as the program gave them.
#[cold]
pub fn reclaim(out: &mut Out, stream: Option<&Stream>) -> bool {
    let (blocks, began) = (BLOCKS.load(Relaxed), Instant::now());
    if blocks == 0 {
        return false;
    }
    while began.elapsed() < waits::longest() {
        let made = (0..blocks).filter(|_| make_oldest_if_due() == Some(true)).count();
        if made > 0 || BLOCKS.load(Relaxed) < blocks {
            return true;
        }
        std::thread::sleep(PAUSE);
    }
    let (reached, mut others): (Vec<_>, Vec<_>) = take_where(|_| true)
        .into_iter()
        .partition(|free| free.position.iter().all(fence::is_reached));
    let mut has_freed = !reached.is_empty();
    for free in reached {
        free.give_up(out);
        free.make();
    }
    // Bare, the pool would make this stream wait for the free, and hand the block out.
    if let Some(stream) = stream.filter(|_| !has_freed)
        && let Some(free) = others.pop()
    {
        free.give_up(out);
        free.position.iter().for_each(|position| stream.await_fence(position));
        driver::free_async(free.address, stream.handle);
        has_freed = true;
    }
    lock(&WAITING).extend(others);
    has_freed
}
