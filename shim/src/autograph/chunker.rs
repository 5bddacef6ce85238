//! Cuts one stream's run of launches into chunks. It holds those back that are known to recur, to
//! launch them as a graph, and makes and counts the others.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::batch::Batch;
use super::chunk_graphs::Replay;
use super::chunk_trie::{ChunkTrie, Prefix};
use super::pending_builds::PendingBuilds;
use super::refusals;
use super::validated::{Function, ValidatedId};
use crate::cuda::replay::{self, DeviceTransfer};
use crate::cuda::{ContextHandle, Status, StreamHandle, driver};
use crate::state::stream::Stream;
use crate::sys::os;
use crate::telemetry::autograph_totals::TOTALS;

/// Chunks double from the first to the longest. The GPU starts after a few launches, and once
/// the host is ahead of it, fewer and larger graphs cost both of them less.
const FIRST_CHUNK: usize = 8;
const LONGEST_CHUNK: usize = 64;
/// A graph's launch costs about what a few eager ones do.
const SHORTEST_CHUNK: usize = 4;
/// In a run of launches alone, chunks end after this many and then after each multiple of the other.
pub const CHUNK_ENDS: (u32, u32) = ((LONGEST_CHUNK - FIRST_CHUNK) as u32, LONGEST_CHUNK as u32);

pub struct Chunker {
    pub stream: Arc<Stream>,
    target: Target,
    trie: ChunkTrie,
    pending_builds: PendingBuilds,
    /// The open chunk, how much of it the driver has, and how much of that it got as a graph.
    batch: Batch,
    sent: usize,
    replayed: usize,
    limit: usize,
    /// The chunk's node in the trie, for as long as all of it is held.
    prefix: Option<Prefix>,
    /// Whether the next chunks may become graphs.
    pub uses_graphs: bool,
    /// Of an operation that was queued and then refused.
    pub refusal: Option<Status>,
}

impl Chunker {
    pub fn new(stream: Arc<Stream>) -> Self {
        Self {
            target: Target { context: stream.context.handle, stream: stream.handle },
            stream,
            trie: ChunkTrie::default(),
            pending_builds: PendingBuilds::default(),
            batch: Batch::default(),
            sent: 0,
            replayed: 0,
            limit: FIRST_CHUNK,
            prefix: None,
            uses_graphs: false,
            refusal: None,
        }
    }

    pub fn holds_any(&self) -> bool {
        self.sent < self.batch.len()
    }

    pub fn begin_run(&mut self, functions: &[Function]) {
        self.close_chunk(functions);
        self.limit = FIRST_CHUNK;
    }

    /// Gives the nanoseconds that the launch took, if it was made at once.
    pub fn launch(
        &mut self,
        id: ValidatedId,
        words: &[u64],
        functions: &[Function],
    ) -> Option<u64> {
        let shape = &functions[id.0 as usize].shape;
        let Some(next) = self.prefix.and_then(|from| self.trie.follow(from, shape)) else {
            self.push_sent(id, words, functions);
            let began = os::now();
            self.launch_eagerly(self.sent - 1, functions);
            let took = os::now() - began;
            self.close_if_full(functions);
            return Some(took);
        };
        self.batch.push(id, words, functions);
        self.prefix = Some(next);
        if self.trie.is_end(next) {
            self.flush(functions);
        }
        self.close_if_full(functions);
        None
    }

    /// The program's thread has made this launch.
    pub fn count(&mut self, id: ValidatedId, words: &[u64], functions: &[Function]) {
        self.push_sent(id, words, functions);
        self.close_if_full(functions);
    }

    fn push_sent(&mut self, id: ValidatedId, words: &[u64], functions: &[Function]) {
        self.flush(functions);
        self.batch.push(id, words, functions);
        self.sent = self.batch.len();
    }

    pub fn transfer(&mut self, transfer: DeviceTransfer, functions: &[Function]) {
        self.close_chunk(functions);
        let status = self.target.call(|stream| transfer.submit(stream));
        self.note(status);
    }

    fn launch_eagerly(&mut self, index: usize, functions: &[Function]) {
        let launch = self.batch.launch(index, functions);
        let status = self.target.call(|stream| replay::launch(&launch, stream));
        self.note(status);
    }

    fn note(&mut self, status: Status) {
        if status.is_failure() && self.refusal.is_none() {
            self.refusal = Some(status);
            // The driver repeats a sticky error by itself, until the context is reset.
            if !status.is_sticky() {
                refusals::add(&self.stream, status);
            }
        }
    }

    /// Gives the driver all that is held. The rest of the chunk will be eager.
    pub fn flush(&mut self, functions: &[Function]) {
        let prefix = self.prefix.take();
        if !self.holds_any() {
            return;
        }
        // Before the driver is called, so that not even a panic can launch anything twice.
        self.sent = self.batch.len();
        let Self { stream, target, trie, batch, sent: count, .. } = self;
        let outcome = match prefix.and_then(|prefix| trie.graphs(prefix)) {
            Some(graphs) => target.call(|stream| graphs.launch(batch, functions, stream)),
            None => Replay::Failed,
        };
        if let Some(prefix) = prefix.filter(|_| outcome == Replay::NeedsOwnExec) {
            self.pending_builds.add(prefix, batch);
        }
        if outcome == Replay::Failed {
            TOTALS.spilled.fetch_add(*count as u64, Relaxed);
            return (0..*count).for_each(|index| self.launch_eagerly(index, functions));
        }
        self.replayed = *count;
        stream.activity.auto_replayed.fetch_add(*count as u32, Relaxed);
        TOTALS.launches.fetch_add(*count as u64, Relaxed);
        TOTALS.graph_launches.fetch_add(1, Relaxed);
    }

    fn close_if_full(&mut self, functions: &[Function]) {
        if self.batch.len() >= self.limit {
            self.close_chunk(functions);
            self.limit = LONGEST_CHUNK.min(2 * self.limit);
        }
    }

    pub fn close_chunk(&mut self, functions: &[Function]) {
        self.flush(functions);
        let count = self.batch.len();
        if self.trie.is_full() {
            (self.trie, self.pending_builds) = Default::default();
        } else if self.uses_graphs
            && count >= SHORTEST_CHUNK
            && self.replayed < count
            && let Some(prefix) = self.trie.count(&self.batch, functions)
            && self.trie.graphs(prefix).is_some_and(|graphs| graphs.needs_first_exec())
            && !self.pending_builds.has(prefix)
        {
            self.pending_builds.add(prefix, &self.batch);
        }
        self.batch.clear();
        (self.sent, self.replayed) = (0, 0);
        self.prefix = self.uses_graphs.then_some(Prefix::EMPTY);
    }

    /// Comes between runs, with nothing held.
    pub fn wants_to_build(&mut self, functions: &[Function]) -> bool {
        self.close_chunk(functions);
        self.pending_builds.are_due(|| self.stream.is_idle())
    }

    /// Says whether it built any.
    #[cold]
    pub fn build(&mut self, is_gpu_idle: bool, functions: &[Function]) -> bool {
        self.pending_builds.build_some(is_gpu_idle, &mut self.trie, functions)
    }
}

/// Copied from the [`Stream`], whose cache lines the program's thread writes at every launch.
#[derive(Clone, Copy)]
struct Target {
    context: ContextHandle,
    stream: StreamHandle,
}

impl Target {
    /// If the context cannot be made current, the call fails and the program gets its error.
    fn call<T>(self, mut call: impl FnMut(StreamHandle) -> T) -> T {
        driver::in_context(self.context, || call(self.stream)).unwrap_or_else(|| call(self.stream))
    }
}
