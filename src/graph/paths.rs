//! Which of one level's members come before which.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Adjacency, Graph, Level};

/// From the earlier member to the later.
pub type Link = (u32, u32);

/// How many starting points one pass over the level follows, in words of 64.
const WORDS: usize = 8;

pub struct Paths {
    pub dependencies: Adjacency,
    pub dependents: Adjacency,
    /// The members with each after its dependencies, and otherwise as they were added.
    pub order: Vec<u32>,
    position: Vec<u32>,
    /// The members are split into chains, within which order needs no search.
    chain: Vec<u32>,
}

impl Paths {
    /// For the level with `extra` edges, which must not close a cycle.
    pub fn new(graph: &Graph, level: &Level, extra: &[Link]) -> Self {
        let count = level.members.len();
        let backward = level.dependencies.pairs().chain(extra.iter().map(|&(from, to)| (to, from)));
        let dependencies = Adjacency::new(count, backward);
        let dependents = Adjacency::new(count, dependencies.pairs().map(|(to, from)| (from, to)));

        let entry = |member: u32| {
            Reverse((graph.nodes[level.members[member as usize] as usize].added, member))
        };
        let mut waiting: Vec<_> =
            (0..count as u32).map(|member| dependencies.of(member).len()).collect();
        let mut ready: BinaryHeap<_> =
            (0..count as u32).filter(|&m| waiting[m as usize] == 0).map(entry).collect();
        let (mut order, mut position, mut chain) =
            (Vec::with_capacity(count), vec![0; count], vec![0; count]);
        let mut continued = vec![false; count];
        while let Some(Reverse((_, member))) = ready.pop() {
            position[member as usize] = order.len() as u32;
            order.push(member);
            let open_end =
                dependencies.of(member).iter().find(|&&earlier| !continued[earlier as usize]);
            chain[member as usize] = open_end.map_or(member, |&earlier| {
                continued[earlier as usize] = true;
                chain[earlier as usize]
            });
            for &later in dependents.of(member) {
                waiting[later as usize] -= 1;
                if waiting[later as usize] == 0 {
                    ready.push(entry(later));
                }
            }
        }
        Self { dependencies, dependents, order, position, chain }
    }

    pub fn position(&self, member: u32) -> u32 {
        self.position[member as usize]
    }

    pub fn same_chain(&self, a: u32, b: u32) -> bool {
        self.chain[a as usize] == self.chain[b as usize]
    }

    /// For each pair, whether there is a path from the first to the second.
    ///
    /// The pairs are answered together, a few hundred starting points to a pass, so memory
    /// stays linear in the level where a full table of reachability would be quadratic.
    pub fn connect(&self, pairs: impl Iterator<Item = Link>) -> Vec<bool> {
        let mut open = Vec::new();
        let mut answers: Vec<bool> = (pairs.zip(0usize..))
            .map(|((from, to), index)| {
                let (start, end) = (self.position(from), self.position(to));
                let certain = start <= end && self.same_chain(from, to);
                if start < end && !certain {
                    open.push((start as usize, end as usize, index));
                }
                certain
            })
            .collect();
        open.sort_unstable();
        let by_start: Vec<_> = open.chunk_by(|a, b| a.0 == b.0).collect();
        let mut reached = Vec::new();
        for batch in by_start.chunks(64 * WORDS) {
            let first = batch[0][0].0;
            let last = batch
                .iter()
                .flat_map(|group| group.iter())
                .map(|pair| pair.1)
                .fold(first, usize::max);
            reached.clear();
            reached.resize(last - first + 1, [0u64; WORDS]);
            for (bit, group) in batch.iter().enumerate() {
                reached[group[0].0 - first][bit / 64] |= 1 << (bit % 64);
            }
            for at in first..=last {
                for &earlier in self.dependencies.of(self.order[at]) {
                    if let Some(earlier) = (self.position(earlier) as usize).checked_sub(first) {
                        let inherited = reached[earlier];
                        reached[at - first]
                            .iter_mut()
                            .zip(inherited)
                            .for_each(|(word, more)| *word |= more);
                    }
                }
            }
            for (bit, group) in batch.iter().enumerate() {
                for &(_, end, index) in *group {
                    answers[index] = reached[end - first][bit / 64] >> (bit % 64) & 1 == 1;
                }
            }
        }
        answers
    }
}
