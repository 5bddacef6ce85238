//! What the threads of running processes are doing.

use graphwarden_daemon::report::threads::{Activity, ThreadsReport};

use super::{BOLD, names, printable};

pub fn text(report: &ThreadsReport) -> String {
    if report.processes.is_empty() {
        return "No CUDA process is running.\n".into();
    }
    let processes = report.processes.iter().map(|process| {
        let too_old = || vec!["Its shim is too old to keep its threads' last calls.".into()];
        let lines = process.activity.as_ref().map_or_else(too_old, lines);
        let head =
            format!("{BOLD}process {} ({}){BOLD:#}\n", process.pid, printable(&process.name));
        lines.iter().fold(head, |text, line| text + "  " + &printable(line) + "\n")
    });
    Vec::from_iter(processes).join("\n")
}

fn lines(activity: &Activity) -> Vec<String> {
    let mut lines = Vec::new();
    for thread in &activity.threads {
        let state = match thread.inside() {
            Some(call) => format!("inside {}", call.call),
            None if thread.ended => "ended".into(),
            None => "outside the driver".into(),
        };
        lines.push(format!("thread {} ({}): {state}", thread.id, thread.name));
        lines.extend(
            thread
                .last_calls
                .iter()
                .rev()
                .map(|call| format!("  {}", names::sentence(&call.to_string()))),
        );
    }
    for operation in activity.loose_ends() {
        let place = [&operation.stream, &operation.thread].into_iter().flatten();
        lines.push(place.fold(names::sentence(&operation.what), |line, part| line + ", " + part));
        lines.extend(operation.frames.iter().map(|frame| format!("  at {}", names::frame(frame))));
    }
    lines.push(activity.failures());
    lines
}
