//! Inserted edges that stay in the program's graph, since the driver removes none from a graph with
//! allocation or free nodes. The program is shown its graph without them.

use std::collections::HashSet;
use std::hash::BuildHasherDefault;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use graphwarden_core::hash::WordMap;

use crate::boundary::cuda::{GraphHandle, NodeHandle};
use crate::lock;

pub type HandleEdge = (NodeHandle, NodeHandle);

/// How a graph differs from what the program made of it.
#[derive(Clone, Default)]
pub struct KeptEdges {
    /// In their order.
    pub inserted: Vec<HandleEdge>,
    /// Edges of the program's that would have closed a cycle with those.
    pub withheld: Vec<HandleEdge>,
    /// The program has added an edge since, so the driver may list a node's dependencies in
    /// another order than a new graph would have. An update pairs them by that order.
    pub is_reordered: bool,
}

impl KeptEdges {
    /// Turns the driver's list of edges, or the `wanted` part of it, into the program's.
    pub fn as_made<T: Default>(
        &self,
        mut edges: Vec<(HandleEdge, T)>,
        wanted: impl Fn(&HandleEdge) -> bool,
    ) -> Vec<(HandleEdge, T)> {
        let inserted = HashSet::<_>::from_iter(&self.inserted);
        edges.retain(|(edge, _)| !inserted.contains(edge));
        edges
            .extend(self.withheld.iter().filter(|edge| wanted(edge)).map(|&it| (it, T::default())));
        edges
    }

    fn nodes(&self) -> impl Iterator<Item = NodeHandle> {
        self.inserted.iter().chain(&self.withheld).flat_map(|&(from, to)| [from, to])
    }
}

struct All {
    by_graph: WordMap<GraphHandle, Arc<KeptEdges>>,
    /// For the nodes at the ends of such edges.
    owners: WordMap<NodeHandle, GraphHandle>,
}

static ALL: Mutex<All> = Mutex::new(All {
    by_graph: WordMap::with_hasher(BuildHasherDefault::new()),
    owners: WordMap::with_hasher(BuildHasherDefault::new()),
});
static ANY: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn of(graph: GraphHandle) -> Option<Arc<KeptEdges>> {
    ANY.load(Relaxed).then(|| lock(&ALL).by_graph.get(&graph).cloned())?
}

#[inline]
pub fn at(node: NodeHandle) -> Option<Arc<KeptEdges>> {
    of(ANY.load(Relaxed).then(|| lock(&ALL).owners.get(&node).copied())??)
}

pub fn change(graph: GraphHandle, change: impl FnOnce(&mut KeptEdges)) {
    let All { by_graph, owners } = &mut *lock(&ALL);
    let kept = Arc::make_mut(by_graph.entry(graph).or_default());
    kept.nodes().for_each(|node| _ = owners.remove(&node));
    change(kept);
    owners.extend(kept.nodes().map(|node| (node, graph)));
    ANY.store(true, Relaxed);
}

#[inline]
pub fn forget(graph: GraphHandle) {
    if of(graph).is_some() {
        change(graph, |kept| *kept = KeptEdges::default());
        let mut all = lock(&ALL);
        all.by_graph.remove(&graph);
        ANY.store(!all.by_graph.is_empty(), Relaxed);
    }
}
