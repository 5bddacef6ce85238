//! Lends a graph edges for the length of one driver call.
//!
//! An executable keeps the edges that its graph had when it was made, so they are taken out
//! again afterwards and the program's graph stays its own. The driver will not do that for a
//! graph with memory nodes; there they stay, and are remembered.

use std::collections::HashSet;

use graphwarden_core::graph::{Edge, Graph};
use graphwarden_core::hash::WordMap;

use crate::boundary::cuda::{GraphHandle, NodeHandle};
use crate::boundary::{driver, nodes};
use crate::objects::graph::{self, HandleEdge};

/// Runs `call` with `wanted` in the graph. Gives all the shim's edges that it had meanwhile.
pub fn with_edges<T>(
    root: GraphHandle,
    graph: &Graph,
    wanted: &[Edge],
    call: impl FnOnce() -> T,
) -> (T, Vec<Edge>) {
    let stuck = graph::history(root).1;
    if wanted.is_empty() && stuck.is_empty() {
        return (call(), Vec::new());
    }
    let mut present = numbered(graph, &stuck);
    let already: HashSet<_> = present.iter().copied().collect();
    let locate = |edge: &Edge| {
        let (from, to) = (graph.nodes.get(edge.from as usize)?, graph.nodes.get(edge.to as usize)?);
        let level = GraphHandle(graph.levels[from.level as usize].handle);
        (from.level == to.level).then_some((
            *edge,
            level,
            (NodeHandle(from.handle), NodeHandle(to.handle)),
        ))
    };
    // One at a time: a batch that fails leaves an unknown part of itself behind.
    let added: Vec<_> = driver::relaxed(|| {
        let new = wanted.iter().filter(|edge| !already.contains(edge)).filter_map(locate);
        new.filter(|(_, level, edge)| nodes::add_edge(*level, *edge).is_some()).collect()
    });
    let result = call();
    let stuck: Vec<_> = driver::relaxed(|| {
        added
            .iter()
            .filter(|(_, level, edge)| nodes::remove_edge(*level, *edge).is_none())
            .map(|edge| edge.2)
            .collect()
    });
    if !stuck.is_empty() {
        graph::add_stuck(root, stuck);
    }
    present.extend(added.iter().map(|edge| edge.0));
    (result, present)
}

fn numbered(graph: &Graph, edges: &[HandleEdge]) -> Vec<Edge> {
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
