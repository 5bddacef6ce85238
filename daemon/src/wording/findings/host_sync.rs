//! `host-sync`.

use crate::detectors::found::Found;
use crate::detectors::loops::InnerWait;
use crate::framework::Framework::{CuPy, Inductor, PyTorch, Xla};
use crate::state::ProcessState;
use crate::wording::loops;
use crate::wording::page::Page;
use crate::wording::text::{Describe, Text};

pub const PAGE: Page = Page {
    order: 106,
    headline: "The host waits for the GPU in the middle of each iteration.",
    meaning: "After a wait the GPU has nothing to do until the host launches more. A graph cannot \
        hold a wait, so each one also cuts a step into separate graphs.",
    calls: &[
        "for (layer = 0; layer < layers; layer++) {",
        "    cudaGraphLaunch(exec[layer], s);",
        "    cudaMemcpy(&peak, device_peak, 4, cudaMemcpyDeviceToHost);    // waits; the GPU idles",
        "}",
    ],
    detection: "It finds a loop's iterations, and for each line the time waited and the GPU's idle \
        time afterwards. One wait in each iteration is taken to be needed. Another is a note if, in \
        `starved` iterations or more, it costs `loss` of their time.",
    thresholds: &["starved", "loss"],
    repair: None,
    fix: "Keep the value on the GPU and decide there, or read it once after the step.",
    advice: &[
        (
            &[PyTorch],
            ".item(), .cpu(), .tolist(), nonzero(), printing a tensor and an `if` on one all wait. \
             Use torch.where in place of the `if`, and read the values for a log every so many steps.",
        ),
        (
            &[Inductor],
            ".item() and an `if` on a tensor make torch.compile break the graph. Use torch.where or \
             torch.cond, and compile with fullgraph=True to have the next break raise an error.",
        ),
        (
            &[CuPy],
            ".get(), float() and an `if` on an array all wait. Use cupy.where in place of the `if`.",
        ),
        (&[Xla], "Keep the branch inside jax.jit with jax.lax.cond or jax.numpy.where."),
    ],
};

impl Describe for InnerWait {
    fn describe(&self, found: &Found, _: &ProcessState) -> Text {
        let Self { report, site } = self;
        let graphs = match report.graph_launches.round() as u64 {
            0 | 1 => String::new(),
            graphs => format!(
                " An iteration is {graphs} graphs, which cannot be one while a wait lies between them."
            ),
        };
        Text {
            summary: format!(
                "{} waits for the GPU {} inside each iteration",
                loops::label(report),
                loops::how_often(site)
            ),
            operations: vec![loops::wait(site), loops::iterations(report)],
            cause: format!("The GPU is idle from the end of each wait until the host launches more.{graphs}"),
            cost: loops::cost(found, report, "without that wait"),
            fix: "Take the wait at #1 out of the step: keep the value on the GPU, or read it once after the step.".into(),
            ..Text::default()
        }
    }
}
