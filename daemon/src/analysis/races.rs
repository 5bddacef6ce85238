//! `alloc-not-ordered` and `free-not-ordered`: merges the shim's verdicts and words them.

use std::collections::BTreeMap;

use graphwarden_core::event::{
    ExecId, MissingEdge, StreamId, ThreadId, Unordered, UseKind, Verdict,
};
use graphwarden_core::finding::{Evidence, Finding, FindingId, Operation, Severity};
use graphwarden_core::hash::KernelId;

use super::names::Names;
use crate::units::count;

/// Past this many findings, errors are no longer told apart by kernel.
const MOST_FINDINGS: usize = 64;

/// Streams, graphs and addresses come and go, so only these make two pairs different findings.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Identity {
    missing: MissingEdge,
    verdict: Verdict,
    repaired: bool,
    inferred: bool,
    kernel: KernelId,
}

#[derive(Default)]
pub struct Races(BTreeMap<Identity, Finding>);

impl Races {
    pub fn observe(&mut self, pair: &Unordered, later_thread: ThreadId, pid: u32, names: &Names) {
        if pair.missing > MissingEdge::USE_TO_FREE || pair.verdict > Verdict::UNSEEN_ORDER {
            return;
        }
        let mut identity = Identity {
            missing: pair.missing,
            verdict: pair.verdict,
            repaired: pair.repaired != 0,
            inferred: pair.inferred != 0,
            kernel: pair.kernel,
        };
        if pair.verdict != Verdict::LIVE
            || (self.0.len() >= MOST_FINDINGS && !self.0.contains_key(&identity))
        {
            identity.kernel = KernelId::NONE;
        }
        self.0.entry(identity).or_insert_with(|| describe(pair, later_thread, pid, names)).count +=
            1;
    }

    pub fn findings(&self) -> impl Iterator<Item = Finding> {
        self.0.values().cloned().map(|mut finding| {
            if finding.repaired {
                finding.action =
                    format!("Inserted {}: {}", count(finding.count, "edge"), finding.action);
            }
            finding
        })
    }
}

fn describe(pair: &Unordered, later_thread: ThreadId, pid: u32, names: &Names) -> Finding {
    let kernel = names.kernel(pair.kernel);
    let user = match pair.use_kind {
        UseKind::COPY => "a copy".into(),
        UseKind::MEMSET => "a memset".into(),
        _ => kernel.as_ref().map_or("a kernel".into(), |name| format!("kernel {name}")),
    };
    let (submission, in_graph) = match pair.exec {
        ExecId::NONE => ("eager use".into(), ""),
        exec => (format!("launch of graph {}", exec.0), " in a graph"),
    };
    let block = format!("{} at {:#x}", count(pair.bytes, "byte"), pair.address);
    let operation =
        |what: String, kernel: Option<String>, (stream, thread): (StreamId, ThreadId)| Operation {
            what,
            kernel,
            stream: Some(names.stream(stream)),
            thread: Some(names.thread(thread)),
        };
    let (earlier, later) =
        ((pair.earlier_stream, pair.earlier_thread), (pair.later_stream, later_thread));
    let (id, first, second, operations, risk) = if pair.missing == MissingEdge::ALLOC_TO_USE {
        let operations = [
            operation(format!("allocation of {block}"), None, earlier),
            operation(submission, kernel, later),
        ];
        let risk = "The block's previous owner may still be writing to it, and either side's data can be lost.";
        (FindingId::AllocNotOrdered, "allocation", "launch", operations, risk)
    } else {
        let operations = [
            operation(submission, kernel, earlier),
            operation(format!("free of {block}"), None, later),
        ];
        let risk = "The pool can hand the block out again while it is in use, and either side's data can be lost.";
        (FindingId::FreeNotOrdered, "launch", "free", operations, risk)
    };
    let live = pair.verdict == Verdict::LIVE;
    let summary = match (id, live) {
        (FindingId::AllocNotOrdered, true) => {
            format!("{user}{in_graph} can run before its memory is allocated")
        }
        (_, true) => format!("memory can be freed while {user}{in_graph} still uses it"),
        _ => format!(
            "no visible order between the {first} and the {second} of memory that {user}{in_graph} uses"
        ),
    };
    let (from, to) = (pair.earlier_stream.0, pair.later_stream.0);
    let state = match pair.verdict {
        Verdict::LIVE => format!("The {first} was still pending."),
        Verdict::FINISHED => {
            format!("The {first} had already finished, which the program may know by other means.")
        }
        _ => "The program may order them through a value wait, a semaphore or a host node.".into(),
    };
    Finding {
        id,
        severity: if live { Severity::Error } else { Severity::Note },
        evidence: if live && pair.inferred == 0 { Evidence::Proven } else { Evidence::Inferred },
        repaired: pair.repaired != 0,
        count: 0,
        summary,
        pid,
        operations: operations.into(),
        cause: format!(
            "No edge from the {first} on stream {from} to the {second} on stream {to}. {state}"
        ),
        cost: if live { risk.into() } else { "None was seen.".into() },
        time_lost_ms: None,
        action: if pair.repaired != 0 {
            format!("the {second} waits for an event recorded directly after the {first}.")
        } else {
            "Reported only.".into()
        },
        fix: format!(
            "Call cudaEventRecord on stream {from} after the {first}, and cudaStreamWaitEvent on stream {to} before \
             the {second}; or put both on one stream."
        ),
    }
}
