//! The functions that `graphwarden.verify` needs, which only the Python package calls. It captures
//! a step once more, into a throwaway graph that is never launched.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::entry::with_thread;
use super::thread::Thread;
use crate::cuda::StreamHandle;
use crate::state::captures::{self, Capture};

/// The default value while the shim is off.
fn ask<T: Default>(question: impl FnOnce(&mut Thread) -> Option<T>) -> T {
    let mut answer = None;
    with_thread(|thread| answer = question(thread));
    answer.unwrap_or_default()
}

fn capture_of(thread: &mut Thread, stream: StreamHandle) -> Option<Arc<Capture>> {
    thread.captures.find(thread.streams.get(stream, StreamHandle::LEGACY, &mut thread.out).ok()?)
}

#[unsafe(no_mangle)]
extern "C" fn graphwarden_is_any_capture_open() -> bool {
    captures::any_open()
}

#[unsafe(no_mangle)]
extern "C" fn graphwarden_mark_throwaway(stream: StreamHandle) {
    ask(|thread| capture_of(thread, stream).map(|it| it.is_throwaway.store(true, Relaxed)))
}
