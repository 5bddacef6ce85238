//! The chunks of launches that have proved to recur, as a trie keyed by each launch's shape.

use graphwarden_core::hash::WordMap;

use super::batch::Batch;
use super::chunk_graphs::ChunkGraphs;
use super::record::LaunchShape;
use super::validated::Function;

/// How often a chunk has to be seen before it gets a graph.
const REPEATS: u8 = 3;
const MOST_COUNTED: usize = 4096;
const MOST_NODES: usize = 1 << 15;

/// A sequence of shapes that some recurring chunk begins with.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Prefix(u32);

impl Prefix {
    pub const EMPTY: Self = Self(0);
}

#[derive(Default)]
struct TrieNode {
    shape: LaunchShape,
    /// The child that was last taken, or `EMPTY` for a leaf.
    likely: Prefix,
    graphs: Option<Box<ChunkGraphs>>,
}

pub struct ChunkTrie {
    nodes: Vec<TrieNode>,
    children: WordMap<(Prefix, LaunchShape), Prefix>,
    counts: WordMap<u64, u8>,
}

impl Default for ChunkTrie {
    fn default() -> Self {
        let (children, counts) = Default::default();
        Self { nodes: vec![TrieNode::default()], children, counts }
    }
}

impl ChunkTrie {
    /// The prefix after a launch, if that continues a recurring chunk.
    pub fn follow(&mut self, from: Prefix, shape: &LaunchShape) -> Option<Prefix> {
        let mut to = self.nodes[from.0 as usize].likely;
        if to == Prefix::EMPTY || self.nodes[to.0 as usize].shape != *shape {
            to = *self.children.get(&(from, *shape))?;
            self.nodes[from.0 as usize].likely = to;
        }
        Some(to)
    }

    /// Whether no recurring chunk is longer.
    pub fn is_end(&self, prefix: Prefix) -> bool {
        self.nodes[prefix.0 as usize].likely == Prefix::EMPTY
    }

    pub fn graphs(&mut self, prefix: Prefix) -> Option<&mut ChunkGraphs> {
        self.nodes[prefix.0 as usize].graphs.as_deref_mut()
    }

    pub fn all_graphs(&mut self) -> impl Iterator<Item = &mut ChunkGraphs> {
        self.nodes.iter_mut().filter_map(|node| node.graphs.as_deref_mut())
    }

    pub fn is_full(&self) -> bool {
        self.nodes.len() >= MOST_NODES
    }

    /// Counts a chunk that the driver has accepted, and gives its prefix once it has recurred.
    pub fn count(&mut self, batch: &Batch, functions: &[Function]) -> Option<Prefix> {
        if self.counts.len() >= MOST_COUNTED {
            self.counts.clear();
        }
        let counts = self.counts.entry(batch.structure()).or_default();
        *counts = REPEATS.min(*counts + 1);
        if *counts < REPEATS {
            return None;
        }
        let mut at = Prefix::EMPTY;
        for &Function { shape, .. } in batch.functions(functions) {
            let next = *self.children.entry((at, shape)).or_insert_with(|| {
                self.nodes.push(TrieNode { shape, ..TrieNode::default() });
                Prefix(self.nodes.len() as u32 - 1)
            });
            self.nodes[at.0 as usize].likely = next;
            at = next;
        }
        self.nodes[at.0 as usize].graphs.get_or_insert_default();
        Some(at)
    }
}
