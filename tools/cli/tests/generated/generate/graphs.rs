//! Makes new graphs.

use super::{Built, Exec, Generator, Scope};
use crate::effects::Effects;
use crate::oracle::{Set, node_order};
use crate::program::{Buffer, Cell, Graph, Job, Node, RESULTS, Step, Via, Work};

const MOST_DEPTH: usize = 2;

impl Generator {
    pub(super) fn instantiate(&mut self) {
        let context = self.random.below(self.program.context_count());
        let mut nodes = Vec::new();
        if self.features.hidden_order && self.random.chance(25) {
            nodes.push(Node { job: Job::WaitForEvent(self.event_in(context)), after: Vec::new() });
        }
        self.top_level(&mut nodes, true);
        if self.features.hidden_order && self.random.chance(25) {
            let after = (0..nodes.len()).collect();
            nodes.push(Node { job: Job::RecordEvent(self.event_in(context)), after });
        }
        let built = self.new_graph(context, nodes, None);
        self.instantiate_from(built);
        if self.random.chance(80) {
            self.launch(self.execs.len() - 1);
        }
    }

    pub(super) fn new_graph(
        &mut self,
        context: usize,
        nodes: Vec<Node>,
        signal: Option<usize>,
    ) -> Built {
        let graph = Graph::new(self.program.graphs.len(), context, nodes);
        let captured = self.random.chance(50);
        let graph = self.add_graph(Graph { captured, signal, ..graph });
        self.built.push(Built { graph, topology: graph });
        Built { graph, topology: graph }
    }

    /// The new executable is the last of the list.
    pub(super) fn instantiate_from(&mut self, Built { graph, topology }: Built) {
        let (id, source) = (self.execs_made, self.program.graphs[graph].object);
        self.execs_made += 1;
        self.push(Step::Instantiate { exec: id, graph });
        self.execs.push(Exec { id, graph, source, topology });
    }

    pub(super) fn add_graph(&mut self, graph: Graph) -> usize {
        self.program.graphs.push(graph);
        self.stale.push(false);
        self.program.graphs.len() - 1
    }

    /// With `shares_memory`, allocations may outlive a launch, or come from another graph's.
    pub(super) fn top_level(&mut self, nodes: &mut Vec<Node>, shares_memory: bool) {
        let (mut scope, mut own) = (self.graph_scope(shares_memory), Vec::new());
        let allocates = self.random.chance(60);
        for _ in 0..1 + self.random.below(12) {
            match self.random.below(100) {
                choice if allocates && (choice < 12 || own.is_empty()) => {
                    let buffer = self.new_buffer();
                    own.push(buffer);
                    scope.buffers.extend([buffer; 2]);
                    scope.nameable.extend(self.features.unfollowed.then_some(buffer));
                    self.append(nodes, Job::Allocate(buffer));
                }
                12..27 if !own.is_empty() => {
                    let buffer = own.swap_remove(self.random.below(own.len()));
                    self.free_node(nodes, &mut scope, buffer);
                }
                _ => self.work_node(nodes, &mut scope, 0),
            }
        }
        if shares_memory {
            own.retain(|_| self.random.chance(80));
            let adoptable = self.live.iter().filter(|(_, life)| life.from_graph);
            own.extend(adoptable.map(|(buffer, _)| *buffer).filter(|_| self.random.chance(25)));
        }
        own.into_iter().for_each(|buffer| self.free_node(nodes, &mut scope, buffer));
    }

    /// Few buffers from outside, or most graphs would be stale before their second launch.
    fn graph_scope(&mut self, shares_memory: bool) -> Scope {
        let mut scope = self.scope();
        scope.buffers.retain(|buffer| {
            (shares_memory || !self.live[buffer].from_graph) && self.random.chance(50)
        });
        scope.readable.retain(|cell| scope.buffers.contains(&cell.buffer));
        scope
    }

    fn free_node(&mut self, nodes: &mut Vec<Node>, scope: &mut Scope, buffer: Buffer) {
        scope.readable.retain(|cell| {
            if cell.buffer == buffer && self.random.chance(40) {
                let work = Work::Copy { from: *cell, to: self.result_cell(), via: self.via() };
                self.append(nodes, Job::Work(work));
            }
            cell.buffer != buffer
        });
        scope.buffers.retain(|other| *other != buffer);
        self.append(nodes, Job::Free(buffer));
        // A use that depends on its free, so that the missing edge would close a cycle.
        if self.features.node_fault_percent > 0
            && !self.live.contains_key(&buffer)
            && self.random.chance(1)
        {
            // A memset would also conflict with one of the next block at that address.
            let to = Cell { buffer, slot: 0 };
            let job = Job::Work(Work::Fill { to, value: 1, via: Via::Arguments });
            self.append(nodes, job);
            let free = nodes.len() - 2;
            let after = &mut nodes[free + 1].after;
            after.extend((!after.contains(&free)).then_some(free));
        }
    }

    fn work_node(&mut self, nodes: &mut Vec<Node>, scope: &mut Scope, depth: usize) {
        let job = match self.random.below(100) {
            0..10 if depth < MOST_DEPTH => Job::Child(self.body(scope, depth + 1)),
            // The driver cannot clone a conditional node, so no child graph can hold one.
            10..14 if depth == 0 => Job::Conditional(self.body(scope, depth + 1)),
            14..18 => Job::Empty,
            18..20 if depth == 0 && self.features.hidden_order => Job::Work(Work::HostFunction),
            _ => Job::Work(self.work_for_node(scope)),
        };
        for cell in Effects::of_job(&job).writes {
            if cell.buffer != RESULTS && !scope.readable.contains(&cell) {
                scope.readable.push(cell);
            }
        }
        self.append(nodes, job);
    }

    fn body(&mut self, scope: &mut Scope, depth: usize) -> Vec<Node> {
        let mut nodes = Vec::new();
        (0..1 + self.random.below(3)).for_each(|_| self.work_node(&mut nodes, scope, depth));
        nodes
    }

    /// Appends a node with the edges that it needs, less the faults, and a few that it does not.
    pub(super) fn append(&mut self, nodes: &mut Vec<Node>, job: Job) {
        let (new, order) = (Effects::of_job(&job), node_order(nodes, &[]));
        let named = [new.used(), new.frees.clone()].concat();
        let (mut after, mut reached) = (Vec::new(), Set::default());
        for (index, node) in nodes.iter().enumerate().rev() {
            let old = Effects::of_job(&node.job);
            let is_use = new.frees.iter().any(|buffer| old.used().contains(buffer));
            let stays = self.chains_nodes
                || new.conflicts_with(&old)
                || matches!(node.job, Job::WaitForEvent(_));
            let for_memory = is_use || old.allocates.iter().any(|buffer| named.contains(buffer));
            // An allocation downstream of a free gets its address.
            let for_reuse = !new.allocates.is_empty() && !old.frees.is_empty();
            let wanted = stays
                || (for_memory && !self.random.chance(self.features.node_fault_percent))
                || self.random.chance(if for_reuse { 70 } else { 10 });
            if wanted
                && (!reached.contains(index) || (!self.chains_nodes && self.random.chance(10)))
            {
                after.insert(self.random.below(after.len() + 1), index);
                reached.add(order[index]);
            }
        }
        nodes.push(Node { job, after });
    }
}
