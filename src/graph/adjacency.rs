//! For each node, a list of neighbours.

#[derive(Clone, Debug, Default)]
pub struct Adjacency {
    /// Where each node's list ends in `targets`.
    ends: Vec<u32>,
    targets: Vec<u32>,
}

impl Adjacency {
    /// From pairs of a node and its neighbour, which keep their order.
    pub fn new(nodes: usize, pairs: impl Iterator<Item = (u32, u32)> + Clone) -> Self {
        let mut ends = vec![0; nodes];
        pairs.clone().for_each(|(node, _)| ends[node as usize] += 1);
        let mut total = 0;
        for count in &mut ends {
            total += std::mem::replace(count, total);
        }
        let mut targets = vec![0; total as usize];
        for (node, neighbour) in pairs {
            targets[ends[node as usize] as usize] = neighbour;
            ends[node as usize] += 1;
        }
        Self { ends, targets }
    }

    /// Adds the next node.
    pub fn push(&mut self, neighbours: impl Iterator<Item = u32>) {
        self.targets.extend(neighbours);
        self.ends.push(self.targets.len() as u32);
    }

    pub fn nodes(&self) -> u32 {
        self.ends.len() as u32
    }

    pub fn of(&self, node: u32) -> &[u32] {
        let start = node.checked_sub(1).map_or(0, |previous| self.ends[previous as usize]);
        &self.targets[start as usize..self.ends[node as usize] as usize]
    }

    pub fn pairs(&self) -> impl Iterator<Item = (u32, u32)> + Clone {
        (0..self.nodes())
            .flat_map(|node| self.of(node).iter().map(move |&neighbour| (node, neighbour)))
    }

    /// Whether each node depends on the one before it, so that nothing is unordered.
    pub(super) fn is_chain(&self) -> bool {
        (1..self.nodes()).all(|node| self.of(node).contains(&(node - 1)))
    }

    /// Of lists of dependencies: the order in which a walk from the sinks finishes the nodes.
    /// `None` if there is a cycle.
    pub(super) fn pairing_order(&self) -> Option<Vec<u32>> {
        #[derive(Clone, Copy, PartialEq)]
        enum Visit {
            Sink,
            New,
            Open,
            Done,
        }
        let mut visits = vec![Visit::Sink; self.ends.len()];
        self.targets.iter().for_each(|&node| visits[node as usize] = Visit::New);
        let (mut order, mut stack) = (Vec::with_capacity(visits.len()), Vec::new());
        for sink in 0..self.nodes() {
            if visits[sink as usize] == Visit::Sink {
                stack.push((sink, self.of(sink).iter()));
            }
            while let Some((node, rest)) = stack.last_mut() {
                match rest.next().map(|&next| (next, visits[next as usize])) {
                    Some((_, Visit::Open)) => return None,
                    Some((_, Visit::Done)) => {}
                    Some((next, _)) => {
                        visits[next as usize] = Visit::Open;
                        stack.push((next, self.of(next).iter()));
                    }
                    None => {
                        visits[*node as usize] = Visit::Done;
                        order.push(*node);
                        stack.pop();
                    }
                }
            }
        }
        (order.len() == visits.len()).then_some(order)
    }

    /// The same lists, with `order[n]` now called `n`.
    pub(super) fn renumbered(self, order: &[u32]) -> Self {
        if order.is_sorted() {
            return self;
        }
        let mut numbers = vec![0; order.len()];
        order.iter().zip(0..).for_each(|(&old, new)| numbers[old as usize] = new);
        let mut renumbered = Self::default();
        order.iter().for_each(|&old| {
            renumbered.push(self.of(old).iter().map(|&node| numbers[node as usize]))
        });
        renumbered
    }
}
