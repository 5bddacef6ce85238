//! What a detector gives: a finding without its sentences.

use super::loss::Loss;
use crate::finding::churn::Episode;
use crate::finding::{Evidence, FindingId, Severity};

/// The data that all findings have. Each detector pairs it with details of a type of its own.
#[derive(Clone, Debug)]
pub struct Found {
    pub id: FindingId,
    pub severity: Severity,
    pub evidence: Evidence,
    pub repaired: bool,
    /// How many occurrences it stands for.
    pub count: u64,
    pub episodes: Vec<Episode>,
    pub loss: Option<Loss>,
    /// How many times as fast the process would have been during the episodes.
    pub speedup: Option<f64>,
    /// The most that this can be, where it is not known.
    pub speedup_at_most: Option<f64>,
    /// It stands for all the call sites that found no room in a table, so it shows no stack.
    pub is_overflow: bool,
    /// For a key's finding: it is left out if the key has one with this id, which covers it.
    pub covered_by: Option<FindingId>,
}

impl Found {
    /// One proven occurrence that was not repaired.
    pub fn new(id: FindingId, severity: Severity) -> Self {
        Self {
            id,
            severity,
            evidence: Evidence::Proven,
            repaired: false,
            count: 1,
            episodes: Vec::new(),
            loss: None,
            speedup: None,
            speedup_at_most: None,
            is_overflow: false,
            covered_by: None,
        }
    }

    pub fn proven_if(self, is_proven: bool) -> Self {
        Self { evidence: if is_proven { Evidence::Proven } else { Evidence::Inferred }, ..self }
    }

    pub fn add_occurrences(&mut self, more: u64) {
        self.count = self.count.saturating_add(more);
    }
}

/// Takes what a detector has found. `wording` implements it for each type of details that it can
/// describe, so a detector without wording does not compile.
pub trait Collect<Details> {
    fn collect(&mut self, found: Vec<(Found, Details)>);
}
