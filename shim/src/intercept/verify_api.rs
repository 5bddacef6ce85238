//! The functions that `graphwarden.verify` needs, which only the Python package calls. It captures
//! a step once more, into a throwaway graph that is never launched.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::entry::with_thread;
use super::thread::Thread;
use crate::cuda::{ExecHandle, GraphHandle, StreamHandle};
use crate::state::captures::{self, Capture};
use crate::state::graph::{self, node_table};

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

/// How many nodes the stream's capture has so far.
#[unsafe(no_mangle)]
extern "C" fn graphwarden_captured_nodes(stream: StreamHandle) -> usize {
    ask(|thread| capture_of(thread, stream)?.record.edit(|record| record.shadow.top_level))
}

/// The stream that began the graph's capture, which may have been destroyed since.
#[unsafe(no_mangle)]
extern "C" fn graphwarden_capture_stream(graph: GraphHandle) -> u64 {
    ask(|_| graph::captured_on(graph).map(|stream| stream.0))
}

/// Zero once the executable is destroyed. No two have the same.
#[unsafe(no_mangle)]
extern "C" fn graphwarden_executable_id(exec: ExecHandle) -> u64 {
    ask(|thread| Some(thread.execs.get(exec).ok()?.id.0.into()))
}

/// `receive` is not called for a graph that cannot be read.
#[unsafe(no_mangle)]
extern "C" fn graphwarden_list_nodes(graph: GraphHandle, receive: extern "C" fn(*const u8, usize)) {
    let list = |thread: &mut Thread| node_table::of(&mut thread.out, &mut thread.kernels, graph);
    if let Some(text) = ask(|thread| Some(list(thread))) {
        receive(text.as_ptr(), text.len());
    }
}
