//! `capture-differs`.

use crate::state::python_findings::{CaptureDifference, Role, SentFinding};
use crate::wording::page::Page;
use crate::wording::text::Text;
use crate::wording::wrong_results::{operations, subject, values};

pub const PAGE: Page = Page {
    order: 58,
    headline: "The captured step does other work than the eager one.",
    meaning: "A graph repeats the operations of the one step that was captured. Work that the step \
        skipped that time is never done, and work that it does only now and then is done at every \
        replay. A module's hooks are Python, and a replay does not call them.",
    calls: &[
        "def step():",
        "    if count % 4 == 0:    # the capture decides this for all replays",
        "        optimizer.step()",
    ],
    detection: "Only under --verify, for PyTorch. It compares the operations of the warm-up steps with \
        each other and with the capture, and looks for hooks on the captured modules. What libraries \
        do on purpose in a capture, as for random numbers and workspaces, is healthy.",
    thresholds: &[],
    repair: None,
    fix: "Make the step run the same operations every time. Move occasional work and hooks out of it, \
        capture a graph for each branch, or choose on the GPU with torch.where.",
    advice: &[],
};

pub fn text(difference: CaptureDifference, sent: &SentFinding) -> Text {
    let name = subject(sent, "an operation");
    let (summary, site, cause, cost, fix) = match difference {
        CaptureDifference::Missing => (
            format!("every warm-up step ran {name}, and the capture did not"),
            (Role::Eager, "the warm-up ran it"),
            "The step took another path during the capture, and a graph holds only what ran then.",
            "No replay does this work, with no error.",
            "Make the step take the same path in the capture as in the warm-up. If the work cannot be \
             captured, do it beside graph.replay().",
        ),
        CaptureDifference::Extra => (
            format!("the capture ran {name}, and no warm-up step did"),
            (Role::Operation, "only the capture ran it"),
            "The step took another path during the capture, and a graph repeats all that ran then.",
            "Every replay does this work, even if it was meant to be done once or now and then.",
            "Move one-time and occasional work out of the captured step. If every step needs it, let the \
             warm-up run it too.",
        ),
        CaptureDifference::Branches => (
            format!(
                "the warm-up steps took different branches at {name}, and the graph has only one"
            ),
            (Role::Eager, "only some warm-up steps ran it"),
            "Python chooses the branch at each step, and a replay runs no Python.",
            "Every replay takes the branch of the capture, with no error.",
            "Capture a graph for each branch, and choose between them in Python. Or compute both sides and \
             pick with torch.where(flag, a, b), where flag is a tensor on the GPU.",
        ),
        CaptureDifference::Hook => (
            format!("replays skip {}", subject(sent, "a module's hook")),
            (Role::Changed, "the hook was registered"),
            "A hook is Python. A replay repeats the kernels of the capture, and calls no hook.",
            "What the hook counts, logs or changes in Python does not happen at a replay.",
            "Do the hook's work beside graph.replay(), or keep that module out of the graph. A hook that is \
             registered before the capture, and only writes to tensors on the GPU with copy_(), is replayed.",
        ),
    };
    Text {
        summary: summary + &values(sent, ["{} at capture", "{} eagerly"]),
        operations: operations(
            sent,
            &[site, (Role::Changed, "this line asked whether the stream is capturing")],
        ),
        cause: cause.into(),
        cost: cost.into(),
        fix: fix.into(),
        ..Text::default()
    }
}
