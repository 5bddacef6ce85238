//! How a process's kernels, streams and threads are named to a reader.

use std::collections::HashMap;
use std::hash::Hash;

use graphwarden_core::event::{StackId, StreamId, StreamKind, StreamSeen, ThreadId};
use graphwarden_core::hash::KernelId;

use crate::demangled;

const MOST_NAMES: usize = 8192;

/// A map that forgets what has been in it longest, half at a time.
struct Bounded<K, V> {
    newer: HashMap<K, V>,
    older: HashMap<K, V>,
}

impl<K, V> Default for Bounded<K, V> {
    fn default() -> Self {
        Self { newer: HashMap::new(), older: HashMap::new() }
    }
}

impl<K: Eq + Hash, V> Bounded<K, V> {
    fn insert(&mut self, key: K, value: V) {
        if self.newer.len() >= MOST_NAMES / 2 {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(key, value);
    }

    fn get(&self, key: &K) -> Option<&V> {
        self.newer.get(key).or_else(|| self.older.get(key))
    }
}

#[derive(Default)]
pub struct Names {
    kernels: Bounded<KernelId, String>,
    streams: Bounded<StreamId, StreamSeen>,
    threads: Bounded<ThreadId, String>,
    stacks: Bounded<StackId, String>,
}

impl Names {
    pub fn add_kernel(&mut self, id: KernelId, mangled: &str) {
        self.kernels.insert(id, mangled.into());
    }

    pub fn add_stream(&mut self, stream: StreamSeen) {
        self.streams.insert(stream.stream, stream);
    }

    pub fn add_thread(&mut self, id: ThreadId, name: &str) {
        self.threads.insert(id, name.into());
    }

    pub fn add_stack(&mut self, id: StackId, frames: &str) {
        self.stacks.insert(id, frames.into());
    }

    pub fn frames(&self, id: StackId) -> Vec<String> {
        self.stacks
            .get(&id)
            .into_iter()
            .flat_map(|frames| frames.lines())
            .map(String::from)
            .collect()
    }

    pub fn kernel(&self, id: KernelId) -> Option<String> {
        self.kernels.get(&id).map(|name| demangled(name))
    }

    pub fn stream(&self, id: StreamId) -> String {
        match self.streams.get(&id) {
            Some(seen) if seen.kind == StreamKind::LEGACY => {
                format!("stream {} (legacy default)", id.0)
            }
            Some(seen) if seen.kind == StreamKind::PER_THREAD => {
                format!("stream {} (per-thread default)", id.0)
            }
            Some(seen) => format!("stream {} ({:#x})", id.0, seen.handle),
            None => format!("stream {}", id.0),
        }
    }

    pub fn thread(&self, id: ThreadId) -> String {
        match self.threads.get(&id) {
            Some(name) => format!("thread {} ({name})", id.0),
            None => format!("thread {}", id.0),
        }
    }
}
