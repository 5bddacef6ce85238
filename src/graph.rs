//! A CUDA graph as the shim reads it, and the flat form that an executable keeps.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use crate::event::UseKind;
use crate::hash::{KernelId, Op, Work, mix};

/// A word of an operation's parameters that may point into an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub address: u64,
    /// Found inside a struct argument, where padding can hold old pointers.
    pub inferred: bool,
}

/// What an operation does, apart from using memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    Kernel(Op),
    /// A copy to or from the host has no `Op`: launched eagerly it is a boundary, not work.
    Copy(Option<Op>),
    Memset(Op),
    RecordEvent(u64),
    WaitEvent(u64),
    HostFunction,
    /// Waits for, or signals, something that no driver call shows: a word in memory, a semaphore.
    Gate,
    #[default]
    Other,
}

impl Role {
    pub fn op(&self) -> Option<Op> {
        match *self {
            Self::Kernel(op) | Self::Memset(op) => Some(op),
            Self::Copy(op) => op,
            _ => None,
        }
    }

    /// How a report names this operation as the user of an allocation.
    pub fn user(&self) -> (UseKind, KernelId) {
        match self {
            Self::Kernel(op) => (UseKind::KERNEL, op.kernel),
            Self::Memset(_) => (UseKind::MEMSET, KernelId::NONE),
            _ => (UseKind::COPY, KernelId::NONE),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub handle: u64,
    pub role: Role,
    pub accesses: Vec<Access>,
    /// A child graph, or the bodies of a conditional node.
    pub bodies: Vec<Graph>,
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// Indices into `nodes`, from the earlier node to the later.
    pub edges: Vec<(u32, u32)>,
}

/// For each node, a list of neighbours.
pub struct Adjacency {
    starts: Vec<u32>,
    targets: Vec<u32>,
}

impl Adjacency {
    pub fn new(nodes: usize, pairs: impl Iterator<Item = (u32, u32)> + Clone) -> Self {
        let mut starts = vec![0; nodes + 2];
        pairs.clone().for_each(|(node, _)| starts[node as usize + 2] += 1);
        (2..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
        let mut targets = vec![0; starts[nodes + 1] as usize];
        for (node, neighbour) in pairs {
            let next = &mut starts[node as usize + 1];
            targets[*next as usize] = neighbour;
            *next += 1;
        }
        Self { starts, targets }
    }

    pub fn of(&self, node: u32) -> &[u32] {
        &self.targets[self.starts[node as usize] as usize..self.starts[node as usize + 1] as usize]
    }
}

impl Graph {
    pub fn dependencies(&self) -> Adjacency {
        Adjacency::new(self.nodes.len(), self.edges.iter().map(|&(from, to)| (to, from)))
    }

    /// The nodes with each after its dependencies, and otherwise as they were added. Nodes on
    /// or behind a cycle, which the driver refuses to instantiate, are left out.
    pub fn in_order(&self) -> Vec<u32> {
        let all = 0..self.nodes.len() as u32;
        if self.edges.iter().all(|(from, to)| from < to) {
            return all.collect();
        }
        let dependents = Adjacency::new(self.nodes.len(), self.edges.iter().copied());
        let mut waiting = vec![0u32; self.nodes.len()];
        self.edges.iter().for_each(|&(_, to)| waiting[to as usize] += 1);
        let mut ready: BinaryHeap<_> =
            all.filter(|&node| waiting[node as usize] == 0).map(Reverse).collect();
        let mut order = Vec::with_capacity(self.nodes.len());
        while let Some(Reverse(node)) = ready.pop() {
            order.push(node);
            for &next in dependents.of(node) {
                waiting[next as usize] -= 1;
                if waiting[next as usize] == 0 {
                    ready.push(Reverse(next));
                }
            }
        }
        order
    }

    /// Lists the nodes of every level in one order, and hashes the work among them.
    pub fn flatten(self) -> Flat {
        let mut flat = Flat { leaves: Vec::with_capacity(self.nodes.len()), work: Work::default() };
        flat.add(self, 0);
        flat
    }
}

/// A node of a flattened graph. The nodes of its bodies follow it directly.
#[derive(Clone, Debug)]
pub struct Leaf {
    pub handle: u64,
    pub role: Role,
    pub accesses: Vec<Access>,
    /// The leaves of its bodies.
    pub inside: Range<usize>,
    /// How many operations the hash holds before this one.
    pub rank: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Flat {
    pub leaves: Vec<Leaf>,
    pub work: Work,
}

impl Flat {
    /// `entry` and the result count the operations up to the last one that the graph's start,
    /// and its end, come after.
    fn add(&mut self, mut graph: Graph, entry: u32) -> u32 {
        let dependencies = graph.dependencies();
        let mut reached = vec![entry; graph.nodes.len()];
        for index in graph.in_order() {
            let Node { handle, role, accesses, bodies } =
                std::mem::take(&mut graph.nodes[index as usize]);
            let before = dependencies.of(index).iter().map(|&node| reached[node as usize]);
            let mut latest = before.clone().max().unwrap_or(entry);
            let (rank, leaf) = (self.work.ops, self.leaves.len());
            self.leaves.push(Leaf { handle, role, accesses, inside: 0..0, rank });
            if let Some(mut op) = role.op() {
                // An edge from the operation just before adds nothing, so a chain hashes like
                // the same launches on a stream.
                let roots = dependencies.of(index).is_empty().then_some(entry);
                for distance in
                    before.chain(roots).map(|position| rank - position).filter(|&d| d != 0)
                {
                    op.structure = op.structure.wrapping_add(mix(distance.into(), 0));
                }
                self.work.push(op);
                latest = self.work.ops;
            }
            let start = latest;
            for body in bodies {
                latest = latest.max(self.add(body, start));
            }
            self.leaves[leaf].inside = leaf + 1..self.leaves.len();
            reached[index as usize] = latest;
        }
        reached.into_iter().max().unwrap_or(entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::Geometry;

    fn op(name: char) -> Op {
        Op::kernel(KernelId::of(&[name as u8]), Geometry::default(), 0)
    }

    /// A letter is a kernel, and `.` an empty node.
    fn graph(nodes: &str, edges: &[(u32, u32)]) -> Graph {
        let node = |name| Node {
            role: if name == '.' { Role::Other } else { Role::Kernel(op(name)) },
            ..Node::default()
        };
        Graph { nodes: nodes.chars().map(node).collect(), edges: edges.to_vec() }
    }

    #[test]
    fn a_chain_hashes_like_eager_launches_however_it_was_built() {
        let eager: Work = "abc".chars().map(op).collect();
        assert_eq!(graph("abc", &[(0, 1), (1, 2)]).flatten().work, eager);
        assert_eq!(graph("cba", &[(2, 1), (1, 0)]).flatten().work, eager);
        assert_eq!(graph(".a.bc", &[(0, 1), (1, 2), (2, 3), (3, 4)]).flatten().work, eager);
        let mut nested = graph("a.c", &[(0, 1), (1, 2)]);
        nested.nodes[1].bodies.push(graph("b", &[]));
        let flat = nested.flatten();
        assert_eq!((flat.work, flat.leaves[1].inside.clone()), (eager, 2..3));
    }

    #[test]
    fn edges_are_part_of_the_structure() {
        let shapes: [&[(u32, u32)]; 4] =
            [&[(0, 1), (1, 2)], &[(0, 1), (0, 2)], &[(0, 2), (1, 2)], &[]];
        let hashes: std::collections::HashSet<_> =
            shapes.iter().map(|edges| graph("abc", edges).flatten().work.structure).collect();
        assert_eq!(hashes.len(), shapes.len());
    }

    #[test]
    fn a_cycle_is_left_out_of_the_order() {
        assert_eq!(graph("abc", &[(1, 2), (2, 1)]).in_order(), [0]);
    }
}
