//! The executables that a stream is waiting to build, until the GPU is idle.

use super::batch::Batch;
use super::chunk_graphs;
use super::chunk_trie::{ChunkTrie, Prefix};
use super::validated::Function;
use crate::sys::os;

const MOST_PENDING: usize = 256;
/// Other threads' calls wait meanwhile.
const MOST_AT_ONCE: usize = 32;
/// The nanoseconds between checks of a busy GPU double from the first to the longest.
const PAUSES: std::ops::RangeInclusive<u64> = 100_000..=100_000_000;
/// When the cache is full, executables unused for this many nanoseconds are destroyed.
const STALE: u64 = 2_000_000_000;

#[derive(Default)]
pub struct PendingBuilds {
    builds: Vec<(Prefix, Batch)>,
    /// How many checks in a row have found the GPU busy, and when the next is due.
    busy_checks: u32,
    next_check: u64,
    evicted_at: u64,
}

impl PendingBuilds {
    pub fn has(&self, prefix: Prefix) -> bool {
        self.builds.iter().any(|(pending, _)| *pending == prefix)
    }

    pub fn add(&mut self, prefix: Prefix, batch: &Batch) {
        if self.builds.len() < MOST_PENDING {
            self.builds.push((prefix, batch.clone()));
        }
    }

    /// Always for a stream that the host has just waited for, since the GPU is most likely idle then.
    pub fn are_due(&self, is_idle: impl FnOnce() -> bool) -> bool {
        !self.builds.is_empty() && (os::now() >= self.next_check || is_idle())
    }

    /// Builds some, if the GPU is idle, and says whether it has.
    pub fn build_some(
        &mut self,
        is_gpu_idle: bool,
        trie: &mut ChunkTrie,
        functions: &[Function],
    ) -> bool {
        let now = os::now();
        self.busy_checks = if is_gpu_idle { 0 } else { self.busy_checks.saturating_add(1) };
        self.next_check = now + (PAUSES.start() << self.busy_checks.min(16)).min(*PAUSES.end());
        let count = if is_gpu_idle { self.builds.len().min(MOST_AT_ONCE) } else { 0 };
        let mut has_built = false;
        for (prefix, batch) in self.builds.drain(..count) {
            if !chunk_graphs::has_room_for(&batch) && now - self.evicted_at > STALE / 2 {
                self.evicted_at = now;
                let since = now.saturating_sub(STALE);
                trie.all_graphs().for_each(|graphs| graphs.drop_unused_since(since));
            }
            if chunk_graphs::has_room_for(&batch)
                && let Some(graphs) = trie.graphs(prefix)
            {
                has_built |= graphs.build(&batch, functions, now);
            }
        }
        has_built
    }
}
