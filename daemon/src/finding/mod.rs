//! What graphwarden has to say about a program.

pub mod churn;
mod id;

use graphwarden_core::event::StackId;
use serde::{Deserialize, Serialize};

use churn::{Breakdown, Change, Episode};
pub use id::FindingId;

/// Ordered from the gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    Note,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Evidence {
    Proven,
    Inferred,
}

/// Text and JSON spell these the same way.
macro_rules! display_as_serialized {
    ($($type:ty),*) => {$(
        impl std::fmt::Display for $type {
            fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                self.serialize(formatter)
            }
        }
    )*};
}
display_as_serialized!(FindingId, Severity, Evidence);

/// One of the things that a finding is about.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub what: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stream: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thread: Option<String>,
    /// The program's own frames, innermost first, where a stack was taken.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub frames: Vec<String>,
    /// It only shows where some thread or sample was, so suppressions and baselines pass over it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub bystander: bool,
    /// What `frames` is filled from, once the symbols have been read.
    #[serde(skip)]
    pub stack: StackId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub id: FindingId,
    pub severity: Severity,
    pub evidence: Evidence,
    pub repaired: bool,
    /// How many occurrences were merged into this one.
    pub count: u64,
    pub summary: String,
    /// Of the process that the words and figures are about.
    pub pid: u32,
    /// The ids of all the processes that have it, that one first.
    #[serde(default)]
    pub processes: Vec<u32>,
    /// As they were at the first occurrence.
    pub operations: Vec<Operation>,
    /// What is missing.
    pub cause: String,
    /// What it cost, or can cost.
    pub cost: String,
    /// What could be measured against a baseline, and what had to be estimated besides.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_lost_ms: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimated_time_lost_ms: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_went_to: Option<Breakdown>,
    /// How many times as fast the process would have been during the episodes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub speedup: Option<f64>,
    /// The most that this can be, where it takes `--profile` to know it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub speedup_at_most: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub differences: Vec<Change>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub episodes: Vec<Episode>,
    /// What graphwarden did about it.
    pub action: String,
    /// The change to the source that ends it.
    pub fix: String,
    /// What to do in the framework that the process's kernels belong to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
}

impl Finding {
    /// One proven occurrence, with no text.
    pub fn new(id: FindingId, severity: Severity) -> Self {
        Self {
            id,
            severity,
            evidence: Evidence::Proven,
            repaired: false,
            count: 1,
            summary: String::new(),
            pid: 0,
            processes: Vec::new(),
            operations: Vec::new(),
            cause: String::new(),
            cost: String::new(),
            time_lost_ms: None,
            estimated_time_lost_ms: None,
            time_went_to: None,
            speedup: None,
            speedup_at_most: None,
            differences: Vec::new(),
            episodes: Vec::new(),
            action: String::new(),
            fix: String::new(),
            advice: None,
        }
    }
}
