//! `output-overwritten`.

use crate::state::python_findings::{Role, SentFinding};
use crate::wording::page::Page;
use crate::wording::text::Text;
use crate::wording::wrong_results::{operations, subject};

pub const PAGE: Page = Page {
    order: 58,
    headline: "A replay overwrote a result that the program kept and had not read.",
    meaning: "An eager step returns a new tensor each time. A graph writes its results to the same \
        memory at every replay, so a reference or a view that was kept shows only the latest.",
    calls: &[
        "for batch in batches:",
        "    graph.replay()",
        "    results.append(y)     # all of them are the last replay's y",
    ],
    detection: "Only under --verify, for PyTorch. It looks for references to a graph's output that the \
        program takes after one replay and still holds, unread, at the next. A loop that ignores its \
        results, as for timing, is healthy.",
    thresholds: &[],
    repair: None,
    fix: FIX,
    advice: &[],
};

const FIX: &str = "Keep a copy, as in results.append(y.clone()), or read the result before the next replay. \
    detach(), a view and a slice all share the graph's memory.";

pub fn text(sent: &SentFinding) -> Text {
    let sites = [
        (Role::Operation, "the captured line writes the result"),
        (Role::Changed, "the program kept the result"),
        (Role::Replay, "a replay overwrote it"),
    ];
    let name = subject(sent, "a result");
    Text {
        summary: format!("a replay overwrote {name}, which the program had kept and not read"),
        operations: operations(sent, &sites),
        cause: "Every replay writes to the same memory, and the program kept a reference to it, not a copy."
            .into(),
        cost: "All the results that were kept have the values of the latest replay, with no error.".into(),
        fix: FIX.into(),
        ..Text::default()
    }
}
