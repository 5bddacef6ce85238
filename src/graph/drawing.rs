//! A graph's outline, as it travels in events for `export`.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{Edge, Graph};
use crate::event::UseKind;
use crate::hash::KernelId;

#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct DrawnNode {
    pub kernel: KernelId,
    pub kind: UseKind,
    /// The nodes inside it follow it directly, up to this number.
    pub end: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct DrawnEdge {
    pub from: u32,
    pub to: u32,
    pub inserted: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Drawing {
    pub nodes: Vec<DrawnNode>,
    pub edges: Vec<DrawnEdge>,
}

impl Drawing {
    pub fn new(graph: &Graph, inserted: &[Edge]) -> Self {
        let nodes = graph.nodes.iter().map(|node| {
            let (kind, kernel) = node.role.user();
            DrawnNode { kernel, kind, end: node.end }
        });
        let own = graph.levels.iter().flat_map(|level| {
            let node = |member: u32| level.members[member as usize];
            level.dependencies.pairs().map(move |(to, from)| DrawnEdge {
                from: node(from),
                to: node(to),
                inserted: 0,
            })
        });
        let inserted =
            inserted.iter().map(|edge| DrawnEdge { from: edge.from, to: edge.to, inserted: 1 });
        Self { nodes: nodes.collect(), edges: own.chain(inserted).collect() }
    }

    /// The nodes, then the edges.
    pub fn to_bytes(&self) -> Vec<u8> {
        [self.nodes.as_bytes(), self.edges.as_bytes()].concat()
    }

    /// `None` unless the bytes hold that many nodes, and edges only between them.
    pub fn from_bytes(nodes: u32, bytes: &[u8]) -> Option<Self> {
        fn all<T: FromBytes>(bytes: &[u8]) -> Option<Vec<T>> {
            bytes.chunks(size_of::<T>()).map(|item| T::read_from_bytes(item).ok()).collect()
        }
        let (node_bytes, edge_bytes) =
            bytes.split_at_checked(nodes as usize * size_of::<DrawnNode>())?;
        let drawing = Self { nodes: all(node_bytes)?, edges: all(edge_bytes)? };
        drawing.edges.iter().all(|edge| edge.from.max(edge.to) < nodes).then_some(drawing)
    }
}
