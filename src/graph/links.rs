//! Chooses the edges that put uses between their allocation and free nodes.

use std::cmp::Reverse;

use super::flags::Flag;
use super::paths::{Link, Paths};
use super::plan::Pair;
use super::{Access, Adjacency, Graph, Level, Memory, Node, Role};
use crate::event::{MissingEdge, Outcome, Reference};
use crate::hash::WordMap;

/// A level to which edges are being added.
struct Growing<'a> {
    paths: &'a Paths,
    links: Vec<Link>,
    more_dependents: WordMap<u64, Vec<u32>>,
    more_dependencies: WordMap<u64, Vec<u32>>,
}

/// A flag, and the member of a level that names it.
struct NamedFlag {
    member: u32,
    flag: Flag,
    /// Copies and memsets do not wait.
    can_wait: bool,
}

/// Whether an edge is safe must not rest on where flags are likely, so words of any memory count,
/// unless edges order all that name them.
fn flags_of(graph: &Graph, level: &Level, paths: &Paths) -> Vec<NamedFlag> {
    // For each address that nodes allocate, how often they do, and the largest size.
    let mut lives = WordMap::<u64, (u32, u64)>::default();
    for node in &graph.nodes {
        if let Role::Allocate { address, bytes } = node.role {
            let (count, largest) = lives.entry(address).or_default();
            (*count, *largest) = (*count + 1, bytes.max(*largest));
        }
    }
    let block_of =
        |it: &Access| lives.get(&it.buffer).map(|(_, bytes)| it.buffer..it.buffer + bytes);
    // Two lives of an address are different words, and an end pointer names none.
    let is_one_word = |node: &Node, it: &Access| {
        let is_end =
            || matches!(node.role, Role::Kernel(_)) && it.may_end_range(&node.accesses, block_of);
        it.memory != Memory::Own
            || (lives.get(&it.buffer).is_none_or(|life| life.0 == 1) && !is_end())
    };
    let mut flags = Vec::new();
    for &member in &paths.order {
        for node in &graph.nodes[graph.extent(level.members[member as usize])] {
            let can_wait = !matches!(node.role, Role::Copy(_) | Role::Memset(_));
            let named = Flag::among(node.role, &node.accesses, |it| is_one_word(node, it));
            flags.extend(named.map(|flag| NamedFlag { member, flag, can_wait }));
            // One side may be given a small block of flags, and the other a word in it.
            if let [only @ Access { memory: Memory::Small, .. }] = node.accesses[..] {
                let whole = Flag::of(node.role, &node.accesses)
                    .map(|it| Flag { address: only.buffer, ..it });
                flags.extend(whole.map(|flag| NamedFlag { member, flag, can_wait }));
            }
            // The host can wait for the event, and then let a node go on.
            if let Role::RecordEvent(_) = node.role {
                let flag =
                    Flag { address: 0, is_set: false, signals_host: true, awaits_host: false };
                flags.push(NamedFlag { member, flag, can_wait: false });
            }
        }
    }
    flags.sort_by_key(|it| it.flag.address);
    let neighbours = flags
        .windows(2)
        .filter(|two| two[0].flag.address == two[1].flag.address && two[0].member != two[1].member);
    let is_ordered = paths.connect(neighbours.clone().map(|two| (two[0].member, two[1].member)));
    let unordered = neighbours.zip(is_ordered).filter(|(_, is_ordered)| !is_ordered);
    let shared = Vec::from_iter(unordered.map(|(two, _)| two[0].flag.address));
    flags.retain(|NamedFlag { flag, .. }| {
        flag.signals_host || flag.awaits_host || shared.binary_search(&flag.address).is_ok()
    });
    flags
}

impl<'a> Growing<'a> {
    fn new(paths: &'a Paths) -> Self {
        let (more_dependents, more_dependencies) = Default::default();
        Self { paths, links: Vec::new(), more_dependents, more_dependencies }
    }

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
    fn may_signal(&self, setter: u32, waiter: u32, flags: &[NamedFlag]) -> bool {
        if flags.len() < 2 {
            return false;
        }
        let only_beside = |start, other, forward| {
            let mut marks = vec![0; self.paths.order.len()];
            self.spread(start, forward, &mut marks, 1);
            self.spread(other, forward, &mut marks, 2);
            flags.iter().filter(move |it| marks[it.member as usize] == 1)
        };
        let waiters = Vec::from_iter(only_beside(waiter, setter, false).filter(|it| it.can_wait));
        let awaiting_host = Vec::from_iter(waiters.iter().filter(|it| it.flag.awaits_host));
        let (mut before, mut stamp) = (vec![0; self.paths.order.len()], 0);
        only_beside(setter, waiter, true).any(|&NamedFlag { member, flag, .. }| {
            let first = waiters.partition_point(|it| it.flag.address < flag.address);
            let same = waiters[first..]
                .iter()
                .take_while(|it| flag.is_set && it.flag.address == flag.address);
            let through_host = awaiting_host.iter().copied().take_while(|_| flag.signals_host);
            let mut candidates = same.chain(through_host).peekable();
            // A node does not wait for one that depends on it.
            candidates.peek().is_some() && {
                stamp += 1;
                self.spread(member, false, &mut before, stamp);
                candidates.any(|it| before[it.member as usize] != stamp)
            }
        })
    }

    fn add(&mut self, (from, to): Link) {
        self.links.push((from, to));
        self.more_dependents.entry(from.into()).or_default().push(to);
        self.more_dependencies.entry(to.into()).or_default().push(from);
    }
}

/// Takes the certainty from the hazards whose nodes may be ordered through flags.
pub fn doubt_hazards(graph: &Graph, level: &Level, paths: &Paths, hazards: &mut [Pair]) {
    let mut certain = hazards.iter_mut().filter(|it| it.reference == Reference::DIRECT).peekable();
    if certain.peek().is_some() {
        let (flags, level) = (flags_of(graph, level, paths), Growing::new(paths));
        for pair in certain {
            let (one, other) = pair.link();
            if level.may_signal(one, other, &flags) || level.may_signal(other, one, &flags) {
                pair.reference = Reference::INFERRED;
            }
        }
    }
}

/// Few edges that order all the pairs. A pair whose edge could do harm is marked with the reason.
pub fn choose(graph: &Graph, level: &Level, paths: &Paths, pairs: &mut [Pair]) -> Vec<Link> {
    let flags = flags_of(graph, level, paths);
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
    let (as_made, mut level) = (Growing::new(paths), Growing::new(paths));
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
            } else if as_made.may_signal(pair.earlier.member, pair.later.member, &flags) {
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
