//! `update-ignored`.

use graphwarden_core::event::UseKind;

use crate::detectors::found::Found;
use crate::detectors::process::update_ignored::KeptCluster;
use crate::finding::Operation;
use crate::state::ProcessState;
use crate::wording::page::Page;
use crate::wording::phrases::{self, subject};
use crate::wording::text::{Describe, Text};

pub const PAGE: Page = Page {
    order: 55,
    headline: "An update succeeded without taking over a cluster's shape.",
    meaning: "An update gives an executable's kernel nodes their new functions, grids and \
        arguments, but not a new cluster dimension attribute, and it returns no error for that. A \
        library such as cuBLAS picks clusters by the sizes of its operands, so graphs of one \
        topology can differ in them.",
    calls: &[
        "cudaGraphInstantiate(&exec, first);         // its kernel has clusters of 2 blocks",
        "cudaGraphExecUpdate(exec, second, &info);   // now of 4: succeeds",
        "cudaGraphLaunch(exec, s);                   // wrong results",
    ],
    detection: "After each successful update, and each patch of a child graph, it compares the \
        clusters of the new graph's kernel nodes with those that the executable was instantiated \
        with.",
    thresholds: &[],
    repair: None,
    fix: FIX,
    advice: &[],
};

const FIX: &str = "Instantiate a new executable when a cluster's shape differs. Where executables are cached, add each \
    kernel node's cudaLaunchAttributeClusterDimension to the key, for child graphs too.";

fn clusters(shape: [u32; 3]) -> String {
    match shape {
        [1, 1, 1] => "no clusters".into(),
        [x, y, z] => format!("clusters of {x}×{y}×{z}"),
    }
}

impl Describe for KeptCluster {
    fn describe(&self, _: &Found, _: &ProcessState) -> Text {
        let Self { update, call, names } = self;
        let (kernel, kept, given) = (
            subject(UseKind::KERNEL, update.kernel, names),
            clusters(update.kept),
            clusters(update.given),
        );
        let place = if update.in_child_graph != 0 { ", in a child graph" } else { "" };
        let first = format!(
            "graph {} was captured or made, and instantiated with {kept} for a node",
            update.exec.0
        );
        let second =
            format!("a later graph was captured or made, whose {kernel} has {given} there{place}");
        Text {
            summary: format!("{call} succeeded, but {kernel} is left with {kept} instead of {given}"),
            operations: vec![
                phrases::call(first, update.instantiated, names),
                Operation { kernel: names.kernel(update.kernel), ..phrases::call(second, update.built, names) },
                phrases::call(format!("{call} returned no error"), update.call, names),
            ],
            cause: "An update does not take over a kernel node's cluster dimensions, and does not refuse them either."
                .into(),
            cost: "A launch that runs the kernel with its former clusters can give wrong results and no error.".into(),
            fix: FIX.into(),
            ..Text::default()
        }
    }
}
