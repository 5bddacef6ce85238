//! One stream's launch queue. It cuts a run of launches into chunks, queues those that are known to
//! recur, and counts the others.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use graphwarden_core::hash::mix;
use graphwarden_core::order::Timeline;
use graphwarden_core::payoff::{LaunchMode, PayoffCounts, PayoffMeter, Run};

use super::batch::{Batch, LaunchCall};
use super::chunk_graphs::Replay;
use super::chunk_trie::{ChunkTrie, Prefix};
use super::pending_builds::PendingBuilds;
use super::validated::ValidatedId;
use super::{idle, refusals};
use crate::cuda::{FunctionHandle, Status, driver, replay};
use crate::state::stream::Stream;
use crate::sys::{imports, os};
use crate::telemetry::autograph_totals::TOTALS;
use crate::telemetry::run_ends::{self, RunEnd};

/// Chunks double from the first to the longest. The GPU starts after a few launches, and once
/// the host is ahead of it, fewer and larger graphs cost both of them less.
const FIRST_CHUNK: usize = 8;
const LONGEST_CHUNK: usize = 64;
/// A graph's launch costs about what a few eager ones do.
const SHORTEST_CHUNK: usize = 4;
/// A program that makes no other call still gets runs, so that the payoff is measured.
const LONGEST_RUN: u32 = 1 << 14;

pub enum Decision {
    Queued,
    /// The caller launches it, and if the driver accepts, calls [`LaunchQueue::accepted`].
    Eager,
    /// The same, once the libraries that have been loaded since the last scan are checked.
    CheckImports,
    /// The caller launches it, and may bypass the queue for a while.
    Bypass,
}

pub struct LaunchQueue {
    stream: Arc<Stream>,
    trie: ChunkTrie,
    pending_builds: PendingBuilds,
    meter: Option<PayoffMeter>,
    mode: LaunchMode,
    run: Run,
    /// When the run began, and how far the host had seen the stream get by then.
    now: u64,
    finished: u64,
    /// The open chunk, how much of it the driver has, and how much of that it got as a graph.
    batch: Batch,
    sent: usize,
    replayed: usize,
    limit: usize,
    /// The chunk's node in the trie, for as long as all of it is queued.
    prefix: Option<Prefix>,
    /// A launch that was queued and then refused.
    pub refusal: Option<Status>,
}

impl LaunchQueue {
    pub fn new(stream: Arc<Stream>, measures_payoff: bool) -> Self {
        Self {
            stream,
            trie: ChunkTrie::default(),
            pending_builds: PendingBuilds::default(),
            meter: measures_payoff.then(PayoffMeter::default),
            mode: LaunchMode::Replay,
            run: Run::default(),
            now: 0,
            finished: 0,
            batch: Batch::default(),
            sent: 0,
            replayed: 0,
            limit: FIRST_CHUNK,
            prefix: None,
            refusal: None,
        }
    }

    pub fn is_for(&self, stream: &Arc<Stream>) -> bool {
        Arc::ptr_eq(&self.stream, stream)
    }

    pub fn has_queued(&self) -> bool {
        self.sent < self.batch.len()
    }

    /// Comes before each `try_queue`. `continues` says that the thread's previous call was the
    /// queue's previous launch.
    #[inline]
    pub fn prepare(&mut self, continues: bool) {
        if continues && self.run.launches >= LONGEST_RUN {
            run_ends::count(RunEnd::Length);
        }
        if !continues || self.run.launches >= LONGEST_RUN || self.mode == LaunchMode::BackOff {
            self.begin_run();
        }
    }

    #[inline]
    pub fn try_queue(&mut self, call: &LaunchCall) -> Decision {
        let Some(from) = self.prefix else {
            return if self.mode == LaunchMode::BackOff {
                Decision::Bypass
            } else {
                Decision::Eager
            };
        };
        let next = self.trie.follow(from, call);
        let is_first = from == Prefix::EMPTY && next.is_some();
        if is_first && imports::have_changed() {
            self.prefix = None;
            return Decision::CheckImports;
        }
        // The driver also says no for the legacy stream while a blocking stream captures.
        let next = next.filter(|_| !is_first || driver::is_outside_capture(self.stream.handle));
        let Some(next) = next else {
            self.flush();
            return Decision::Eager;
        };
        self.push(call, next);
        Decision::Queued
    }

    /// Queues a launch behind others of its run, or changes nothing.
    #[inline(always)]
    pub fn try_append(&mut self, call: &LaunchCall) -> Option<()> {
        let from = self.prefix.filter(|_| self.has_queued() && self.run.launches < LONGEST_RUN)?;
        let next = self.trie.follow(from, call)?;
        self.push(call, next);
        Some(())
    }

    #[inline(always)]
    fn push(&mut self, call: &LaunchCall, (next, id): (Prefix, ValidatedId)) {
        self.batch.push(call, id);
        self.prefix = Some(next);
        self.run.launches += 1;
        if self.batch.len() == self.limit {
            self.close_chunk();
        } else if self.trie.is_end(next) {
            self.flush();
        }
    }

    /// The driver has taken the launch that `try_queue` last left to the caller.
    pub fn accepted(&mut self, call: &LaunchCall) {
        self.run.launches += 1;
        let id = self.trie.validated.accept(call);
        self.batch.push(call, id);
        self.sent = self.batch.len();
        if self.batch.len() >= self.limit {
            self.close_chunk();
        }
    }

    fn begin_run(&mut self) {
        self.close_chunk();
        let (run, finished) = (std::mem::take(&mut self.run), self.stream.finished());
        let began = std::mem::replace(&mut self.now, os::now());
        let has_waited = std::mem::replace(&mut self.finished, finished) != finished;
        if let Some(meter) = &mut self.meter {
            let drained =
                Some(self.stream.activity.drained_at.load(Relaxed)).filter(|&time| time > began);
            self.mode = meter.next(run, has_waited.then(|| drained.unwrap_or(self.now)), self.now);
            let counts = meter.take_counts();
            if counts != PayoffCounts::default() {
                TOTALS.probes.fetch_add(counts.probes, Relaxed);
                TOTALS.rests.fetch_add(counts.back_offs, Relaxed);
                TOTALS.saved.fetch_add(counts.saved, Relaxed);
            }
        }
        (self.limit, self.prefix) = (FIRST_CHUNK, self.start());
    }

    fn start(&self) -> Option<Prefix> {
        (self.mode == LaunchMode::Replay).then_some(Prefix::EMPTY)
    }

    /// Gives the driver all that is queued. The rest of the chunk will be eager.
    pub fn flush(&mut self) {
        let prefix = self.prefix.take();
        if !self.has_queued() {
            return;
        }
        let (stream, count) = (self.stream.handle, self.batch.len());
        // Before the driver is called, so that not even a panic can launch anything twice.
        self.sent = count;
        let context = self.stream.context.handle;
        let mut submit = || {
            let graphs = prefix.and_then(|prefix| self.trie.graphs(prefix));
            let outcome = graphs.map_or(Replay::Failed, |(graphs, validated)| {
                graphs.launch(&self.batch, validated, stream, self.now)
            });
            if let Some(prefix) = prefix.filter(|_| outcome == Replay::NeedsOwnExec) {
                self.pending_builds.add(prefix, &self.batch);
            }
            if outcome != Replay::Failed {
                self.replayed = count;
                self.run.replayed += count as u32;
                self.stream.activity.auto_replayed.fetch_add(count as u32, Relaxed);
                TOTALS.launches.fetch_add(count as u64, Relaxed);
                TOTALS.graph_launches.fetch_add(1, Relaxed);
                return;
            }
            for index in 0..count {
                let status =
                    replay::launch(&self.batch.launch(index, &self.trie.validated), stream);
                if status.is_failure() && self.refusal.is_none() {
                    self.refusal = Some(status);
                    // The driver repeats a sticky error by itself, until the context is reset.
                    if !status.is_sticky() {
                        refusals::add(&self.stream, status);
                    }
                }
            }
            TOTALS.spilled.fetch_add(count as u64, Relaxed);
        };
        // If the context cannot be made current, the launches fail and the program gets their error.
        driver::in_context(context, &mut submit).unwrap_or_else(submit);
    }

    fn close_chunk(&mut self) {
        self.flush();
        let count = self.batch.len();
        if self.trie.is_full() {
            (self.trie, self.pending_builds) = Default::default();
        } else if count >= SHORTEST_CHUNK
            && self.replayed < count
            && let Some(prefix) = self.trie.count(&self.batch)
            && self.trie.graphs(prefix).is_some_and(|(graphs, _)| graphs.needs_first_exec())
            && !self.pending_builds.has(prefix)
        {
            self.pending_builds.add(prefix, &self.batch);
        }
        self.run.signature = mix(self.run.signature, self.batch.structure());
        self.batch.clear();
        (self.sent, self.replayed, self.prefix) = (0, 0, self.start());
        self.limit = LONGEST_CHUNK.min(2 * self.limit);
    }

    #[inline]
    pub fn wants_to_build(&mut self) -> bool {
        self.prefix == Some(Prefix::EMPTY) && self.pending_builds.are_due(|| self.stream.is_idle())
    }

    #[cold]
    pub fn build_if_gpu_idle(&mut self, is_alone: bool) {
        let is_gpu_idle = is_alone && idle::is_gpu_idle(&self.stream);
        self.run.built += self.pending_builds.build_some(is_gpu_idle, &mut self.trie);
    }

    /// An attribute of a function has changed. Its limit on shared memory is no part of a graph.
    pub fn attribute_set(&mut self, handles: Option<[FunctionHandle; 2]>, is_limit: bool) {
        self.flush();
        if self.trie.validated.invalidate_limits(handles) && !is_limit {
            self.drop_graphs();
        }
    }

    pub fn drop_graphs(&mut self) {
        self.flush();
        self.batch.clear();
        (self.sent, self.replayed, self.trie, self.pending_builds) = Default::default();
    }
}
