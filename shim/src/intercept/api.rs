//! The functions of `include/graphwarden.h`.

use std::ffi::c_char;

use graphwarden_core::event::{Allocator, StepNamed};

use super::calls::allocator::{self, NewBlock};
use super::entry::with_thread;
use crate::cuda::StreamHandle;
use crate::state::cache::table;
use crate::state::stream::Stream;
use crate::sys::sabotage;
use crate::telemetry::EventWriter;

const LONGEST_NAME: usize = 128;

pub fn allocated(by: Allocator, base: u64, bytes: u64) {
    with_thread(|thread| {
        sabotage::point("api");
        allocator::allocated(thread, by, NewBlock::new(base, bytes));
    });
}

pub fn freed(base: u64) {
    with_thread(|thread| allocator::freed(thread, base));
}

#[unsafe(no_mangle)]
extern "C" fn graphwarden_block_allocated(block: u64, bytes: u64) {
    allocated(Allocator::C_API, block, bytes);
}

#[unsafe(no_mangle)]
extern "C" fn graphwarden_block_allocated_on(
    block: u64,
    bytes: u64,
    stream: StreamHandle,
    pool: u64,
) {
    let block =
        NewBlock { stream: Some(stream), is_private: pool != 0, ..NewBlock::new(block, bytes) };
    with_thread(|thread| allocator::allocated(thread, Allocator::C_API, block));
}

#[unsafe(no_mangle)]
extern "C" fn graphwarden_block_freed(block: u64) {
    freed(block);
}

#[unsafe(no_mangle)]
extern "C" fn graphwarden_block_retained(block: u64) {
    with_thread(|_| _ = table::retained(block));
}

#[unsafe(no_mangle)]
extern "C" fn graphwarden_follow_pytorch() {
    super::pytorch::follow();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn graphwarden_name_key(stream: StreamHandle, name: *const c_char) {
    // SAFETY: the header asks for a C string.
    unsafe { with_name(stream, name, Stream::set_name) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn graphwarden_name_step(stream: StreamHandle, name: *const c_char) {
    let tell = |stream: &Stream, out: &mut EventWriter, name: &[u8]| {
        let position = stream.position();
        out.emit_named(&StepNamed { stream: stream.id, reserved: 0, position }, name);
    };
    // SAFETY: the header asks for a C string.
    unsafe { with_name(stream, name, tell) }
}

/// # Safety
/// `name` is null or a C string.
unsafe fn with_name(
    stream: StreamHandle,
    name: *const c_char,
    tell: impl FnOnce(&Stream, &mut EventWriter, &[u8]),
) {
    // SAFETY: the caller vouches for it.
    let Some(name) = (unsafe { c_string(name, LONGEST_NAME) }) else { return };
    with_thread(|thread| {
        if let Ok(stream) = thread.streams.get(stream, StreamHandle::LEGACY, &mut thread.out) {
            tell(stream, &mut thread.out, name);
        }
    });
}

/// Its first `longest` bytes.
///
/// # Safety
/// `text` is null, or a C string that outlives the result.
pub unsafe fn c_string<'a>(text: *const c_char, longest: usize) -> Option<&'a [u8]> {
    // SAFETY: the caller vouches for it, and no byte past its end is read.
    (!text.is_null())
        .then(|| unsafe { std::slice::from_raw_parts(text.cast(), libc::strnlen(text, longest)) })
}
