//! `frozen-value` for a kernel's parameter, a grid, or the size of a copy or memset.

use graphwarden_core::event::{NumberKind, NumberType, UseKind, ValueFrozen};
use graphwarden_core::frozen::Number;

use super::blocks::{Api, at, kernel_name};
use super::phrases::{call, subject};
use super::text::{Describe, Text};
use crate::detectors::found::Found;
use crate::detectors::process::frozen_number::FrozenNumber;
use crate::finding::Operation;
use crate::state::ProcessState;

impl Describe for FrozenNumber {
    fn describe(&self, _: &Found, state: &ProcessState) -> Text {
        let Self { frozen, names } = self;
        let kernel = kernel_name(frozen.kernel, names);
        let owner = match &kernel {
            Some(name) => format!("kernel {name}"),
            None => subject(frozen.use_kind, frozen.kernel, names),
        };
        let name = match frozen.kind {
            NumberKind::PARAMETER => {
                format!("argument {} of {owner}", frozen.index.saturating_add(1))
            }
            NumberKind::GRID => {
                format!("the grid's {} of {owner}", ["x", "y", "z"][frozen.index.min(2) as usize])
            }
            _ => format!("the size in bytes of {owner}"),
        };
        let (captured, eager) = (value(frozen, frozen.captured), eager_values(frozen));
        let summary = match frozen.is_of_warm_up {
            0 => format!(
                "{name} goes on changing in eager steps, and is fixed in the graph: {captured} at capture, then {eager}"
            ),
            _ => format!(
                "{name} changes at each warm-up step, and is fixed in the graph: {captured} at capture, after {eager} in the warm-up"
            ),
        };
        Text {
            summary,
            operations: vec![
                Operation { kernel, ..call(format!("it was captured with {captured}"), frozen.line, names) },
                at(format!("it ran eagerly with {}", value(frozen, frozen.latest[0])), frozen.eager),
                call("the graph was replayed again, with no update".into(), frozen.replay, names),
            ],
            cause: "A capture copies each argument and size, and a replay runs none of the host's code.".into(),
            cost: "Every replay computes with the value of the capture, with no error.".into(),
            fix: fix(frozen, Api::of(state, &[frozen.kernel], names)).into(),
            ..Text::default()
        }
    }
}

fn value(frozen: &ValueFrozen, bits: u64) -> String {
    let (kind, index, declared) = (frozen.kind, frozen.index, frozen.shown_as);
    let number = Number { kind, index, declared, bytes: frozen.bytes as u8, bits };
    match declared {
        NumberType::FLOAT if number.bytes == 4 => format!("{:?}", number.float(bits) as f32),
        NumberType::FLOAT => format!("{:?}", number.float(bits)),
        _ => number.integer(bits).to_string(),
    }
}

/// `1, 2, 3`, or `…, 7, 8, 9, 10`.
fn eager_values(frozen: &ValueFrozen) -> String {
    let latest = frozen.latest.iter().take(frozen.count as usize).rev();
    let earlier = (frozen.count > frozen.latest.len() as u64).then(|| "…".to_owned());
    Vec::from_iter(earlier.into_iter().chain(latest.map(|&it| value(frozen, it)))).join(", ")
}

fn fix(frozen: &ValueFrozen, api: Api) -> &'static str {
    match (api, frozen.kind, frozen.use_kind) {
        (Api::CuPy, NumberKind::PARAMETER, _) => {
            "Make it a CuPy array before the capture, pass that, and call its fill() before each launch. For a \
             length, capture a graph for each shape, or pad to one."
        }
        (Api::CuPy, ..) => {
            "Capture a graph for each shape, or pad the arrays to one shape and mask the rest."
        }
        (_, NumberKind::PARAMETER, _) => {
            "Pass a pointer to the value in device memory, and write it there before each launch. Or give the \
             node the new value with cudaGraphExecKernelNodeSetParams, or capture a graph for each value."
        }
        (_, NumberKind::GRID, _) => {
            "Launch the largest grid, and let the kernel read its length from device memory. Or give the node \
             the new grid with cudaGraphExecKernelNodeSetParams, or capture a graph for each size."
        }
        (_, _, UseKind::MEMSET) => {
            "Set the largest size, give the node the new one with cudaGraphExecMemsetNodeSetParams, or capture a \
             graph for each size."
        }
        _ => {
            "Copy the largest size, give the node the new one with cudaGraphExecMemcpyNodeSetParams, or capture a \
             graph for each size."
        }
    }
}
