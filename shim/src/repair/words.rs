//! The words in mapped host memory that inserted waits are for.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};

use crate::boundary::driver;
use crate::lock;
use crate::objects::context::Context;
use crate::objects::stream::Stream;

/// As large as the largest pages, so that nothing of the program's is pinned with it.
const PAGE_BYTES: usize = 64 << 10;

#[derive(Default)]
#[repr(C)]
struct Counters {
    /// The stream writes it on coming to the wait.
    reached: AtomicU32,
    released: AtomicU32,
}

#[derive(Clone, Copy)]
struct Slot {
    counters: &'static Counters,
    device_address: u64,
    /// Of its latest wait.
    number: u32,
}

impl Slot {
    fn is_reached(&self) -> bool {
        self.counters.reached.load(Acquire) == self.number
    }
}

/// A context's slots that no wait has, the longest unused first.
#[derive(Default)]
pub struct SpareWords(Mutex<VecDeque<Slot>>);

/// Holds a stream up until it is dropped.
pub struct Word {
    slot: Slot,
    context: Arc<Context>,
}

impl Word {
    pub fn await_on(stream: &Stream) -> Option<Self> {
        let mut slot = spare(&stream.context).or_else(|| map_more(&stream.context))?;
        slot.number = slot.number.wrapping_add(1);
        let released = slot.device_address + std::mem::offset_of!(Counters, released) as u64;
        let word = Self { slot, context: Arc::clone(&stream.context) };
        driver::write_then_await(stream.handle, [slot.device_address, released], slot.number)?;
        Some(word)
    }

    pub fn is_reached(&self) -> bool {
        self.slot.is_reached()
    }
}

impl Drop for Word {
    fn drop(&mut self) {
        self.slot.counters.released.store(self.slot.number, Release);
        lock(&self.context.spare_words.0).push_back(self.slot);
    }
}

/// One whose last stream has yet to write `reached` would overwrite the next stream's.
fn spare(context: &Context) -> Option<Slot> {
    let mut spare = lock(&context.spare_words.0);
    let unready = spare.iter().position(Slot::is_reached)?;
    spare.rotate_left(unready);
    spare.pop_front()
}

/// The memory is the shim's own and is never freed, so it outlives the context.
fn map_more(context: &Context) -> Option<Slot> {
    let count = PAGE_BYTES / size_of::<Counters>();
    let room = Vec::from_iter(std::iter::repeat_with(Counters::default).take(2 * count));
    let start = room.as_ptr().align_offset(PAGE_BYTES);
    let base = driver::map_host_memory(context.handle, &room[start..][..count])?;
    let slots = room.leak()[start..][..count].iter().zip((base..).step_by(size_of::<Counters>()));
    let mut slots =
        slots.map(|(counters, device_address)| Slot { counters, device_address, number: 0 });
    let first = slots.next();
    lock(&context.spare_words.0).extend(slots);
    first
}
