//! The report, whose JSON form is a public interface: fields are added, never changed.

pub mod graphs;
pub mod loops;
pub mod threads;

use serde::{Deserialize, Serialize};

use crate::finding::churn::{Change, Episode};
use crate::finding::{Finding, Severity};
use crate::thresholds::Thresholds;

pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub schema: u32,
    pub simulated: bool,
    pub coverage: Coverage,
    pub totals: Totals,
    /// The gravest first. Equal findings of several processes are one.
    pub findings: Vec<Finding>,
    pub processes: Vec<ProcessReport>,
    #[serde(default)]
    pub thresholds: Thresholds,
    /// Each rule of a suppressions file, with what it took out of `findings`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suppressions: Vec<Suppression>,
    /// Present if the run was compared with an earlier one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Comparison>,
    /// Present if one was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<GateReport>,
}

/// How much a report says of each key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detail {
    Plain,
    /// With timelines and histograms, for the busiest keys of each process.
    Charts,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suppression {
    pub rule: String,
    pub line: usize,
    /// How many occurrences it matched.
    pub hits: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    /// Places in `findings`, of those that the baseline lacks.
    pub new: Vec<usize>,
    /// The baseline's findings that this run lacks.
    pub gone: Vec<Finding>,
    /// The baseline's.
    pub totals: Totals,
    /// Of the variants that both have.
    pub latencies: Vec<LatencyChange>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LatencyChange {
    pub variant: String,
    pub mode: String,
    pub steps: u64,
    pub before_p50_us: f64,
    pub p50_us: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GateReport {
    pub passed: bool,
    /// Each reason why not.
    pub failures: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    pub calls: u64,
    pub dropped: u64,
    /// Whether `gaps` is empty.
    pub complete: bool,
    /// Each reason why the report may be missing something.
    pub gaps: Vec<String>,
    /// What no driver call shows, and so was not checked. It does not count against `complete`.
    #[serde(default)]
    pub blind_spots: Vec<String>,
}

macro_rules! totals {
    ($($field:ident),*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct Totals { $(pub $field: u64,)* pub auto_saved_ms: i64 }

        impl Totals {
            pub fn add(&mut self, other: &Self) {
                $(self.$field = self.$field.saturating_add(other.$field);)*
                self.auto_saved_ms = self.auto_saved_ms.saturating_add(other.auto_saved_ms);
            }
        }
    };
}
totals!(
    eager_steps,
    captured_steps,
    replayed_steps,
    resets,
    edges_inserted,
    kernel_launches,
    graph_launches,
    instantiations,
    updates,
    refused_updates,
    live_graphs,
    peak_live_graphs,
    auto_launches,
    auto_graph_launches,
    auto_patches
);

impl Totals {
    pub fn steps(&self) -> u64 {
        self.eager_steps.saturating_add(self.captured_steps).saturating_add(self.replayed_steps)
    }

    /// `None` without steps.
    pub fn replay_share(&self) -> Option<f64> {
        (self.steps() > 0).then(|| self.replayed_steps as f64 / self.steps() as f64)
    }
}

/// Who a process is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Label {
    /// Its number in one daemon or recording. Unlike a pid, no other process has it.
    pub id: u32,
    /// As the process knows itself, and as the daemon's machine does where it can see that.
    pub pid: u32,
    pub host_pid: Option<u32>,
    pub name: String,
    /// The name, and for Python the script or module.
    pub command: String,
    pub rank: Option<u32>,
    pub local_rank: Option<u32>,
    pub devices: Vec<Device>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    /// Its number among those that the process can see.
    pub ordinal: u32,
    pub pci: Option<String>,
}

impl Label {
    /// `0,1`.
    pub fn ordinals(&self) -> String {
        Vec::from_iter(self.devices.iter().map(|device| device.ordinal.to_string())).join(",")
    }
}

/// `412 (python3 train.py, rank 1, GPU 1)`.
impl std::fmt::Display for Label {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} ({}", self.pid, self.command)?;
        if let Some(rank) = self.rank.or(self.local_rank) {
            write!(f, ", rank {rank}")?;
        }
        if self.devices.iter().any(|device| device.ordinal > 0 || self.rank.is_some()) {
            write!(f, ", GPU {}", self.ordinals())?;
        }
        if let Some(pid) = self.host_pid.filter(|&pid| pid != self.pid) {
            write!(f, ", {pid} on the host")?;
        }
        write!(f, ")")
    }
}

/// What `status` shows of a process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessStatus {
    #[serde(flatten)]
    pub label: Label,
    pub running: bool,
    pub simulated: bool,
    pub driver_version: u32,
    pub repairs: Vec<String>,
    pub calls: u64,
    pub dropped: u64,
    pub errors: u64,
    pub warnings: u64,
    pub totals: Totals,
    /// For how many seconds a `hang` that is still going on has lasted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hung_s: Option<f64>,
}

impl std::ops::Deref for ProcessStatus {
    type Target = Label;

    fn deref(&self) -> &Label {
        &self.label
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub schema: u32,
    pub processes: Vec<ProcessStatus>,
    /// Why the daemon's recording has stopped, if it has.
    #[serde(default)]
    pub recording_error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessReport {
    #[serde(flatten)]
    pub status: ProcessStatus,
    /// What its kernels' names give away.
    #[serde(default)]
    pub framework: Option<String>,
    pub keys: Vec<KeyReport>,
    #[serde(default)]
    pub graphs: Vec<graphs::GraphSite>,
    /// Those that took longest first, and the longest stalls first.
    #[serde(default)]
    pub loops: Vec<loops::LoopReport>,
    #[serde(default)]
    pub stalls: Vec<loops::StallReport>,
    /// Present if it was asked for.
    #[serde(default)]
    pub auto_graph: Option<AutoGraphReport>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AutoGraphReport {
    pub executables_built: u64,
    /// Kernel launches that its thread made one by one.
    #[serde(default)]
    pub worker_launches: u64,
    /// The program's captures that were answered with a graph that it had destroyed.
    #[serde(default)]
    pub reused_captures: u64,
    /// Launches that were held for a graph and then made eagerly after all.
    pub spilled_launches: u64,
    pub deadline_flushes: u64,
    pub probes: u64,
    /// How far the process's `auto_saved_ms` may be off, either way. Zero if that is not known.
    #[serde(default)]
    pub saved_margin_ms: u64,
    pub rests: u64,
    /// How many runs of launches were ended by each driver call, or for another reason.
    #[serde(default)]
    pub runs_ended_by: std::collections::BTreeMap<String, u64>,
    pub off_because: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyReport {
    pub stream: String,
    /// What the program calls it.
    #[serde(default)]
    pub name: Option<String>,
    pub steps: u64,
    #[serde(default)]
    pub replayed_steps: u64,
    pub resets: u64,
    /// The sum of its steps' latencies.
    #[serde(default)]
    pub busy_ms: f64,
    /// The most frequent first.
    pub variants: Vec<VariantReport>,
    /// The cycle that its latest steps follow, if they follow one.
    #[serde(default)]
    pub pattern: Vec<PatternStep>,
    #[serde(default)]
    pub episodes: Vec<Episode>,
    #[serde(default)]
    pub changes: Vec<Change>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub timeline: Vec<TimelineBin>,
}

impl KeyReport {
    pub fn drop_charts(&mut self) {
        self.timeline = Vec::new();
        self.variants.iter_mut().for_each(|variant| variant.histograms = Vec::new());
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Eager,
    Replayed,
    Captured,
}

/// How a step can run: each [`Mode`], and `--auto-graph`. The arrays here are in this order.
pub const MODE_NAMES: [&str; 4] = ["eager", "captured", "replayed", "auto-graph"];

/// One step, or in a long run several in a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimelineBin {
    pub start_s: f64,
    pub end_s: f64,
    /// For each of [`MODE_NAMES`], its steps and the sum of their latencies.
    pub steps: [u64; 4],
    pub busy_us: [f64; 4],
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    /// One of [`MODE_NAMES`].
    pub mode: String,
    /// Those that have steps, the fastest first.
    pub buckets: Vec<Bucket>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bucket {
    pub from_us: f64,
    pub to_us: f64,
    pub steps: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PatternStep {
    pub variant: String,
    pub mode: Mode,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VariantReport {
    /// Hashes, in hexadecimal.
    pub variant: String,
    pub structure: String,
    pub geometry: String,
    /// What the program called its latest step.
    #[serde(default)]
    pub name: Option<String>,
    pub launches: u32,
    pub first_kernel: Option<String>,
    pub eager: ModeReport,
    pub captured: ModeReport,
    pub replayed: ModeReport,
    /// The steps that the program launched eagerly and `--auto-graph` replayed. `eager` has the rest.
    #[serde(default)]
    pub auto_replayed: ModeReport,
    #[serde(default)]
    pub replays_per_capture: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub histograms: Vec<Histogram>,
}

impl VariantReport {
    /// Those of [`MODE_NAMES`] that it ran in.
    pub fn modes(&self) -> impl Iterator<Item = (&'static str, ModeReport)> {
        let modes = [self.eager, self.captured, self.replayed, self.auto_replayed];
        MODE_NAMES.into_iter().zip(modes).filter(|(_, mode)| mode.steps > 0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ModeReport {
    pub steps: u64,
    pub p50_us: Option<f64>,
    pub p99_us: Option<f64>,
}

impl Report {
    /// The findings at least as grave as `severity`.
    pub fn at_least(&self, severity: Severity) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(move |finding| finding.severity <= severity)
    }

    pub fn count(&self, severity: Severity) -> u64 {
        self.findings.iter().filter(|finding| finding.severity == severity).count() as u64
    }

    pub fn processes_of(&self, finding: &Finding) -> impl Iterator<Item = &Label> {
        let with = |&id: &u32| self.processes.iter().find(|process| process.status.id == id);
        finding.processes.iter().filter_map(with).map(|process| &process.status.label)
    }

    pub fn add_gap(&mut self, gap: String) {
        self.coverage.complete = false;
        if !self.coverage.gaps.contains(&gap) {
            self.coverage.gaps.push(gap);
        }
    }
}
