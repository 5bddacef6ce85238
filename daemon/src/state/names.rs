//! How a process's kernels, streams and threads are named to a reader.

use std::sync::Arc;

use graphwarden_core::event::{
    Body, Event, KernelNamed, KeyNamed, StackId, StackNamed, StreamId, StreamKind, StreamSeen,
    ThreadId, ThreadNamed,
};
use graphwarden_core::hash::KernelId;
use graphwarden_core::python_frame::{OWN_FOR_LINE, is_own_python};

use super::bounded::Bounded;
use crate::demangle::demangled;

#[derive(Default)]
pub struct Names {
    kernels: Bounded<KernelId, String>,
    streams: Bounded<StreamId, StreamSeen>,
    keys: Bounded<StreamId, String>,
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

    pub fn add_key(&mut self, id: StreamId, name: &str) {
        self.keys.insert(id, name.into());
    }

    /// Events that would give another analysis these names.
    pub fn introduction(&self) -> impl Iterator<Item = Event> {
        let event = |body: Body, text: &str| Event::new(0, body, text.as_bytes());
        let streams = self.streams.iter().map(move |(_, &seen)| event(seen.into(), ""));
        let keys =
            self.keys.iter().map(|(&stream, name)| (KeyNamed { stream, reserved: 0 }.into(), name));
        let stacks = self
            .stacks
            .iter()
            .map(|(&stack, text)| (StackNamed { stack, reserved: 0 }.into(), text));
        let kernels =
            self.kernels.iter().map(|(&kernel, name)| (KernelNamed { kernel }.into(), name));
        let threads = self.threads.iter();
        streams
            .chain(keys.chain(stacks).chain(kernels).map(move |(body, text)| event(body, text)))
            .chain(
                threads.map(move |(&thread, name)| Event {
                    thread,
                    ..event(ThreadNamed {}.into(), name)
                }),
            )
    }

    pub fn key(&self, id: StreamId) -> Option<&str> {
        self.keys.get(&id).map(String::as_str).filter(|name| !name.is_empty())
    }

    pub fn mangled(&self, id: KernelId) -> Option<&str> {
        self.kernels.get(&id).map(String::as_str)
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

    pub fn has_python(&self, id: StackId) -> bool {
        self.stacks.get(&id).is_some_and(|frames| frames.lines().any(is_python))
    }

    /// The frames that tell one place in the program from another: its own Python lines, or else
    /// those of its libraries, or else the native ones.
    pub fn call_site(&self, id: StackId) -> Vec<String> {
        let mut frames = self.frames(id);
        for is_kept in [is_python, is_own_python] {
            if frames.iter().any(|frame| is_kept(frame)) {
                frames.retain(|frame| is_kept(frame));
            }
        }
        frames
    }

    /// The same without the code that Inductor generates, which nobody edits.
    pub fn own_lines(&self, id: StackId) -> Vec<String> {
        let (mut frames, is_generated) =
            (self.call_site(id), |it: &String| it.contains("/torchinductor_"));
        if frames.iter().any(is_generated) {
            frames.retain(|it| !is_generated(it) && !it.starts_with("launcher (<string>:"));
        }
        frames
    }

    pub fn kernel(&self, id: KernelId) -> Option<String> {
        self.kernels.get(&id).map(|name| demangled(name))
    }

    pub fn stream(&self, id: StreamId) -> String {
        if let Some(name) = self.key(id) {
            return format!("stream {} (\"{name}\")", id.0);
        }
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

    /// A copy of these names alone. A finding keeps one from its first occurrence, since the tables
    /// here forget old entries, and a thread or a stream can be renamed.
    pub fn snapshot(
        &self,
        kernels: &[KernelId],
        streams: &[StreamId],
        threads: &[ThreadId],
    ) -> Arc<Self> {
        Arc::new(Self {
            kernels: self.kernels.subset(kernels),
            streams: self.streams.subset(streams),
            keys: self.keys.subset(streams),
            threads: self.threads.subset(threads),
            stacks: Bounded::default(),
        })
    }
}

/// As many of a program's own Python lines as a reader is shown. Launch samples have more.
pub fn innermost(mut frames: Vec<String>) -> Vec<String> {
    if frames.iter().all(|it| is_own_python(it)) {
        frames.truncate(OWN_FOR_LINE);
    }
    frames
}

pub fn is_python(frame: &str) -> bool {
    frame.contains(".py:") || is_own_python(frame)
}
