//! `pageable-copy-in-graph`: a copy node reads host memory that the graph may outlive.

use graphwarden_core::event::PageableCopy;
use graphwarden_core::finding::{Finding, FindingId, Operation, Severity};
use graphwarden_core::hash::KernelId;

use super::{Faults, Identity, block};
use crate::analysis::names::Names;

impl Faults {
    pub fn pageable(&mut self, copy: &PageableCopy, names: &Names) {
        let (id, graph) = (FindingId::PageableCopyInGraph, copy.exec.0);
        let is_static = copy.is_static != 0;
        let cost = if is_static {
            "None if that is meant: the source is static, so it lives as long as the graph."
        } else {
            "If the buffer is freed or reused after the capture, replays copy whatever is there then."
        };
        let identity = Identity {
            id,
            case: [is_static.into(), 0, 0, 0],
            kernel: KernelId::NONE,
            stack: copy.built.stack,
        };
        self.merge(identity, copy.copies.into(), || Finding {
            summary: "a copy node rereads ordinary host memory at every replay".into(),
            operations: vec![
                Operation {
                    what: format!("a node of graph {graph} copies from {}", block(copy.bytes, copy.address)),
                    ..Operation::default()
                },
                names.call(format!("graph {graph} was captured or made"), copy.built),
            ],
            cause: "Outside a graph, a copy from pageable memory takes the bytes before it returns. A node keeps only \
                    the address."
                .into(),
            cost: cost.into(),
            fix: "Copy from pinned memory (cudaMallocHost) that lives as long as the graph, or copy outside the graph."
                .into(),
            ..Finding::new(id, if is_static { Severity::Note } else { Severity::Warning })
        });
    }
}
