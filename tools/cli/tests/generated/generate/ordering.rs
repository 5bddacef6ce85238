//! Appends steps, each after whatever makes the order that it needs.

use super::{Generator, History, Life};
use crate::effects::Effects;
use crate::program::{EVENTS, HostWait, Step, Stream, StreamKind};

impl Generator {
    pub(super) fn push(&mut self, step: Step) {
        self.order.push(&self.program, &step, &[]);
        self.program.steps.push(step);
    }

    /// Appends a step that touches memory.
    pub(super) fn submit(&mut self, step: Step) {
        let effects = Effects::of_step(&self.program, &step);
        let mut needs = self.needs_that_stay(&effects);
        let named = [effects.used(), effects.frees.clone()].concat();
        let births = named.iter().map(|buffer| self.live[buffer].born);
        let uses = effects.frees.iter().flat_map(|buffer| &self.live[buffer].uses).copied();
        needs.extend(births.chain(uses).filter(|_| !self.random.chance(self.stream_fault_percent)));
        // The latest first, since its order often brings the others with it.
        needs.sort_unstable_by(|a, b| b.cmp(a));
        if let (Step::Launch { graph, .. }, Some(need)) = (step, needs.first())
            && let Some(event) = self.program.graphs[graph].awaited_event()
        {
            self.push(Step::Record { stream: self.stream_of(*need), event });
        }
        // Recording an event again can take away the order that an event node gave.
        loop {
            let before = self.order.before(&self.program, &step);
            let Some(need) = needs.iter().find(|need| !before.contains(**need)) else { break };
            self.make_order(*need, step.stream().expect("only streams touch memory"));
        }
        self.note(&effects, step);
        self.push(step);
        if let Some(stream) = step.stream().filter(|_| self.random.chance(15)) {
            let event = self.random.below(EVENTS);
            self.push(Step::Record { stream, event });
        }
    }

    /// What even a faulty program keeps: the order of its data, and of one graph buffer's lives.
    fn needs_that_stay(&self, effects: &Effects) -> Vec<usize> {
        let history = |cell| self.cells.get(cell);
        let touched = effects.reads.iter().chain(&effects.writes).filter_map(history);
        let mut needs: Vec<_> = touched.map(|history| history.writer).collect();
        needs.extend(effects.writes.iter().filter_map(history).flat_map(|cell| &cell.readers));
        needs.extend(effects.allocates.iter().filter_map(|buffer| self.freed.get(buffer)));
        needs
    }

    fn note(&mut self, effects: &Effects, step: Step) {
        let index = self.program.steps.len();
        for buffer in effects.used() {
            self.live.entry(buffer).and_modify(|life| life.uses.push(index));
        }
        for cell in &effects.reads {
            self.cells.entry(*cell).and_modify(|history| history.readers.push(index));
        }
        for cell in &effects.writes {
            self.cells.insert(*cell, History { writer: index, readers: Vec::new() });
        }
        for buffer in &effects.allocates {
            let from_graph = matches!(step, Step::Launch { .. });
            self.live.insert(*buffer, Life { born: index, uses: Vec::new(), from_graph });
        }
        for buffer in &effects.frees {
            self.live.remove(buffer);
            self.freed.insert(*buffer, index);
            self.cells.retain(|cell, _| cell.buffer != *buffer);
            for (graph, stale) in self.program.graphs.iter().zip(&mut self.stale) {
                if !*stale {
                    let all = Effects::of_nodes(&graph.nodes);
                    let frees = all.frees.contains(buffer) && !all.allocates.contains(buffer);
                    *stale = frees || all.used().contains(buffer);
                }
            }
        }
    }

    /// Puts the next operation on `stream` after the step `earlier`.
    fn make_order(&mut self, earlier: usize, stream: Stream) {
        let source = self.stream_of(earlier);
        match self.random.below(100) {
            0..8 => {
                let wait = self.host_wait(source);
                self.push(Step::Host(wait));
            }
            8..12 => {
                let wait = HostWait::Event {
                    event: self.event_after(earlier),
                    poll: self.random.chance(50),
                };
                self.push(Step::Host(wait));
            }
            12..40 if self.opaque_order => {
                self.push(Step::Signal { stream: source });
                self.push(Step::Await { stream, signal: self.program.steps.len() - 1 });
            }
            40..55 => {
                // Through a third stream. Where the legacy stream is involved, that can be all.
                let (middle, event) = (self.stream(), self.event_after(earlier));
                self.push(Step::Wait { stream: middle, event });
                self.push(Step::Record { stream: middle, event });
                if self.program.streams[middle] != StreamKind::Legacy {
                    self.push(Step::Wait { stream, event });
                }
            }
            _ => {
                let event = self.event_after(earlier);
                self.push(Step::Wait { stream, event });
            }
        }
    }

    /// An event that comes after the step. An old one covers less of the stream than a new one.
    fn event_after(&mut self, earlier: usize) -> usize {
        let old: Vec<_> =
            (0..EVENTS).filter(|event| self.order.events[*event].contains(earlier)).collect();
        self.random.pick(&old).unwrap_or_else(|| {
            let event = self.random.below(EVENTS);
            self.push(Step::Record { stream: self.stream_of(earlier), event });
            event
        })
    }

    /// A wait that covers at least `stream`.
    pub(super) fn host_wait(&mut self, stream: Stream) -> HostWait {
        let is_default =
            matches!(self.program.streams[stream], StreamKind::Legacy | StreamKind::PerThread);
        match self.random.below(100) {
            0..15 => HostWait::Context,
            15..50 if is_default => HostWait::ReadBack { stream },
            _ => HostWait::Stream { stream, poll: self.random.chance(30) },
        }
    }

    fn stream_of(&self, step: usize) -> Stream {
        self.program.steps[step].stream().expect("only streams touch memory")
    }
}
