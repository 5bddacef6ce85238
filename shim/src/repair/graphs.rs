//! Lends a graph edges for the length of one driver call.
//!
//! An executable keeps the edges that its graph had when it was made, so they are taken out
//! again afterwards and the program's graph stays its own. The driver will not do that for a
//! graph with memory nodes; there they are [kept](kept_edges).

use std::collections::HashSet;

use graphwarden_core::graph::{Edge, Graph, Role};
use graphwarden_core::hash::WordMap;

use crate::boundary::cuda::{GraphHandle, NodeHandle};
use crate::boundary::driver;
use crate::boundary::nodes::edges;
use crate::objects::kept_edges::{self, HandleEdge};

/// Runs `call` with `wanted` in the graph. Gives all the shim's edges that it had meanwhile.
pub fn with_edges<T>(graph: &Graph, wanted: &[Edge], call: impl FnOnce() -> T) -> (T, Vec<Edge>) {
    let mut present = kept(graph);
    if wanted.is_empty() && present.is_empty() {
        return (call(), Vec::new());
    }
    let mut known = HashSet::<_>::from_iter(present.iter().copied());
    let locate = |edge: &Edge| {
        let (from, to) = (graph.nodes.get(edge.from as usize)?, graph.nodes.get(edge.to as usize)?);
        let ends = (NodeHandle(from.handle), NodeHandle(to.handle));
        (from.level == to.level).then_some((*edge, from.level as usize, ends))
    };
    let handle = |level: usize| GraphHandle(graph.levels[level].handle);
    let stand_ins = stand_ins(graph);
    // One at a time: a batch that fails leaves an unknown part of itself behind.
    let added: Vec<_> = driver::relaxed(|| {
        let new = stand_ins.iter().chain(wanted).filter(|&&it| known.insert(it)).filter_map(locate);
        new.filter(|(_, level, edge)| edges::add(handle(*level), *edge).is_some()).collect()
    });
    let result = call();
    let memory_nodes = graph.nodes.iter().filter(|node| is_memory_node(node.role));
    let fixed = HashSet::<_>::from_iter(memory_nodes.map(|node| node.level as usize));
    let mut staying = WordMap::<_, Vec<_>>::default();
    driver::relaxed(|| {
        for &(_, level, edge) in &added {
            if fixed.contains(&level) || edges::remove(handle(level), edge).is_none() {
                staying.entry(handle(level)).or_default().push(edge);
            }
        }
    });
    for (level, edges) in staying {
        kept_edges::change(level, |kept| kept.inserted.extend(edges));
    }
    present.extend(added.iter().map(|edge| edge.0));
    (result, present)
}

fn is_memory_node(role: Role) -> bool {
    matches!(role, Role::Allocate { .. } | Role::Free { .. })
}

/// The edges that the graph has kept from earlier calls.
pub fn kept(graph: &Graph) -> Vec<Edge> {
    numbered(graph, |kept| &kept.inserted)
}

pub fn is_reordered(graph: &Graph) -> bool {
    let mut levels = graph.levels.iter().filter_map(|it| kept_edges::of(GraphHandle(it.handle)));
    levels.any(|kept| kept.is_reordered)
}

fn numbered(graph: &Graph, list: fn(&kept_edges::KeptEdges) -> &[HandleEdge]) -> Vec<Edge> {
    let levels = graph.levels.iter().filter_map(|level| kept_edges::of(GraphHandle(level.handle)));
    let edges = Vec::from_iter(levels.flat_map(|kept| list(&kept).to_vec()));
    if edges.is_empty() {
        return Vec::new();
    }
    let numbers: WordMap<u64, u32> = graph.nodes.iter().map(|node| node.handle).zip(0..).collect();
    edges
        .iter()
        .filter_map(|(from, to)| {
            Some(Edge { from: *numbers.get(&from.0)?, to: *numbers.get(&to.0)? })
        })
        .collect()
}

/// Edges that order the same work as the withheld ones. Nothing depends on when a free has run, or
/// on how late an allocation does, so they go from the nodes before the one and to those after the other.
fn stand_ins(graph: &Graph) -> Vec<Edge> {
    let withheld = numbered(graph, |kept| &kept.withheld);
    if withheld.is_empty() {
        return Vec::new();
    }
    let own = Vec::from_iter(graph.levels.iter().flat_map(|level| {
        let node = |member: u32| level.members[member as usize];
        level.dependencies.pairs().map(move |(to, from)| Edge { from: node(from), to: node(to) })
    }));
    let mut seen = HashSet::<_>::from_iter(own.iter().copied());
    let (mut open, mut stand_ins) = (withheld, Vec::new());
    while let Some(edge @ Edge { from, to }) = open.pop() {
        let mut next = Vec::new();
        match (graph.nodes[from as usize].role, graph.nodes[to as usize].role) {
            (Role::Free { .. }, _) => {
                next.extend(own.iter().filter(|it| it.to == from).map(|&it| Edge { to, ..it }))
            }
            (_, Role::Allocate { .. }) => {
                next.extend(own.iter().filter(|it| it.from == to).map(|&it| Edge { from, ..it }))
            }
            _ => stand_ins.push(edge),
        }
        open.extend(next.into_iter().filter(|&edge| seen.insert(edge)));
    }
    stand_ins
}
