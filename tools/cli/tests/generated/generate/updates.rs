//! Changes executables, keeping their topology.

use super::{Built, Generator, Scope};
use crate::effects::{Effects, does, each_work};
use crate::oracle::{node_order, unordered_nodes};
use crate::program::{Buffer, Cell, Graph, Job, Node, RESULTS, Step, Via, Work};

pub(super) const ATTEMPTS: usize = 4;

impl Generator {
    pub(super) fn update(&mut self, index: usize) {
        let topology = self.execs[index].topology;
        let mut fitting = self.built.clone();
        fitting.retain(|built| built.topology == topology && !self.stale[built.graph]);
        let graph = match self.random.pick(&fitting).filter(|_| self.random.chance(40)) {
            Some(old) => old.graph,
            None => {
                let Some(graph) = self.successor(self.execs[index].graph) else { return };
                self.built.push(Built { graph, topology });
                graph
            }
        };
        self.update_from(self.execs[index].id, graph);
    }

    pub(super) fn update_from(&mut self, exec: usize, graph: usize) {
        self.destroy_rivals(graph, Some(exec));
        let index = self.execs.iter().position(|other| other.id == exec).expect("it was spared");
        self.execs[index].graph = graph;
        self.push(Step::Update { exec, graph });
        if self.random.chance(80) {
            self.launch(index);
        }
    }

    pub(super) fn patch(&mut self, index: usize) {
        let old = self.execs[index].graph;
        if self.stale[old] {
            return;
        }
        let mut graph = self.program.graphs[old].clone();
        let node = self.random.below(graph.nodes.len());
        if !matches!(graph.nodes[node].job, Job::Conditional(_)) && self.mutate(&mut graph, node) {
            let graph = self.add_graph(graph);
            self.execs[index].graph = graph;
            self.push(Step::Patch { exec: self.execs[index].id, node, graph });
            if self.random.chance(80) {
                self.launch(index);
            }
        }
    }

    pub(super) fn mismatched_update(&mut self, index: usize) {
        if let Some(graph) = self.successor(self.execs[index].graph) {
            self.push(Step::MismatchedUpdate { exec: self.execs[index].id, graph });
        }
    }

    /// A graph of the same topology with other buffers, other work and another order of creation.
    pub(super) fn successor(&mut self, old: usize) -> Option<usize> {
        let mut graph = self.program.graphs[old].clone();
        let all = Effects::of_nodes(&graph.nodes);
        let is_gone = |buffer| !all.allocates.contains(buffer) && !self.live.contains_key(buffer);
        if all.frees.iter().any(|buffer| !all.allocates.contains(buffer))
            || all.unfollowed.iter().any(is_gone)
            || graph.nodes.iter().any(|node| self.is_fixed(&node.job))
        {
            return None;
        }
        let mut names: Vec<_> = all.allocates.iter().map(|old| (*old, self.new_buffer())).collect();
        for old in all.used() {
            let holds = |cell: &Cell| cell.buffer != old || self.cells.contains_key(cell);
            let usable = self.live.contains_key(&old) && all.reads.iter().all(holds);
            if !usable || self.random.chance(30) {
                names.push((old, self.replacement(old, &all.reads)));
            }
        }
        rename(&mut graph.nodes, &names);
        graph.creation = (0..graph.nodes.len()).collect();
        graph.object = self.program.graphs.len();
        // Nothing says in which order a real capture lists a node's dependencies.
        if !self.program.portable {
            graph.captured = self.random.chance(50);
        }
        for _ in 0..self.random.below(3) {
            let node = self.random.below(graph.nodes.len());
            self.mutate(&mut graph, node);
        }
        if self.random.chance(50) && !self.program.portable {
            self.shuffle_creation(&mut graph);
        }
        Some(self.add_graph(graph))
    }

    /// A new buffer that has something in each slot which is read from the old one.
    fn replacement(&mut self, old: Buffer, reads: &[Cell]) -> Buffer {
        let buffer = self.allocate();
        for cell in reads.iter().filter(|cell| cell.buffer == old) {
            let cell = Cell { buffer, ..*cell };
            if !self.cells.contains_key(&cell) {
                let step = Step::Run { stream: self.stream(), work: self.fill(cell) };
                self.submit(step);
            }
        }
        buffer
    }

    /// Swaps neighbours where the driver would still pair them with the same nodes.
    fn shuffle_creation(&mut self, graph: &mut Graph) {
        let nodes = &graph.nodes;
        let is_last = |index| nodes.iter().all(|node| !node.after.contains(&index));
        let is_memory = |index: usize| matches!(nodes[index].job, Job::Allocate(_) | Job::Free(_));
        for _ in 0..2 * (nodes.len() - 1) {
            let place = self.random.below(nodes.len() - 1);
            let (first, second) = (graph.creation[place], graph.creation[place + 1]);
            let fixed = nodes[second].after.contains(&first)
                || (is_last(first) && is_last(second))
                || is_memory(first)
                || is_memory(second);
            if !fixed {
                graph.creation.swap(place, place + 1);
            }
        }
    }

    fn is_fixed(&self, job: &Job) -> bool {
        self.program.portable && does(job, Work::is_transfer)
    }

    /// Tries to give one piece of a node's work other pointers, and says whether it did.
    pub(super) fn mutate(&mut self, graph: &mut Graph, node: usize) -> bool {
        if self.is_fixed(&graph.nodes[node].job) {
            return false;
        }
        let scope = self.scope_at(&graph.nodes[..node]);
        let known = unordered_nodes(&graph.nodes);
        // An executable cannot gain an edge, so a new need stays a race.
        let allows_new_need = self.features.node_fault_percent > 0 && self.random.chance(25);
        for _ in 0..ATTEMPTS {
            let original = graph.nodes[node].job.clone();
            if self.replace_work(&mut graph.nodes[node].job, &scope)
                && keeps_conflicts_ordered(&graph.nodes)
                && self.reads_only_what_is_written(&graph.nodes)
                && (allows_new_need
                    || unordered_nodes(&graph.nodes).iter().all(|pair| known.contains(pair)))
            {
                return true;
            }
            graph.nodes[node].job = original;
        }
        false
    }

    pub(super) fn scope_at(&self, earlier: &[Node]) -> Scope {
        let (mut scope, effects) = (self.scope(), Effects::of_nodes(earlier));
        // The buffers of other graphs' launches come and go, and this graph's own may be among them.
        scope.buffers.retain(|buffer| !self.live[buffer].from_graph);
        let own = effects.allocates.iter().filter(|buffer| !effects.frees.contains(buffer));
        scope.buffers.extend(own.clone().chain(own));
        scope.nameable.extend(effects.allocates.iter().filter(|_| self.features.unfollowed));
        scope.readable.extend(effects.writes);
        scope.readable.retain(|cell| scope.buffers.contains(&cell.buffer));
        scope
    }

    fn replace_work(&mut self, job: &mut Job, scope: &Scope) -> bool {
        match job {
            Job::Child(body) | Job::Conditional(body) => {
                let index = self.random.below(body.len());
                self.replace_work(&mut body[index].job, scope)
            }
            Job::Work(old) => {
                let same_type = |new: &Work| node_type(new) == node_type(old);
                let new = (0..ATTEMPTS).map(|_| self.work(scope)).find(same_type);
                new.map(|new| *old = new).is_some()
            }
            _ => false,
        }
    }

    pub(super) fn reads_only_what_is_written(&self, nodes: &[Node]) -> bool {
        let own = Effects::of_nodes(nodes).allocates;
        let mut written = self.scope().readable;
        written.retain(|cell| cell.buffer != RESULTS && !own.contains(&cell.buffer));
        let mut sound = true;
        for node in nodes {
            each_work(&node.job, &mut |work| {
                let effects = Effects::of_job(&Job::Work(work));
                sound &= effects.reads.iter().all(|cell| written.contains(cell));
                written.extend(effects.writes);
            });
        }
        sound
    }
}

fn node_type(work: &Work) -> &'static str {
    match work {
        Work::Fill { via: Via::Driver, .. } => "memset",
        Work::Copy { via: Via::Driver, .. } => "copy",
        Work::HostFunction => "host",
        // Other work never takes the place of these, since order rests on them.
        Work::Signal { .. } | Work::Await { .. } => "flag",
        _ => "kernel",
    }
}

fn keeps_conflicts_ordered(nodes: &[Node]) -> bool {
    let order = node_order(nodes, &[]);
    let effects: Vec<_> = nodes.iter().map(|node| Effects::of_job(&node.job)).collect();
    nodes.iter().enumerate().all(|(index, node)| {
        let is_safe = |earlier: usize| {
            order[index].contains(earlier) || !effects[earlier].conflicts_with(&effects[index])
        };
        (0..index).all(is_safe)
            && match &node.job {
                Job::Child(body) | Job::Conditional(body) => keeps_conflicts_ordered(body),
                _ => true,
            }
    })
}

fn rename(nodes: &mut [Node], names: &[(Buffer, Buffer)]) {
    let change = |buffer: &mut Buffer| {
        *buffer = names.iter().find(|(old, _)| old == buffer).map_or(*buffer, |(_, new)| *new);
    };
    for node in nodes {
        match &mut node.job {
            Job::Allocate(buffer)
            | Job::Free(buffer)
            | Job::Work(Work::Unfollowed { buffer, .. }) => change(buffer),
            Job::Work(Work::Fill { to: cell, .. } | Work::ReadToEnd { from: cell, .. }) => {
                change(&mut cell.buffer)
            }
            Job::Work(Work::Copy { from, to, .. }) => {
                change(&mut from.buffer);
                change(&mut to.buffer);
            }
            Job::Child(body) | Job::Conditional(body) => rename(body, names),
            _ => {}
        }
    }
}
