//! Chooses the edges that put uses between their allocation and free nodes.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::flags::Flag;
use super::paths::{Link, Paths};
use super::plan::Pair;
use super::{Adjacency, Graph, Level};
use crate::event::{MissingEdge, Outcome, Reference};
use crate::hash::WordMap;

/// A level to which edges are being added.
struct Growing<'a> {
    paths: &'a Paths,
    links: Vec<Link>,
    more_dependents: WordMap<u64, Vec<u32>>,
    more_dependencies: WordMap<u64, Vec<u32>>,
}

impl Growing<'_> {
    /// Marks all that comes after `start`, or before it, with `stamp`.
    fn spread(&self, start: u32, forward: bool, marks: &mut [usize], stamp: usize) {
        let (own, more): (&Adjacency, _) = match forward {
            true => (&self.paths.dependents, &self.more_dependents),
            false => (&self.paths.dependencies, &self.more_dependencies),
        };
        let mut stack = vec![start];
        while let Some(member) = stack.pop() {
            if std::mem::replace(&mut marks[member as usize], stamp) != stamp {
                stack.extend(own.of(member));
                stack.extend(more.get(&member.into()).into_iter().flatten());
            }
        }
    }

    /// Whether a node after `setter`, and not after `waiter`, may set a flag that one before
    /// `waiter`, and not before `setter`, may wait for.
    fn may_signal(&self, setter: u32, waiter: u32, flags: &[(u32, Flag)]) -> bool {
        if flags.len() < 2 {
            return false;
        }
        let only_beside = |start, other, forward| {
            let mut marks = vec![0; self.paths.order.len()];
            self.spread(start, forward, &mut marks, 1);
            self.spread(other, forward, &mut marks, 2);
            flags.iter().filter(move |(member, _)| marks[*member as usize] == 1).map(|it| it.1)
        };
        let (mut set, mut signals_host) = (HashSet::new(), false);
        for flag in only_beside(setter, waiter, true) {
            set.extend(flag.is_set.then_some(flag.address));
            signals_host |= flag.signals_host;
        }
        only_beside(waiter, setter, false)
            .any(|flag| (flag.awaits_host && signals_host) || set.contains(&flag.address))
    }

    fn add(&mut self, (from, to): Link) {
        self.links.push((from, to));
        self.more_dependents.entry(from.into()).or_default().push(to);
        self.more_dependencies.entry(to.into()).or_default().push(from);
    }
}

/// Few edges that order all the pairs. A pair whose edge could do harm is marked with the reason.
pub fn choose(graph: &Graph, level: &Level, paths: &Paths, pairs: &mut [Pair]) -> Vec<Link> {
    let flags_of = |(&node, member): (&u32, u32)| {
        let inside = graph.nodes[graph.extent(node)].iter();
        inside.flat_map(|it| Flag::of(it.role, &it.accesses)).map(move |flag| (member, flag))
    };
    let flags = Vec::from_iter(level.members.iter().zip(0..).flat_map(flags_of));
    // The allocation or free node, and the use.
    let ends = |pair: &Pair| match pair.missing {
        MissingEdge::ALLOC_TO_USE => (true, pair.earlier.member, pair.later.member),
        _ => (false, pair.later.member, pair.earlier.member),
    };
    // Certain uses first, so that a guess cannot stand in their way; allocations before frees;
    // and nearest first, so that one edge serves the uses behind it.
    pairs.sort_by_key(|pair| {
        let (forward, anchor, user) = ends(pair);
        let distance = i64::from(paths.position(user));
        (pair.reference, Reverse(forward), anchor, if forward { distance } else { -distance })
    });
    let mut level = Growing {
        paths,
        links: Vec::new(),
        more_dependents: WordMap::default(),
        more_dependencies: WordMap::default(),
    };
    let (mut served, mut opposed) = (vec![0; paths.order.len()], vec![0; paths.order.len()]);
    let same_anchor = |a: &Pair, b: &Pair| (ends(a).0, ends(a).1) == (ends(b).0, ends(b).1);
    for (group, stamp) in pairs.chunk_by_mut(same_anchor).zip(1..) {
        let (forward, anchor, _) = ends(&group[0]);
        level.spread(anchor, forward, &mut served, stamp);
        level.spread(anchor, !forward, &mut opposed, stamp);
        for pair in group.iter_mut().filter(|pair| pair.reference != Reference::RANGE_END) {
            let user = ends(pair).2;
            if opposed[user as usize] == stamp {
                pair.outcome = Outcome::CYCLE;
            } else if served[user as usize] == stamp {
                continue;
            } else if level.may_signal(pair.earlier.member, pair.later.member, &flags) {
                pair.outcome = Outcome::UNSEEN_ORDER;
            } else if level.may_signal(pair.later.member, pair.earlier.member, &flags) {
                pair.outcome = Outcome::MAY_HANG;
            } else {
                level.add(pair.link());
                level.spread(user, forward, &mut served, stamp);
            }
        }
    }
    level.links
}
