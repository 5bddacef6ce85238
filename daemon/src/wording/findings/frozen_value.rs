//! `frozen-value`.

use crate::state::python_findings::{Frozen, Role, SentFinding};
use crate::wording::page::Page;
use crate::wording::text::Text;
use crate::wording::wrong_results::{operations, subject, values};

pub const PAGE: Page = Page {
    order: 57,
    headline: "A value that changes from step to step is fixed in the graph.",
    meaning: "A capture records each kernel with the arguments and sizes that it had then, and a \
        replay runs none of the host's code. So a number, a length, an index, a learning rate or a \
        branch stays as it was at the capture, whatever the program does to it later.",
    calls: &[
        "with torch.cuda.graph(graph):",
        "    y = x * scale         # the graph gets the number",
        "scale = 0.5",
        "graph.replay()            # still the old scale",
    ],
    detection: "Only under --verify. For PyTorch it compares the numbers and sizes that operations \
        get in the warm-up, the capture and later eager steps. At replays it looks again at the \
        variables, optimizer settings and CPU tensors that the captured lines read. For other \
        programs it compares whole scalar arguments, grids and the sizes of copies and memsets, and \
        reports those that move on from step to step while the graph is replayed. A graph for each \
        value is healthy, and so is one that is updated or captured again after the change.",
    thresholds: &[],
    repair: None,
    fix: "Keep the value in device memory and write it before each replay: in PyTorch a tensor on the \
        GPU and fill_(), or lr=torch.tensor(...) with capturable=True for an optimizer. Replace a \
        branch by torch.where. For a size, capture a graph for each shape, or pad to one. In CUDA, \
        cudaGraphExecKernelNodeSetParams also gives a node new arguments.",
    advice: &[],
};

const DEVICE_TENSOR: &str = "Make it a tensor on the GPU before the capture, as in value = torch.zeros((), \
    device=\"cuda\"), pass that, and call value.fill_(...) before each replay. For an index, use index_select \
    or index_copy_ with such a tensor. For a size, capture a graph for each shape, or pad to one.";
const HOLDS_NUMBER: &str = "The graph holds the number that the operation got at the capture, and a replay runs no Python.";
const OLD_VALUE: &str = "Every replay computes with the value of the capture, with no error.";

pub fn text(frozen: Frozen, sent: &SentFinding) -> Text {
    let name = subject(sent, "a value");
    let both = values(sent, ["{} at capture", "{} now"]);
    let mut sites = vec![(Role::Operation, "the captured line took the value")];
    let (summary, cause, cost, fix) = match frozen {
        Frozen::WarmUp => {
            sites.push((Role::Eager, "each warm-up step had another value"));
            let both = values(sent, ["{} at capture", "after {} in the warm-up"]);
            let summary =
                format!("{name} changes at each warm-up step, and is fixed in the graph{both}");
            (summary, HOLDS_NUMBER, OLD_VALUE, DEVICE_TENSOR)
        }
        Frozen::Eager => {
            sites.push((Role::Eager, "eager steps go on changing it"));
            let summary =
                format!("{name} goes on changing in eager steps, and is fixed in the graph{both}");
            (summary, HOLDS_NUMBER, OLD_VALUE, DEVICE_TENSOR)
        }
        Frozen::Variable => (
            format!("{name} has changed, and the graph still has its old value{both}"),
            HOLDS_NUMBER,
            OLD_VALUE,
            DEVICE_TENSOR,
        ),
        Frozen::Branch => {
            sites = vec![(Role::Operation, "the captured line branched on it")];
            (
                format!("{name} has changed, and the graph still takes its old branch{both}"),
                "The graph holds only the operations of the branch that the capture took, and a replay runs no Python.",
                "Every replay takes the branch of the capture, with no error.",
                "Capture a graph for each branch, and choose between them in Python. Or compute both sides and \
                 pick with torch.where(flag, a, b), where flag is a tensor on the GPU that fill_() sets before a replay.",
            )
        }
        Frozen::Optimizer => {
            sites = vec![(Role::Operation, "the optimizer's step was captured")];
            let is_rate =
                name.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == "lr");
            (
                format!("{name} has changed, and the graph still has its old value{both}"),
                "The optimizer's kernels got the setting as a number at the capture, and a replay does not read param_groups.",
                "Every replay trains with the setting of the capture, so a schedule has no effect.",
                if is_rate {
                    "Make the optimizer with lr=torch.tensor(..., device=\"cuda\") and capturable=True, or fused=True \
                     for SGD. Change the rate in place, with group[\"lr\"].fill_(...), as PyTorch's schedulers do."
                } else {
                    "Capture the step again after the setting changes, or keep optimizer.step() out of the graph."
                },
            )
        }
        Frozen::CpuTensor => {
            sites = vec![(Role::Operation, "the captured line read the CPU tensor")];
            (
                format!(
                    "{name} is a CPU tensor that has changed, and the graph still has its old value{both}"
                ),
                "PyTorch reads a CPU tensor on the host and passes its value to the kernel, so the graph holds a copy.",
                OLD_VALUE,
                "Make the tensor with device=\"cuda\" before the capture, and change it in place with fill_() or \
                 copy_() before each replay.",
            )
        }
        Frozen::State => {
            sites = vec![(Role::Operation, "the captured line advanced it")];
            let both = values(sent, ["{} after the capture", "{} now"]);
            (
                format!("the step advances {name}, and replays do not{both}"),
                "The step changes it in Python, which ran once at the capture and does not run at a replay.",
                "The program goes by a value that has stopped moving, with no error.",
                "Advance it outside the captured step, beside graph.replay(). If the step's operations need it, \
                 keep it in a tensor on the GPU and advance that in place, with add_().",
            )
        }
    };
    let operations = operations(sent, &sites);
    Text {
        summary,
        operations,
        cause: cause.into(),
        cost: cost.into(),
        fix: fix.into(),
        ..Text::default()
    }
}
