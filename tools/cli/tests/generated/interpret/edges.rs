//! A graph's edges as the program is told them, and as the driver has them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use super::boundary::Entry;
use super::objects::Built;
use super::{Machine, NULL};

/// Order between two of the program's nodes that it did not give them.
#[derive(PartialEq)]
struct ForeignEdge {
    from: usize,
    to: usize,
    /// The node that waits, unless it is a plain edge.
    wait: Option<u64>,
}

impl Machine<'_> {
    /// Notes the edges that the program did not add, and which of them came with the call.
    pub(super) fn watching_edges<T>(
        &self,
        step: usize,
        graph: usize,
        call: impl FnOnce() -> T,
    ) -> T {
        let (earlier, result) = (self.foreign_edges(graph), call());
        for edge in self.foreign_edges(graph) {
            let words = [step, edge.from, edge.to, earlier.contains(&edge).into()];
            self.trace().foreign_edges.extend(words.map(|word| word as u64));
        }
        result
    }

    fn foreign_edges(&self, graph: usize) -> Vec<ForeignEdge> {
        static GET_NODES: LazyLock<Entry> = LazyLock::new(|| Entry::unhooked("cuGraphGetNodes"));
        static GET_EDGES: LazyLock<Entry> = LazyLock::new(|| Entry::unhooked("cuGraphGetEdges"));
        let Built { handle, nodes } = self.graph(graph);
        let [mut added] = self.lists(&GET_NODES, handle);
        added.retain(|node| !nodes.contains(node));
        let [sources, targets] = self.lists(&GET_EDGES, handle);
        let edges = || sources.iter().copied().zip(targets.iter().copied());
        // The shim adds nodes in pairs: one that sets a word, and one that waits for it.
        let waits = added.as_chunks().0.iter().filter_map(|&[signal, wait]| {
            let (from, _) = edges().find(|(_, to)| *to == signal)?;
            let (_, to) = edges().find(|(from, _)| *from == wait)?;
            Some((from, to, Some(wait)))
        });
        let own = &self.program.graphs[graph].nodes;
        let number = |handle| nodes.iter().position(|node| *node == handle);
        let all = edges().map(|(from, to)| (from, to, None)).chain(waits);
        all.filter_map(|(from, to, wait)| {
            Some(ForeignEdge { from: number(from)?, to: number(to)?, wait })
        })
        .filter(|edge| !own[edge.to].after.contains(&edge.from))
        .collect()
    }

    /// Calls an entry point that takes a graph, `N` lists and their length.
    fn lists<const N: usize>(&self, entry: &Entry, graph: u64) -> [Vec<u64>; N] {
        let mut count = 0usize;
        let length = &raw mut count as u64;
        let ask = |lists: [u64; N]| {
            self.note(entry.call(false, &[&[graph], &lists[..], &[length]].concat()))
        };
        ask([NULL; N]);
        let mut lists = [(); N].map(|()| vec![NULL; count]);
        if count > 0 {
            ask(lists.each_mut().map(|list| list.as_mut_ptr() as u64));
        }
        lists
    }

    /// Notes a hash of all the answers. Each list is asked for its length first.
    pub(super) fn list_edges(&self, step: usize, graph: usize) {
        let (Built { handle, nodes }, mut answers) = (self.graph(graph), DefaultHasher::new());
        let mut ask = |query: &dyn Fn([u64; 3], *mut usize)| {
            let mut count = 0;
            query([NULL; 3], &raw mut count);
            // Two lists of nodes, and one of edge data, which takes a word an edge too.
            let mut lists = [(); 3].map(|()| vec![NULL; count]);
            if count > 0 {
                query(lists.each_mut().map(|list| list.as_mut_ptr() as u64), &raw mut count);
            }
            let [first, second, data] = &lists;
            let rows = numbers(&nodes, first).into_iter().zip(numbers(&nodes, second)).zip(data);
            let mut rows: Vec<_> = rows.collect();
            rows.sort_unstable();
            (count, rows).hash(&mut answers);
        };
        ask(&|[from, to, _], count| cu!(self, cuGraphGetEdges(handle, from, to, count)));
        ask(&|[from, to, data], count| {
            cu!(self, cuGraphGetEdges_v2(handle, from, to, data, count))
        });
        ask(&|[list, ..], count| cu!(self, cuGraphGetRootNodes(handle, list, count)));
        ask(&|[list, ..], count| cu!(self, cuGraphGetNodes(handle, list, count)));
        for &node in &nodes {
            ask(&|[list, ..], count| cu!(self, cuGraphNodeGetDependencies(node, list, count)));
            ask(&|[list, ..], count| cu!(self, cuGraphNodeGetDependentNodes(node, list, count)));
            ask(&|[list, _, data], count| {
                cu!(self, cuGraphNodeGetDependencies_v2(node, list, data, count))
            });
            ask(&|[list, _, data], count| {
                cu!(self, cuGraphNodeGetDependentNodes_v2(node, list, data, count))
            });
        }
        self.trace().answers[step] = answers.finish();
    }
}

fn numbers(nodes: &[u64], handles: &[u64]) -> Vec<Option<usize>> {
    handles.iter().map(|handle| nodes.iter().position(|node| node == handle)).collect()
}
