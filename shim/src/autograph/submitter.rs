//! Reads the queue, and gives the driver its operations in the order in which the program made them.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::chunker::Chunker;
use super::pace::Pace;
use super::period::History;
use super::queue::RING;
use super::record::{self, Place, Record};
use super::streams::MOST_STREAMS;
use super::validated::Function;
use crate::cuda::Status;
use crate::state::stream::Stream;
use crate::sys::{os, sabotage};
use crate::telemetry::autograph_totals::TOTALS;

pub struct Submitter {
    record: Vec<u64>,
    /// By their `ValidatedId`.
    pub functions: Vec<Function>,
    /// By their streams' indices. Only the latest can hold launches back.
    chunkers: [Option<Box<Chunker>>; MOST_STREAMS],
    latest: usize,
    pace: Pace,
    history: History,
    /// The program is too slow for graphs to pay, with a worker to make its launches.
    is_eager: bool,
    pub refusal: Option<Status>,
    /// It is raised again once the lock is free. The program has been told that the other records ran.
    pub panic: Option<Box<dyn Any + Send>>,
}

/// Which thread reads.
#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    /// The worker, on a core of its own. Unless it adapts to the program's pace, it always uses graphs.
    Worker { adapts: bool },
    /// The program's thread after each write, since the worker has none.
    Program,
    /// Any other, once.
    Helper,
}

impl Submitter {
    pub const fn new() -> Self {
        Self {
            record: Vec::new(),
            functions: Vec::new(),
            chunkers: [const { None }; MOST_STREAMS],
            latest: 0,
            pace: Pace::new(),
            history: History::new(),
            is_eager: false,
            refusal: None,
            panic: None,
        }
    }

    /// Nothing of that stream's may be queued.
    pub fn set_stream(&mut self, index: usize, stream: Option<&Arc<Stream>>) {
        self.chunkers[index] = stream.map(|it| Box::new(Chunker::new(Arc::clone(it))));
    }

    /// Nothing may be queued.
    pub fn drop_graphs(&mut self) {
        for chunker in self.chunkers.iter_mut().flatten() {
            **chunker = Chunker::new(Arc::clone(&chunker.stream));
        }
        self.functions.clear();
    }

    pub fn chunker(&mut self, index: usize) -> Option<(&mut Chunker, &[Function])> {
        Some((self.chunkers[index].as_deref_mut()?, &self.functions))
    }

    /// Takes in the records that begin before `end`.
    pub fn read(&mut self, end: u64, reader: Reader) {
        let mut words = std::mem::take(&mut self.record);
        while RING.read(end, &mut words).is_some() {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| self.take(&words, reader))) {
                self.panic = Some(panic);
            }
        }
        self.record = words;
    }

    fn take(&mut self, words: &[u64], reader: Reader) {
        let (header, record) = record::decode(words);
        let index = usize::from(header.stream_index);
        let is_switch = index != self.latest;
        if is_switch {
            self.with_latest(Chunker::flush);
        }
        self.latest = index;
        let begins_run = header.place == Place::First;
        let operation = match record {
            Record::Launch(id, _) => self.functions[id.0 as usize].shape.structure(),
            Record::Transfer(_) => 0,
        };
        self.history.add(operation, begins_run);
        if reader == (Reader::Worker { adapts: true }) {
            self.pace.arrived(os::now(), begins_run);
            self.is_eager = !self.pace.needs_graphs();
        } else if reader == Reader::Program {
            self.is_eager = false;
        }
        let (mut took, uses_graphs) = (None, !self.is_eager);
        self.with_latest(|chunker, functions| {
            chunker.uses_graphs = uses_graphs;
            if begins_run || is_switch {
                chunker.begin_run(functions);
            } else if header.place == Place::AfterCut {
                chunker.close_chunk(functions);
            }
            match record {
                Record::Launch(id, words) if header.is_launched => {
                    chunker.count(id, words, functions)
                }
                Record::Launch(id, words) => took = chunker.launch(id, words, functions),
                Record::Transfer(transfer) => chunker.transfer(transfer, functions),
            }
        });
        if !self.holds_any() {
            RING.mark_submitted();
        }
        if let Some(took) = took.filter(|_| matches!(reader, Reader::Worker { .. })) {
            self.pace.launched(took);
            TOTALS.by_worker.fetch_add(1, Relaxed);
            TOTALS.offloaded.fetch_add(self.is_eager.into(), Relaxed);
        }
        sabotage::point("submitter");
    }

    fn with_latest(&mut self, work: impl FnOnce(&mut Chunker, &[Function])) {
        if let Some(chunker) = &mut self.chunkers[self.latest] {
            work(chunker, &self.functions);
            self.refusal = self.refusal.or(chunker.refusal.take());
        }
    }

    fn holds_any(&self) -> bool {
        self.chunkers[self.latest].as_ref().is_some_and(|it| it.holds_any())
    }

    /// Gives the driver all that has been read.
    pub fn flush(&mut self) {
        if self.holds_any() {
            self.with_latest(Chunker::flush);
        }
        RING.mark_submitted();
    }
}
