//! Graphs as the program builds them.

mod conditional;
mod edges;
mod exec;
mod memory;
mod params;
mod replay;
mod sharing;
mod update;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

pub use conditional::ConditionState;
pub use edges::{Dependencies, Direction, Edge};
pub use exec::ExecState;
pub use memory::{GraphAllocation, Lease};
pub use params::NodeSpec;
pub use replay::Replay;

use crate::boundary::layout::{HostFn, Memset};
use crate::engine::Work;
use crate::handle::{Event, Graph, Node};
use crate::launch::Launch;
use crate::memory::Transfer;
use crate::state::{Id, Sim};
use crate::status::{Error, Res, require};

#[derive(Clone)]
pub enum NodeKind {
    Kernel(Arc<Launch>),
    Copy(Arc<Transfer>),
    Memset(Memset),
    Host(HostFn, usize),
    Child(Graph),
    Empty,
    Wait(Event),
    Record(Event),
    Allocate(GraphAllocation),
    Free(GraphAllocation),
    Conditional(conditional::Conditional),
    /// Waits for words and writes of them, one after another.
    Batch(Arc<[Work]>),
    /// Of a type that `cuda.h` does not have. It does no work.
    Unknown,
}

impl NodeKind {
    /// The `CUgraphNodeType`.
    pub fn code(&self) -> u32 {
        match self {
            NodeKind::Kernel(_) => 0,
            NodeKind::Copy(_) => 1,
            NodeKind::Memset(_) => 2,
            NodeKind::Host(..) => 3,
            NodeKind::Child(_) => 4,
            NodeKind::Empty => 5,
            NodeKind::Wait(_) => 6,
            NodeKind::Record(_) => 7,
            NodeKind::Allocate(_) => 10,
            NodeKind::Free(_) => 11,
            NodeKind::Conditional(_) => 13,
            NodeKind::Batch(_) => 12,
            NodeKind::Unknown => 1000,
        }
    }

    /// The graphs that the node owns.
    fn bodies(&self) -> &[Graph] {
        match self {
            NodeKind::Child(child) => std::slice::from_ref(child),
            NodeKind::Conditional(conditional) => &conditional.bodies,
            _ => &[],
        }
    }
}

pub struct NodeState {
    pub kind: NodeKind,
    id: Id,
    graph: Graph,
    /// In the order of their addition, which updates depend on.
    dependencies: Vec<Edge>,
    dependents: Vec<Edge>,
    cloned_from: Option<Id>,
    lent_args: params::LentArgs,
}

#[derive(Default)]
pub struct GraphState {
    /// In the order of their creation.
    pub nodes: Vec<Node>,
    /// A child graph or a conditional body belongs to its node.
    embedded: bool,
    memory: memory::Ledger,
    /// Alive while an executable made from this graph is, or one that took over its memory nodes.
    instance: Weak<()>,
    editors: sharing::Editors,
}

impl Sim {
    pub fn graph_create(&mut self, flags: u32) -> Res<Graph> {
        require(flags == 0)?;
        Ok(self.graphs.insert(GraphState::default()))
    }

    pub fn graph_destroy(&mut self, graph: Graph) -> Res {
        require(!self.graphs.get(graph)?.embedded)?;
        if self.captures.values().any(|capture| capture.graph == graph) {
            return Err(Error::IllegalState);
        }
        self.discard_graph(graph);
        Ok(())
    }

    pub fn discard_graph(&mut self, graph: Graph) {
        let nodes = self.graphs.remove(graph).map(|state| state.nodes);
        for node in nodes.unwrap_or_default().into_iter().rev() {
            self.discard_node(node);
        }
        self.conditions.remove_where(|condition| condition.graph == graph);
    }

    fn discard_node(&mut self, node: Node) {
        if let Ok(state) = self.nodes.remove(node) {
            state.kind.bodies().iter().for_each(|body| self.discard_graph(*body));
        }
    }

    pub fn insert_node(&mut self, graph: Graph, edges: Vec<Edge>, kind: NodeKind) -> Res<Node> {
        // A capture's frontier can name a node that the program has destroyed.
        edges.iter().try_for_each(|edge| self.check_member(graph, edge.node))?;
        let id = self.new_id();
        let state = self.graphs.get_mut(graph)?;
        let node = self.nodes.insert(NodeState {
            kind,
            id,
            graph,
            dependencies: Vec::new(),
            dependents: Vec::new(),
            cloned_from: None,
            lent_args: params::LentArgs::default(),
        });
        state.nodes.push(node);
        state.memory.note(node, &self.nodes.get(node)?.kind);
        edges.into_iter().try_for_each(|edge| self.link(edge, node))?;
        Ok(node)
    }

    pub fn node_destroy(&mut self, node: Node) -> Res {
        let state = self.nodes.get(node)?;
        let (graph, dependencies, dependents) =
            (state.graph, state.dependencies.clone(), state.dependents.clone());
        self.refuse_if_graph_has_memory(graph)?;
        dependencies.iter().try_for_each(|edge| self.unlink(edge.node, node))?;
        dependents.iter().try_for_each(|edge| self.unlink(node, edge.node))?;
        self.graphs.get_mut(graph)?.nodes.retain(|other| *other != node);
        self.discard_node(node);
        Ok(())
    }

    pub fn graph_clone(&mut self, original: Graph) -> Res<Graph> {
        self.refuse_if_unique(original)?;
        let originals = self.graphs.get(original)?.nodes.clone();
        let clone = self.graph_create(0)?;
        let mut copies = HashMap::new();
        for node in &originals {
            let state = self.nodes.get(*node)?;
            let id = state.id;
            let kind = match state.kind.clone() {
                NodeKind::Child(child) => self.embed(child)?,
                kind => kind,
            };
            let copy = self.insert_node(clone, Vec::new(), kind)?;
            self.nodes.get_mut(copy)?.cloned_from = Some(id);
            copies.insert(*node, copy);
        }
        for node in &originals {
            for edge in self.nodes.get(*node)?.dependencies.clone() {
                self.link(Edge { node: copies[&edge.node], ..edge }, copies[node])?;
            }
        }
        Ok(clone)
    }

    /// Clones a graph to be the child of a node.
    fn embed(&mut self, graph: Graph) -> Res<NodeKind> {
        let child = self.graph_clone(graph)?;
        self.graphs.get_mut(child)?.embedded = true;
        Ok(NodeKind::Child(child))
    }

    pub fn find_in_clone(&self, original: Node, clone: Graph) -> Res<Node> {
        let id = Some(self.nodes.get(original)?.id);
        let mut nodes = self.graphs.get(clone)?.nodes.iter().copied();
        nodes
            .find(|node| self.nodes.get(*node).is_ok_and(|state| state.cloned_from == id))
            .ok_or(Error::InvalidValue)
    }

    pub fn root_nodes(&self, graph: Graph) -> Res<Vec<Node>> {
        let is_root =
            |node: &Node| self.nodes.get(*node).is_ok_and(|state| state.dependencies.is_empty());
        Ok(self.graphs.get(graph)?.nodes.iter().copied().filter(is_root).collect())
    }

    /// `nodes` and every node with a path to one of them.
    pub fn ancestors(&self, mut nodes: Vec<Node>) -> HashSet<Node> {
        let mut found = HashSet::new();
        while let Some(node) = nodes.pop() {
            if found.insert(node)
                && let Ok(state) = self.nodes.get(node)
            {
                nodes.extend(state.dependencies.iter().map(|edge| edge.node));
            }
        }
        found
    }

    fn check_member(&self, graph: Graph, node: Node) -> Res {
        require(self.nodes.get(node)?.graph == graph)
    }
}
