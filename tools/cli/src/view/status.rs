//! The table of a daemon's processes.

use graphwarden_daemon::report::Status;

pub fn text(status: &Status) -> String {
    if status.processes.is_empty() {
        return "The daemon is running. No CUDA process has connected yet.\n".into();
    }
    let header = [
        "pid", "name", "state", "calls", "eager", "captured", "replayed", "resets", "edges",
        "errors", "warnings",
    ];
    let rows = status.processes.iter().map(|process| {
        let state = if process.running { "running" } else { "ended" };
        [
            process.pid.to_string(),
            process.name.clone(),
            format!("{state}{}", if process.simulated { ", simulated" } else { "" }),
            process.calls.to_string(),
            process.totals.eager_steps.to_string(),
            process.totals.captured_steps.to_string(),
            process.totals.replayed_steps.to_string(),
            process.totals.resets.to_string(),
            process.totals.edges_inserted.to_string(),
            process.errors.to_string(),
            process.warnings.to_string(),
        ]
    });
    super::table(header, rows)
}
