//! Waits that are submitted before their signal, and how a program with them stays free of
//! deadlock: neither the host nor a signal ever waits for what is behind a closed gate.
//!
//! A real GPU has more ways to wait than CUDA's ordering rules show, so a portable program also
//! opens its gates before any call that may wait for the device, or may share a hardware queue.

use super::Generator;
use super::flags::Site;
use crate::effects::submits;
use crate::oracle::Set;
use crate::program::{Flag, FlagMemory, HostWait, Job, Node, Step, Stream, Work};

#[derive(Clone, Copy)]
pub struct Gate {
    flag: Flag,
    /// The step that cannot finish until the flag is set.
    step: usize,
}

impl Generator {
    /// Holds up a stream until something has to wait for it, or the program ends.
    pub(super) fn add_gate(&mut self, stream: Stream) {
        let flag = self.new_flag();
        let work = self.wait_for(flag, Site::Stream);
        self.push(Step::Run { stream, work });
    }

    /// For the step that is about to be appended.
    pub(super) fn note_flags(&mut self, step: &Step) {
        let index = self.program.steps.len();
        if let Some(flag) = self.program.signalled_by(step) {
            self.signalled.entry(flag).or_insert(index);
            self.gates.retain(|gate| gate.flag != flag);
        }
        let awaited = self.program.awaited_by(step);
        if let Some(flag) = awaited.filter(|flag| !self.signalled.contains_key(flag)) {
            self.gates.push(Gate { flag, step: index });
        }
    }

    pub(super) fn is_gated(&self, step: usize) -> bool {
        self.has_gate(self.order.steps[step])
    }

    fn has_gate(&self, steps: Set) -> bool {
        self.gates.iter().any(|gate| steps.contains(gate.step))
    }

    /// Opens the gates that `step` must not find closed.
    pub(super) fn avoid_deadlock(&mut self, step: &Step) {
        if let Step::Host(_) = step {
            // Opening one can add to the stream or the context that is waited for.
            while let before = self.order.before(&self.program, step)
                && self.has_gate(before)
            {
                self.open_gates(|gate| before.contains(gate));
            }
        }
        if !self.program.portable {
            return;
        }
        if !self.gates.is_empty() && self.may_wait_on_a_gpu(step) {
            self.open_gates(|_| true);
        }
        let blocks = |work: Work| work.is_host_function() && matches!(work, Work::Await { .. });
        if submits(&self.program, step, blocks) {
            self.finish_host_functions();
        }
    }

    fn may_wait_on_a_gpu(&self, step: &Step) -> bool {
        match *step {
            Step::Instantiate { .. }
            | Step::Update { .. }
            | Step::Patch { .. }
            | Step::MismatchedUpdate { .. }
            | Step::Edit { .. }
            | Step::Destroy { .. }
            | Step::HostFree { .. }
            | Step::Host(HostWait::ReadBack { .. }) => true,
            Step::Launch { graph, .. } if !is_plain_chain(&self.program.graphs[graph].nodes) => {
                true
            }
            // One thread runs all of a context's host functions.
            _ => submits(&self.program, step, Work::is_host_function),
        }
    }

    /// A host function that blocks would hold up an earlier one, which its signal may depend on.
    fn finish_host_functions(&mut self) {
        for step in 0..self.program.steps.len() {
            if !self.order.host.contains(step)
                && submits(&self.program, &self.program.steps[step], Work::is_host_function)
            {
                self.push(Step::Host(HostWait::Stream {
                    stream: self.stream_of(step),
                    poll: false,
                }));
            }
        }
    }

    /// Signals the flags that the `wanted` steps wait for.
    pub(super) fn open_gates(&mut self, wanted: impl Fn(usize) -> bool) {
        while let Some(&Gate { flag, .. }) = self.gates.iter().find(|gate| wanted(gate.step)) {
            let (stream, work) = (self.stream_clear_of_gates(), self.signal(flag, Site::Stream));
            let by_host = self.program.flags[flag] != FlagMemory::Device
                && (self.random.chance(50) || (self.program.portable && work.is_host_function()));
            if by_host {
                self.append_step(Step::Host(HostWait::Stream { stream, poll: false }));
                self.append_step(Step::HostSignal(flag));
            } else {
                self.append_step(Step::Run { stream, work });
            }
        }
    }

    /// That of the latest work, if possible: an edge from behind a gate to it then closes a cycle.
    fn stream_clear_of_gates(&self) -> Stream {
        let is_clear = |stream: &Stream| {
            let next = Step::Run { stream: *stream, work: Work::HostFunction };
            !self.has_gate(self.order.before(&self.program, &next))
        };
        let mut recent = self.program.steps.iter().rev().filter_map(Step::stream);
        recent.find(is_clear).unwrap_or(self.program.streams.len() - 1)
    }
}

/// Branches run on streams of the driver's own, and mapping a graph's memory can wait.
fn is_plain_chain(nodes: &[Node]) -> bool {
    nodes.iter().enumerate().all(|(index, node)| {
        (index == 0 || node.after == [index - 1]) && matches!(node.job, Job::Work(_) | Job::Empty)
    })
}
