//! Lists a graph's nodes with their arguments, which `python/graphwarden/_verify/nodes.py` compares.
//!
//! A node is a line, with tabs between its symbol, its name, its geometry and its arguments. An
//! argument is `name:type:bytes`, the last in hexadecimal. None of it leaves the process.

use graphwarden_core::event::NumberType;
use graphwarden_core::graph::Role;
use graphwarden_core::graph::signature::function_name;
use graphwarden_core::label::is_collective;

use super::reader::Reader;
use crate::cuda::nodes::{self, NodeParameters};
use crate::cuda::{GraphHandle, KernelNodeV1, NodeHandle, arguments, driver};
use crate::state::kernel::{Kernel, Kernels};
use crate::telemetry::EventWriter;

/// In the order in which they were added. Those of child graphs come last.
pub fn of(out: &mut EventWriter, kernels: &mut Kernels, graph: GraphHandle) -> Option<String> {
    let mut nodes = Reader::new(kernels, out).read_back(graph)?.nodes;
    nodes.sort_by_key(|node| (node.level, node.added));
    driver::relaxed(|| {
        nodes.iter().map(|node| Some(line(out, kernels, NodeHandle(node.handle))? + "\n")).collect()
    })
}

fn line(out: &mut EventWriter, kernels: &mut Kernels, node: NodeHandle) -> Option<String> {
    let pointer = |name, address: u64| argument(name, "pointer", &address.to_le_bytes());
    Some(match nodes::parameters(node)? {
        NodeParameters::Kernel(launch) => kernel(kernels.of(&launch, out)?, &launch),
        NodeParameters::Copy(copy) => {
            let ends = pointer("source", copy.from.address) + &pointer("target", copy.to.address);
            format!("\ta copy\t{} bytes{ends}", copy.bytes)
        }
        NodeParameters::Memset(set) => {
            let value = argument("value", "integer", &set.value.to_le_bytes());
            format!("\ta memset\t{} bytes{}{value}", set.bytes(), pointer("target", set.to))
        }
        NodeParameters::Plain(Role::Allocate { address, bytes }) => {
            let bounds = pointer("start", address) + &pointer("end", address + bytes);
            format!("\tan allocation\t{bytes} bytes{bounds}")
        }
        NodeParameters::Plain(Role::Free { .. }) => "\ta free\t".into(),
        NodeParameters::Plain(Role::HostFunction) => "\ta host function\t".into(),
        NodeParameters::Child(_) | NodeParameters::Plain(_) => "\tanother node\t".into(),
    })
}

fn kernel(kernel: &Kernel, launch: &KernelNodeV1) -> String {
    let symbol = String::from_utf8_lossy(kernel.name());
    let (name, geometry) = (function_name(kernel.name()), launch.geometry);
    let mut line = format!(
        "{symbol}\t{}\tgrid {:?}, block {:?}, {} shared bytes",
        name.as_deref().unwrap_or(&symbol),
        geometry.grid,
        geometry.block,
        geometry.shared_bytes
    );
    // NCCL gives each capture a work queue of its own.
    let layout = if is_collective(kernel.name()) { &[] } else { kernel.layout() };
    for (index, bytes) in arguments::of(layout, &launch.parameters, &launch.extra) {
        let kind = match kernel.number_type(index) {
            Some(NumberType::INTEGER) => "integer",
            Some(NumberType::FLOAT) => "float",
            Some(_) => "untyped",
            None if kernel.takes_pointer(index) => "pointer",
            None => "struct",
        };
        line += &argument(&format!("argument {}", index + 1), kind, bytes);
    }
    line
}

fn argument(name: &str, kind: &str, bytes: &[u8]) -> String {
    let digits = String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    format!("\t{name}:{kind}:{digits}")
}
