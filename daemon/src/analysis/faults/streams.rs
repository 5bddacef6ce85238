//! `alloc-not-ordered` and `free-not-ordered` between streams.

use graphwarden_core::event::{
    Action, ExecId, MissingEdge, Reference, StackId, StreamId, ThreadId, Unordered, UseKind,
    Verdict,
};
use graphwarden_core::finding::{Finding, FindingId, Operation, Severity};
use graphwarden_core::hash::KernelId;

use super::{Faults, Identity, MAY_BE_END, block, evidence};
use crate::analysis::names::Names;

pub(super) const ALLOC_RISK: &str =
    "The block's previous owner may still be writing to it, and either side's data can be lost.";
pub(super) const FREE_RISK: &str =
    "The block can be handed out again while it is in use, and either side's data can be lost.";

impl Faults {
    pub fn streams(&mut self, pair: &Unordered, later_thread: ThreadId, names: &Names) {
        let id = match pair.missing {
            MissingEdge::ALLOC_TO_USE => FindingId::AllocNotOrdered,
            MissingEdge::USE_TO_FREE => FindingId::FreeNotOrdered,
            _ => return,
        };
        let identity = |repaired: u32| {
            let case = [0, pair.verdict.0.min(3), repaired.min(1), pair.reference.0.min(2)];
            let (kernel, stack) =
                if is_race(pair) { (pair.kernel, pair.later_stack) } else { Default::default() };
            Identity { id, case, kernel, stack }
        };
        if pair.action == Action::RELEASED {
            self.retract(identity(1), 1);
        }
        self.merge(identity(pair.repaired), 1, || describe(id, pair, later_thread, names));
    }
}

fn is_race(pair: &Unordered) -> bool {
    pair.verdict == Verdict::LIVE && pair.reference != Reference::RANGE_END
}

fn describe(id: FindingId, pair: &Unordered, later_thread: ThreadId, names: &Names) -> Finding {
    let block = block(pair.bytes, pair.address);
    let in_graph = if pair.exec == ExecId::NONE { "" } else { " in a graph" };
    let user = names.subject(pair.use_kind, pair.kernel) + in_graph;
    let (submission, noun) = match (pair.exec, pair.use_kind) {
        (ExecId::NONE, UseKind::FREE) => (format!("free of {block}"), "free"),
        (ExecId::NONE, UseKind::COPY) => ("copy".into(), "copy"),
        (ExecId::NONE, UseKind::MEMSET) => ("memset".into(), "memset"),
        (ExecId::NONE, _) => ("kernel launch".into(), "launch"),
        (exec, _) => (format!("launch of graph {}", exec.0), "launch"),
    };
    let operation = |what, kernel, (stream, thread): (StreamId, ThreadId), stack| Operation {
        what,
        kernel: names.kernel(kernel),
        stream: (stream != StreamId::NONE).then(|| names.stream(stream)),
        thread: Some(names.thread(thread)),
        stack,
        frames: Vec::new(),
    };
    let (earlier, later) =
        ((pair.earlier_stream, pair.earlier_thread), (pair.later_stream, later_thread));
    let (first, second, operations, risk, headline) = if id == FindingId::AllocNotOrdered {
        let allocation = operation(
            format!("allocation of {block}"),
            KernelId::NONE,
            earlier,
            pair.allocation_stack,
        );
        let operations = [allocation, operation(submission, pair.kernel, later, pair.later_stack)];
        (
            "allocation",
            noun,
            operations,
            ALLOC_RISK,
            format!("{user} can run before its memory is allocated"),
        )
    } else {
        let free = operation(format!("free of {block}"), KernelId::NONE, later, pair.later_stack);
        let operations = [operation(submission, pair.kernel, earlier, StackId::NONE), free];
        (
            noun,
            "free",
            operations,
            FREE_RISK,
            format!("memory can be freed while {user} still uses it"),
        )
    };
    let state = match pair.verdict {
        Verdict::LIVE => format!("The {first} was still pending."),
        Verdict::FINISHED => {
            format!("The {first} had already finished, which the program may know by other means.")
        }
        _ => "The program may order them through a word in memory, a semaphore or a host function."
            .into(),
    };
    let (from, to, live) = (pair.earlier_stream.0, pair.later_stream.0, is_race(pair));
    let cost = match pair.reference {
        Reference::RANGE_END => MAY_BE_END,
        _ if live => risk,
        _ => "None was seen.",
    };
    let mut finding = Finding {
        evidence: evidence(live && pair.reference == Reference::DIRECT),
        summary: if live {
            headline
        } else {
            format!(
                "no visible order between the {first} and the {second} of memory that {user} uses"
            )
        },
        operations: operations.into(),
        cause: format!(
            "No edge from the {first} on stream {from} to the {second} on stream {to}. {state}"
        ),
        cost: cost.into(),
        fix: format!(
            "Call cudaEventRecord on stream {from} after the {first}, and cudaStreamWaitEvent on stream {to} before \
             the {second}; or put both on one stream."
        ),
        ..Finding::new(id, if live { Severity::Error } else { Severity::Note })
    };
    if pair.later_stream == StreamId::NONE {
        finding.cause =
            format!("cudaFree does not wait for the users of stream-ordered memory. {state}");
        finding.fix =
            format!("Free it with cudaFreeAsync on stream {from}, or wait for that stream first.");
    }
    finding.repaired = pair.repaired != 0;
    finding.action = match pair.action {
        Action::MOVED_FREE => {
            format!(
                "Moved the free: the block went back to its pool once the {first} had finished."
            )
        }
        Action::RELEASED | Action::LEFT_ALONE => format!(
            "Made stream {to} wait for the {first}, but the wait stalled. Released it, and left this place alone from \
             then on."
        ),
        _ if finding.repaired => format!(
            "Inserted the edge from stream {from} to stream {to}: the {second} waits until the {first} has finished."
        ),
        _ => finding.action,
    };
    finding
}
