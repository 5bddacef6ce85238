//! `replay-differs`.

use crate::framework::Framework;
use crate::state::ProcessState;
use crate::state::python_findings::{ReplayDifference, Role, SentFinding};
use crate::wording::blocks::Api;
use crate::wording::page::Page;
use crate::wording::text::Text;
use crate::wording::wrong_results::{operations, subject, values};

pub const PAGE: Page = Page {
    order: 56,
    headline: "graphwarden.verify found the graph and the step to differ.",
    meaning: "The function that was captured would now do something else than its graph does. It \
        passes another value, works on another shape or address, or runs other operations.",
    calls: &[
        "graphwarden.verify(graph, step)",
        "scale = 0.5               # step reads it",
        "graph.replay()            # the graph has the old one",
    ],
    detection: "graphwarden.verify(graph, step) checks the first few replays of a PyTorch or CuPy \
        graph, and then one now and then. It runs the Python of step again, and compares the work \
        that this asks for with the graph's. The first operation that differs is reported.",
    thresholds: &[],
    repair: None,
    fix: "Keep a value that changes in a tensor or an array on the GPU, and refill it and the inputs in \
        place. Capture a graph for each shape and each branch.",
    advice: &[],
};

pub fn text(difference: ReplayDifference, sent: &SentFinding, state: &ProcessState) -> Text {
    let name = subject(sent, "an operation");
    let (summary, cause, [pytorch, cupy]) = match difference {
        ReplayDifference::Value => (
            format!("the step now gives {name} another value than the graph does"),
            "The graph holds the numbers that its operations got at the capture.",
            [
                "Make it a tensor on the GPU before the capture, pass that, and call its fill_() before each \
                 replay. For a learning rate, use lr=torch.tensor(..., device=\"cuda\") with capturable=True.",
                "Make it a CuPy array before the capture, pass that, and call its fill() before each launch.",
            ],
        ),
        ReplayDifference::Shape => (
            format!("the step now gives {name} another shape than the graph does"),
            "The graph holds the sizes that its operations had at the capture.",
            ["Capture a graph for each shape, or pad the data to one shape and mask the rest."; 2],
        ),
        ReplayDifference::Address => (
            format!("the step now gives {name} another address than the graph does"),
            "The graph holds the addresses of the capture, and the step has moved on to other memory.",
            [
                "Keep the tensor that was captured, and write new data into it with copy_(). For a slice that \
                 moves, use index_select or index_copy_ with an index on the GPU.",
                "Keep the array that was captured, and write new data into it with cupy.copyto() or set(). For \
                 a slice that moves, use take() with an index on the GPU.",
            ],
        ),
        ReplayDifference::Sequence => (
            format!("the step now runs other operations than the graph, from {name} on"),
            "The graph holds the operations of the path that the step took at the capture.",
            [
                "Capture a graph for each path, and choose between them in Python. Or compute both sides and \
                 pick with torch.where(flag, a, b), where flag is a tensor on the GPU.",
                "Capture a graph for each path, and choose between them in Python. Or compute both sides and \
                 pick with cupy.where(flag, a, b), where flag is an array on the GPU.",
            ],
        ),
    };
    let is_cupy = Framework::is_cupy_kernel(name) || Api::of(state, &[], &state.names) == Api::CuPy;
    Text {
        summary: summary + &values(sent, ["{} in the graph", "{} now"]),
        operations: operations(sent, &[(Role::Operation, "the graph has this line's operation")]),
        cause: cause.into(),
        cost: "The replay does not compute what the step would, with no error.".into(),
        fix: if is_cupy { cupy } else { pytorch }.into(),
        ..Text::default()
    }
}
