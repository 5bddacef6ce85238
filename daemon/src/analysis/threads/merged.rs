//! Merges the repeats of a fault, and keeps apart those at different places in the program.

use std::collections::BTreeMap;

use graphwarden_core::event::StackId;
use graphwarden_core::finding::Finding;

use crate::analysis::names::Names;

/// Past this many findings, a kind's further places share one that has no frames. Past twice as
/// many, further kinds are left out.
pub const MOST_PLACES: usize = 512;

#[derive(Clone)]
pub struct Merged<K> {
    /// `None` stands for the places that found no room.
    kinds: BTreeMap<K, Vec<(Option<StackId>, Finding)>>,
    places: usize,
}

impl<K> Default for Merged<K> {
    fn default() -> Self {
        Self { kinds: BTreeMap::new(), places: 0 }
    }
}

/// A finding for all the places that found no room, which must not pass for the first of them.
pub fn at_further_places(mut finding: Finding) -> Finding {
    finding.operations.iter_mut().for_each(|operation| operation.stack = StackId::NONE);
    finding.summary += ", at more places than are told apart";
    finding
}

impl<K: Ord> Merged<K> {
    pub fn add(&mut self, kind: K, stack: StackId, describe: impl FnOnce() -> Finding) {
        if self.places >= 2 * MOST_PLACES && !self.kinds.contains_key(&kind) {
            return;
        }
        let places = self.kinds.entry(kind).or_default();
        let is_known = places.iter().any(|(known, _)| *known == Some(stack));
        let place = Some(stack).filter(|_| is_known || self.places < MOST_PLACES);
        if let Some((_, known)) = places.iter_mut().find(|(known, _)| *known == place) {
            return known.count = known.count.saturating_add(1);
        }
        places.push((
            place,
            if place.is_some() { describe() } else { at_further_places(describe()) },
        ));
        self.places += 1;
    }

    /// Stacks that differ only in frames that are not shown count as one place, and one that the
    /// shim did not walk tells nothing apart.
    pub fn findings(&self, names: &Names) -> Vec<Finding> {
        let mut all = Vec::new();
        for places in self.kinds.values() {
            let mut named =
                Vec::from_iter(places.iter().filter_map(|(at, f)| Some((names.frames((*at)?), f))));
            named.sort_by_key(|(frames, _)| frames.is_empty());
            let mut shown: Vec<(Vec<String>, Finding)> = Vec::new();
            for (frames, finding) in named {
                match shown.iter_mut().find(|known| frames.is_empty() || known.0 == frames) {
                    Some((_, known)) => known.count = known.count.saturating_add(finding.count),
                    None => shown.push((frames, finding.clone())),
                }
            }
            all.extend(shown.into_iter().map(|(_, finding)| finding));
            all.extend(places.iter().filter(|(at, _)| at.is_none()).map(|(_, rest)| rest.clone()));
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use graphwarden_core::finding::{FindingId, Severity};

    use super::*;

    #[test]
    fn a_new_place_is_never_counted_for_a_known_one() {
        let (mut merged, mut names) = (Merged::default(), Names::default());
        for stack in (1..=MOST_PLACES as u32 + 3).map(StackId) {
            names.add_stack(stack, &format!("f{} (a.c:1)\n", stack.0));
            merged.add((), stack, || Finding::new(FindingId::CaptureBroken, Severity::Error));
        }
        let mut findings = merged.findings(&names);
        let rest = findings.pop().unwrap();
        assert!(rest.count == 3 && rest.summary.contains("more places"), "{rest:?}");
        assert!(findings.len() == MOST_PLACES && findings.iter().all(|one| one.count == 1));
    }
}
