//! `instantiate-churn`.

use crate::detectors::found::Found;
use crate::detectors::process::instantiate_churn::{Kind, Rebuilds};
use crate::finding::Operation;
use crate::framework::Framework::{CuPy, Ggml, Inductor, Mlx, PyTorch, Xla};
use crate::state::ProcessState;
use crate::state::executables::Round;
use crate::units::{count, duration};
use crate::wording::changes;
use crate::wording::page::Page;
use crate::wording::phrases::call;
use crate::wording::shared_advice;
use crate::wording::text::{Describe, Text};

pub const PAGE: Page = Page {
    order: 100,
    headline: "The same structure is instantiated again and again.",
    meaning: "Instantiating costs far more than a replay or an update. A graph that is rebuilt for \
        each launch can be slower than no graph.",
    calls: &[
        "for (;;) {",
        "    cudaStreamBeginCapture(s, mode); step(s); cudaStreamEndCapture(s, &graph);",
        "    cudaGraphInstantiate(&exec, graph, 0);    // the same kernels as last time",
        "    cudaGraphLaunch(exec, s);",
        "    cudaGraphExecDestroy(exec);",
        "}",
    ],
    detection: "It counts rounds of instantiating a structure (kernels and edges) that it has \
        already seen, and reports `repeats` of them within `window` replays. That is a \
        warning when building takes at least `loss` of those steps' time and `least-loss` in all, \
        and otherwise a note. A start-up phase (`startup`) that gives way to replay is no warning, \
        and nor are tests that each capture a graph of their own. The report says whether kernels, \
        geometry or arguments differed between the graphs.",
    thresholds: &["repeats", "window", "loss", "least-loss", "startup"],
    repair: None,
    fix: "If nothing differed, keep the executable and launch it again. If arguments or grids \
        differed, apply them with cudaGraphExecUpdate, or read what changes from a buffer at a \
        fixed address. For a few recurring shapes, keep an executable for each, in a cache that is \
        large enough for all.",
    advice: &[
        (
            &[Ggml],
            "ggml instantiates again when the driver refuses an update, and when it needs a graph \
             that it evicted as unused. Compare with GGML_CUDA_DISABLE_GRAPHS=1 to see whether \
             graphs still pay.",
        ),
        (
            &[Mlx],
            "MLX updates a cached executable of the same topology, and its cache drops the least \
             recently used. If more topologies recur than it holds, raise \
             MLX_CUDA_GRAPH_CACHE_SIZE. Compare with MLX_USE_CUDA_GRAPHS=0 to see whether graphs \
             still pay.",
        ),
        (
            &[PyTorch],
            "Every torch.cuda.graph() block waits for the device, empties the allocator's cache and \
             instantiates anew. Capture once for each shape, then copy_() new data into the \
             captured inputs and call replay().",
        ),
        (&[Inductor], shared_advice::INDUCTOR_RECORDS_AGAIN),
        (&[Xla], shared_advice::XLA_DROPS_GRAPHS),
        (&[CuPy], shared_advice::CUPY_INSTANTIATES_AGAIN),
    ],
};

impl Describe for Rebuilds {
    fn describe(&self, found: &Found, state: &ProcessState) -> Text {
        let Round { repeats, evicted, took, work, origin, .. } = self.sum;
        let (needed, held) =
            (state.work.executables.distinct, state.work.shared.totals.peak_live_graphs);
        let is_cache_small = self.kind != Kind::OfTests && 2 * evicted > repeats && needed > held;
        let of_cache = [
            format!(
                "The program uses {} in turn and keeps at most {held}, so it destroys graphs that it needs again.",
                count(needed, "different graph")
            ),
            format!("Make the graph cache larger: it holds {held}, and needs room for {needed}."),
        ];
        let (cause, fix) = match self.kind {
            _ if is_cache_small => (&*of_cache[0], &*of_cache[1]),
            Kind::Discarded => (
                "Each executable is destroyed after a few launches at most, and one of the same structure is made in its place.",
                "Instantiate once. Keep what changes in device memory, or patch the executable with cudaGraphExecUpdate or cudaGraphExecKernelNodeSetParams.",
            ),
            Kind::Kept => (
                "New executables of one structure are made all the time, and hardly replayed. That is healthy only as a start-up, which gives way to replay.",
                "Pad the inputs to a few sizes and keep them at fixed addresses, so that a few graphs serve them all; or update one executable.",
            ),
            Kind::OfTests => (
                "Each graph has buffers, a warm-up or an eager reference of its own, as in a test suite.",
                "None, if these are tests. Otherwise keep the buffers and the executable from one use to the next.",
            ),
        };
        let what = format!("each took {} to build", duration(took as f64 / repeats as f64));
        let (made, kernel) = (call(what, origin, &state.names), state.names.kernel(work.lead));
        Text {
            summary: format!(
                "a graph of {} was instantiated again {}{}",
                count(work.kernels.into(), "launch"),
                count(repeats, "time"),
                if self.is_over { ", before replay took over" } else { "" },
            ),
            operations: vec![Operation { kernel, ..made }],
            cause: cause.into(),
            cost: format!(
                "An estimated {} lost, all to graph management: the host's time in capturing and instantiating.",
                duration(found.loss.unwrap_or_default().total())
            ),
            fix: fix.into(),
            differences: if is_cache_small { Vec::new() } else { changes::between_graphs(state) },
            ..Text::default()
        }
    }
}
