//! Order that no driver call shows: one party sets a word, and another waits for it.

use super::Generator;
use crate::effects::Effects;
use crate::program::{By, Flag, FlagMemory, HostWait, Job, Node, Step, Stream, Work};

/// Where a signal or a wait is made.
#[derive(Clone, Copy, PartialEq)]
pub enum Site {
    Stream,
    Graph,
}

impl Generator {
    pub(super) fn act_unseen(&mut self, stream: Stream) {
        match self.random.below(100) {
            0..8 => self.push(Step::Run { stream, work: Work::HostFunction }),
            8..16 if self.features.concurrent => self.push(Step::BackgroundWait { stream }),
            // CUDA does not promise that a graph's branches run at the same time.
            16..30 if !self.program.portable => self.launch_graph_that_takes_turns(),
            30..60 if self.features.gates => self.add_gate(stream),
            60..66 if self.features.gates => self.open_gates(|_| true),
            _ => self.launch_graph_that_signals(),
        }
    }

    /// One that a stream can wait for. The host can too, unless it is in device memory.
    pub(super) fn new_flag(&mut self) -> Flag {
        let memory = match self.random.below(100) {
            0..40 if self.features.host_sleeps => FlagMemory::Pageable,
            0..65 => FlagMemory::Device,
            _ => FlagMemory::Mapped,
        };
        self.program.flags.push(memory);
        self.program.flags.len() - 1
    }

    /// A real driver refuses a value write to a pool's memory, which two contexts have their flags in.
    fn takes_values(&self, flag: Flag, site: Site) -> bool {
        let is_pooled =
            self.program.flags[flag] == FlagMemory::Device && self.program.context_count() > 1;
        site == Site::Stream && !is_pooled
    }

    pub(super) fn signal(&mut self, flag: Flag, site: Site) -> Work {
        let by = match (self.program.flags[flag], self.random.below(100)) {
            (FlagMemory::Pageable, _) | (FlagMemory::Mapped, 0..15) => By::HostFunction,
            (_, 15..35) if self.takes_values(flag, site) => By::StreamValue,
            (_, 35..55) => By::Memset,
            _ => By::Kernel,
        };
        Work::Signal { flag, by }
    }

    pub(super) fn wait_for(&mut self, flag: Flag, site: Site) -> Work {
        let by = match (self.program.flags[flag], self.random.below(100)) {
            (FlagMemory::Pageable, _) => By::HostFunction,
            (FlagMemory::Mapped, 0..20) if self.features.host_sleeps => By::HostFunction,
            (_, 20..45) if self.takes_values(flag, site) => By::StreamValue,
            _ => By::Kernel,
        };
        Work::Await { flag, by }
    }

    /// May put `stream`, or with none the host, after `earlier`. Says whether it did.
    pub(super) fn order_by_flag(&mut self, earlier: usize, stream: Option<Stream>) -> bool {
        // No event lies between a graph's signal and its end, so here a flag is the natural way.
        let is_mid_graph = matches!(self.program.steps[earlier], Step::UpToSignal { .. });
        if !self.random.chance(if is_mid_graph { 90 } else { 25 }) {
            return false;
        }
        let mut covering = self.signalled.keys().copied();
        let old = covering.find(|flag| self.order.flag(*flag).contains(earlier));
        let flag = old.unwrap_or_else(|| {
            let flag = self.new_flag();
            let work = self.signal(flag, Site::Stream);
            self.push(Step::Run { stream: self.stream_of(earlier), work });
            flag
        });
        let can_poll = self.features.host_sleeps && self.program.flags[flag] != FlagMemory::Device;
        match stream.filter(|_| !can_poll || self.random.chance(35)) {
            Some(stream) => {
                let work = self.wait_for(flag, Site::Stream);
                self.push(Step::Run { stream, work });
            }
            None if can_poll => self.push(Step::Host(HostWait::Flag(flag))),
            None => return false,
        }
        true
    }

    /// A graph that says when it is done with its inputs, and then goes on or waits for an answer.
    fn launch_graph_that_signals(&mut self) {
        let has_gate = self.features.gates && self.random.chance(70);
        self.chains_nodes = has_gate && self.program.portable;
        let mut nodes = Vec::new();
        self.top_level(&mut nodes, self.features.may_stall);
        self.chains_nodes = false;
        let (signal, mut inputs) = (nodes.len(), Effects::of_nodes(&nodes).used());
        let (flag, rest) = (self.new_flag(), self.rest_of_graph(has_gate));
        let job = Job::Work(self.signal(flag, Site::Graph));
        let is_exit = |index: &usize| nodes.iter().all(|node| !node.after.contains(index));
        nodes.push(Node { job, after: (0..signal).filter(is_exit).collect() });
        nodes.push(Node { job: Job::Work(rest), after: vec![signal] });

        let context = self.random.below(self.program.context_count());
        let built = self.new_graph(context, nodes, Some(signal));
        self.instantiate_from(built);
        self.launch(self.execs.len() - 1);
        inputs.retain(|buffer| self.live.contains_key(buffer));
        if let Some(input) = self.random.pick(&inputs).filter(|_| self.random.chance(70)) {
            self.free(input);
        }
    }

    fn rest_of_graph(&mut self, has_gate: bool) -> Work {
        if has_gate {
            let answer = self.new_flag();
            return self.wait_for(answer, Site::Graph);
        }
        // It outlasts the host's polling. On the simulated driver a wait for it costs nothing.
        Work::Spin { nanoseconds: if self.program.portable { 1_000_000 } else { 20_000_000 } }
    }

    /// A graph of two branches with no edge between them, which hand over to each other by flags.
    /// Its flags stay set, so it is launched once.
    fn launch_graph_that_takes_turns(&mut self) {
        let mut chain = Vec::new();
        self.chains_nodes = true;
        self.top_level(&mut chain, false);
        self.chains_nodes = false;
        let nodes = self.share_between_branches(chain);
        let context = self.random.below(self.program.context_count());
        let built = self.new_graph(context, nodes, None);
        self.instantiate_from(built);
        self.launch(self.execs.len() - 1);
        self.push(Step::ListEdges { graph: built.graph });
        self.built.pop();
        self.execs.pop();
    }

    fn share_between_branches(&mut self, chain: Vec<Node>) -> Vec<Node> {
        let (mut nodes, mut ends, mut branch) = (Vec::new(), [None; 2], 0);
        let mut extend = |nodes: &mut Vec<Node>, branch: usize, job| {
            let after = ends[branch].replace(nodes.len()).into_iter().collect();
            nodes.push(Node { job, after });
        };
        // What a child graph on the other branch is waiting for.
        let mut answer = None;
        for Node { job, .. } in chain {
            if self.random.chance(35) {
                let flag = answer.take().unwrap_or_else(|| self.new_flag());
                let signal = self.signal(flag, Site::Graph);
                match nodes.last_mut() {
                    // The child ends only after the other branch's turn, so an edge from it to
                    // that branch deadlocks.
                    Some(Node { job: last @ Job::Work(_), .. }) if self.random.chance(50) => {
                        let next = *answer.insert(self.new_flag());
                        let rest = [signal, self.wait_for(next, Site::Graph)].map(Job::Work);
                        let jobs = [last.clone()].into_iter().chain(rest).enumerate();
                        let link = |(index, job): (usize, _)| Node {
                            job,
                            after: index.checked_sub(1).into_iter().collect(),
                        };
                        *last = Job::Child(jobs.map(link).collect());
                    }
                    _ => extend(&mut nodes, branch, Job::Work(signal)),
                }
                branch = 1 - branch;
                extend(&mut nodes, branch, Job::Work(self.wait_for(flag, Site::Graph)));
            }
            extend(&mut nodes, branch, job);
        }
        if let Some(flag) = answer {
            extend(&mut nodes, branch, Job::Work(self.signal(flag, Site::Graph)));
        }
        nodes
    }
}
