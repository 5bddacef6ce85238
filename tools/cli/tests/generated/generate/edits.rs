//! What a program does with a graph after its first use, when the shim may have added edges to it.

use super::updates::ATTEMPTS;
use super::{Built, Generator};
use crate::effects::Effects;
use crate::oracle::{node_order, unordered_nodes};
use crate::program::{Edit, Graph, Job, Step};

impl Generator {
    pub(super) fn act_on_graph(&mut self) {
        let usable = (0..self.built.len()).filter(|index| !self.stale[self.built[*index].graph]);
        let Some(index) = self.random.pick(&Vec::from_iter(usable)) else { return };
        match self.random.below(100) {
            0..15 => self.push(Step::ListEdges { graph: self.built[index].graph }),
            15..30 => self.use_again(self.built[index]),
            30..45 => self.instantiate_successor(self.built[index]),
            _ => {
                self.edit(index);
                if self.random.chance(80) {
                    self.use_again(self.built[index]);
                }
            }
        }
    }

    fn edit(&mut self, index: usize) {
        let mut graph = self.program.graphs[self.built[index].graph].clone();
        let edit = match self.random.below(100) {
            0..45 => self.add_edge(&mut graph),
            45..70 => self.add_node(&mut graph),
            _ => self.set_parameters(&mut graph),
        };
        let Some(edit) = edit else { return };
        let graph = self.add_graph(graph);
        self.built[index].graph = graph;
        if !matches!(edit, Edit::SetParameters { .. }) {
            self.built[index].topology = graph;
        }
        self.push(Step::Edit { graph, edit });
        if self.random.chance(30) {
            self.push(Step::ListEdges { graph });
        }
    }

    /// Mostly an edge that the shim may have inserted already, or one that runs against such.
    fn add_edge(&mut self, graph: &mut Graph) -> Option<Edit> {
        let nodes = &graph.nodes;
        let all = (0..nodes.len()).flat_map(|to| (0..to).map(move |from| (from, to)));
        let absent: Vec<_> = all.filter(|(from, to)| !nodes[*to].after.contains(from)).collect();
        let missing = unordered_nodes(nodes);
        // The shim puts a node that points into a block before its free, and so before all after that.
        let order = node_order(nodes, &[]);
        let runs_against = |from: usize, to: usize| {
            let named = Effects::of_job(&nodes[to].job).unfollowed;
            let frees =
                |node: usize| matches!(nodes[node].job, Job::Free(it) if named.contains(&it));
            !order[to].contains(from)
                && (0..=from).any(|node| order[from].contains(node) && frees(node))
        };
        let is_likely = |(from, to): &(usize, usize)| {
            runs_against(*from, *to)
                || missing.iter().any(|pair| (pair.first, pair.second) == (*from, *to))
        };
        let likely: Vec<_> = absent.iter().copied().filter(is_likely).collect();
        let likely = self.random.pick(&likely).filter(|_| self.random.chance(70));
        let (from, to) = likely.or_else(|| self.random.pick(&absent))?;
        graph.nodes[to].after.push(from);
        Some(Edit::AddEdge { from, to })
    }

    fn add_node(&mut self, graph: &mut Graph) -> Option<Edit> {
        if graph.recorded_event().is_some() {
            return None;
        }
        let scope = self.scope_at(&graph.nodes);
        for _ in 0..ATTEMPTS {
            let work = self.work_for_node(&scope);
            // A portable graph with a gate has to stay free of branches.
            self.chains_nodes = graph.signal.is_some();
            self.append(&mut graph.nodes, Job::Work(work));
            self.chains_nodes = false;
            if self.reads_only_what_is_written(&graph.nodes) {
                graph.creation.push(graph.nodes.len() - 1);
                return Some(Edit::AddNode);
            }
            graph.nodes.pop();
        }
        None
    }

    fn set_parameters(&mut self, graph: &mut Graph) -> Option<Edit> {
        let node = self.random.below(graph.nodes.len());
        let changed = matches!(graph.nodes[node].job, Job::Work(_)) && self.mutate(graph, node);
        changed.then_some(Edit::SetParameters { node })
    }

    /// Updates an executable from the graph, or instantiates it once more.
    fn use_again(&mut self, built: Built) {
        let fitting = self.execs.iter().filter(|exec| exec.topology == built.topology);
        let fitting: Vec<_> = fitting.map(|exec| exec.id).collect();
        if let Some(exec) = self.random.pick(&fitting).filter(|_| self.random.chance(60)) {
            return self.update_from(exec, built.graph);
        }
        self.destroy_rivals(built.graph, None);
        self.instantiate_from(built);
        self.launch(self.execs.len() - 1);
    }

    /// Two graphs of one topology each get an executable, and perhaps other edges from the shim.
    /// Then one updates the other's.
    fn instantiate_successor(&mut self, old: Built) {
        let Some(graph) = self.successor(old.graph) else { return };
        let new = Built { graph, ..old };
        self.built.push(new);
        self.instantiate_from(new);
        self.launch(self.execs.len() - 1);
        let source = self.random.one_of([old, new]);
        if !self.stale[source.graph] {
            self.use_again(source);
        }
    }

    /// A graph with memory or conditional nodes can be held by only one executable at a time.
    pub(super) fn destroy_rivals(&mut self, graph: usize, spared: Option<usize>) {
        let Graph { object, ref nodes, .. } = self.program.graphs[graph];
        let has_memory =
            nodes.iter().any(|node| matches!(node.job, Job::Allocate(_) | Job::Free(_)));
        let has_conditions = nodes.iter().any(|node| matches!(node.job, Job::Conditional(_)));
        for index in (0..self.execs.len()).rev() {
            let exec = &self.execs[index];
            // An update hands a graph's memory over, but not its conditions.
            let holds = self.program.graphs[exec.graph].object == object;
            let is_rival =
                (has_memory && holds) || (has_conditions && (holds || exec.source == object));
            if is_rival && Some(exec.id) != spared {
                // CUDA does not say whether one that is destroyed while it runs still counts.
                if self.program.portable {
                    self.wait_for_everything();
                }
                self.destroy(index);
            }
        }
    }
}
