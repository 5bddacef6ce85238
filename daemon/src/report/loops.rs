//! A process's loops, and the stalls before them.

use serde::{Deserialize, Serialize};

/// Iterations that launch about as much. The figures are those of a mean iteration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LoopReport {
    /// What the program calls its steps, or the ranges that they are in.
    pub name: Option<String>,
    /// The line that its launches are under, and that line's callers.
    pub frames: Vec<String>,
    pub iterations: u64,
    pub eager_launches: f64,
    pub graph_launches: f64,
    pub graphed_operations: f64,
    pub iteration_us: f64,
    /// What the process spends between two iterations, such as on validation or on its other loops.
    #[serde(default)]
    pub other_work_us: f64,
    /// Under `--profile`: the GPU's time for it as one graph, and how many times as fast that would be.
    pub gpu_us: Option<f64>,
    pub speedup: Option<f64>,
    /// A bound, where the GPU's time was not measured.
    pub speedup_at_most: Option<f64>,
    /// The least and the most that an iteration's last copy to or from the host moved.
    pub copied_bytes: Option<[u32; 2]>,
    pub waits: Vec<WaitSite>,
    pub launched_from: Vec<LaunchSite>,
    /// Each before those inside it.
    #[serde(default)]
    pub ranges: Vec<RangeShare>,
}

impl LoopReport {
    /// Whether there is enough of it to mention.
    pub fn has_other_work(&self) -> bool {
        self.other_work_us >= 0.01 * self.iteration_us
    }
}

/// A range of NVTX or of `record_function`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RangeShare {
    pub name: String,
    /// How many ranges it is inside.
    pub depth: usize,
    /// Of the loop's operations, by samples.
    pub share: f64,
}

/// A line at which the host waits for the GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WaitSite {
    pub frames: Vec<String>,
    /// The line of an installed package that waits, if it is not the program's own.
    pub inside: Option<String>,
    /// `stream`, `event`, `device`, `copy`, `polling` or `unknown`.
    pub call: String,
    pub waits: f64,
    pub waited_us: f64,
    /// From the waits' ends until the GPU got more work.
    pub idle_us: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LaunchSite {
    pub frames: Vec<String>,
    /// Of the loop's eager launches, by samples.
    pub share: f64,
}

/// A time without launches that ended in a kernel's first launch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StallReport {
    pub frames: Vec<String>,
    pub kernel: Option<String>,
    pub start_s: f64,
    pub took_ms: f64,
    /// The part inside the launch call, where the driver loads or compiles the kernel.
    pub in_launch_ms: f64,
}
