//! A graph's edges as the program is told them, and as the driver has them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use super::boundary::Entry;
use super::objects::Built;
use super::{Machine, NULL};

impl Machine<'_> {
    /// Notes the edges that the program did not add, and which of them came with the call.
    pub(super) fn watching_edges<T>(
        &self,
        step: usize,
        graph: usize,
        call: impl FnOnce() -> T,
    ) -> T {
        let (earlier, result) = (self.foreign_edges(graph), call());
        for (from, to) in self.foreign_edges(graph) {
            let words = [step, from, to, earlier.contains(&(from, to)).into()];
            self.trace().foreign_edges.extend(words.map(|word| word as u64));
        }
        result
    }

    fn foreign_edges(&self, graph: usize) -> Vec<(usize, usize)> {
        static GET_EDGES: LazyLock<Entry> = LazyLock::new(|| Entry::unhooked("cuGraphGetEdges"));
        let Built { handle, nodes } = self.graph(graph);
        let mut count = nodes.len() * nodes.len();
        let (mut from, mut to) = (vec![NULL; count], vec![NULL; count]);
        let lists = [from.as_mut_ptr() as u64, to.as_mut_ptr() as u64];
        self.note(GET_EDGES.call(false, &[handle, lists[0], lists[1], &raw mut count as u64]));
        let edges = numbers(&nodes, &from[..count]).into_iter().zip(numbers(&nodes, &to[..count]));
        let own = &self.program.graphs[graph].nodes;
        edges
            .filter_map(|(from, to)| from.zip(to))
            .filter(|(from, to)| !own[*to].after.contains(from))
            .collect()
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
