//! What has to be remembered of a `CUgraph`, because the driver cannot be asked.

use std::hash::BuildHasherDefault;

use graphwarden_core::event::Origin;
use graphwarden_core::hash::WordMap;

use crate::boundary::cuda::{GraphHandle, NodeHandle};
use crate::boundary::latch::Latch;
use crate::lock;

pub type HandleEdge = (NodeHandle, NodeHandle);

#[derive(Default)]
struct Notes {
    built: Origin,
    /// Edges of the shim's that the driver would not take out again, in their order.
    stuck: Vec<HandleEdge>,
    bodies: WordMap<NodeHandle, Vec<GraphHandle>>,
}

static NOTES: Latch<WordMap<GraphHandle, Notes>> =
    Latch::new(WordMap::with_hasher(BuildHasherDefault::new()));

pub fn set_built(graph: GraphHandle, origin: Origin) {
    let mut all = lock(&NOTES);
    let built = &mut all.entry(graph).or_default().built;
    // A capture into an existing graph adds to it.
    if built.time == 0 {
        *built = origin;
    }
}

/// Where the graph was begun, and the shim's edges in it.
pub fn history(graph: GraphHandle) -> (Origin, Vec<HandleEdge>) {
    lock(&NOTES).get(&graph).map(|notes| (notes.built, notes.stuck.clone())).unwrap_or_default()
}

pub fn add_stuck(graph: GraphHandle, edges: Vec<HandleEdge>) {
    lock(&NOTES).entry(graph).or_default().stuck.extend(edges);
}

/// Whether the edge was the shim's. From now on it is the program's.
pub fn hand_over(graph: GraphHandle, edge: HandleEdge) -> bool {
    let mut all = lock(&NOTES);
    let Some(Notes { stuck, .. }) = all.get_mut(&graph) else { return false };
    stuck.iter().position(|&own| own == edge).map(|index| stuck.remove(index)).is_some()
}

pub fn has_stuck(graph: GraphHandle) -> bool {
    lock(&NOTES).get(&graph).is_some_and(|notes| !notes.stuck.is_empty())
}

pub fn set_bodies(graph: GraphHandle, node: NodeHandle, bodies: Vec<GraphHandle>) {
    lock(&NOTES).entry(graph).or_default().bodies.insert(node, bodies);
}

pub fn bodies(graph: GraphHandle, node: NodeHandle) -> Option<Vec<GraphHandle>> {
    lock(&NOTES).get(&graph)?.bodies.get(&node).cloned()
}

/// Forgets a graph, and the conditional bodies that go with it.
pub fn forget(graph: GraphHandle) {
    let mut all = lock(&NOTES);
    let (mut next, mut rest) = (Some(graph), Vec::new());
    while let Some(graph) = next {
        rest.extend(
            all.remove(&graph).into_iter().flat_map(|notes| notes.bodies.into_values()).flatten(),
        );
        next = rest.pop();
    }
}
