//! Reads a graph from the driver, the same way whether it was captured or built.

use graphwarden_core::event::GapKind;
use graphwarden_core::graph::{Access, Graph, Node, Role};
use graphwarden_core::hash::{Op, WordMap};

use super::kernel::Kernels;
use crate::boundary::cuda::{GraphHandle, MemsetNode, NodeHandle, Place, Transfer};
use crate::boundary::driver;
use crate::boundary::nodes::{self, NodeParameters};
use crate::memory::index::{self, Span};
use crate::thread::Out;

pub struct Reader<'a> {
    pub kernels: &'a mut Kernels,
    pub out: &'a mut Out,
}

impl Reader<'_> {
    /// What cannot be read is left out, and reported.
    pub fn graph(&mut self, handle: GraphHandle) -> Graph {
        let mut whole = true;
        let graph = driver::relaxed(|| self.level(handle, &mut whole));
        self.report(whole);
        graph
    }

    pub fn node(&mut self, handle: NodeHandle, parameters: NodeParameters) -> Node {
        let mut whole = true;
        let node = self.describe(handle, Some(parameters), &mut whole);
        self.report(whole);
        node
    }

    fn report(&mut self, whole: bool) {
        if !whole {
            self.out.gap(GapKind::UNREADABLE_GRAPH, b"");
        }
    }

    fn level(&mut self, graph: GraphHandle, whole: &mut bool) -> Graph {
        let Some((handles, edges)) = nodes::of(graph).zip(nodes::edges(graph)) else {
            *whole = false;
            return Graph::default();
        };
        let indices: WordMap<_, _> = handles.iter().copied().zip(0..).collect();
        Graph {
            edges: edges
                .filter_map(|(from, to)| Some((*indices.get(&from)?, *indices.get(&to)?)))
                .collect(),
            nodes: handles
                .into_iter()
                .map(|node| self.describe(node, nodes::parameters(node), whole))
                .collect(),
        }
    }

    fn describe(
        &mut self,
        handle: NodeHandle,
        parameters: Option<NodeParameters>,
        whole: &mut bool,
    ) -> Node {
        let (span, mut accesses, mut bodies) = (index::span(), Vec::new(), Vec::new());
        let role = parameters.and_then(|parameters| {
            Some(match parameters {
                NodeParameters::Kernel(launch) => {
                    Role::Kernel(self.kernels.describe(&launch, span, &mut accesses, self.out)?)
                }
                NodeParameters::Copy(transfer) => {
                    describe_copy(transfer.resolved(), span, &mut accesses)
                }
                NodeParameters::Memset(memset) => describe_memset(&memset, span, &mut accesses),
                NodeParameters::Child(child) => {
                    bodies.push(self.level(child, whole));
                    Role::Other
                }
                NodeParameters::Host => Role::HostFunction,
                NodeParameters::WaitEvent(event) => Role::WaitEvent(event.0),
                NodeParameters::RecordEvent(event) => Role::RecordEvent(event.0),
                NodeParameters::Gate => Role::Gate,
                NodeParameters::Other => Role::Other,
            })
        });
        *whole &= role.is_some();
        Node { handle: handle.0, role: role.unwrap_or_default(), accesses, bodies }
    }
}

impl Transfer {
    /// Asks the driver about each end that could be either side.
    pub fn resolved(self) -> Self {
        let resolve = |place| match place {
            Place::Either(address) if driver::is_device_memory(address) => Place::Device(address),
            Place::Either(_) => Place::Host,
            known => known,
        };
        Self { to: resolve(self.to), from: resolve(self.from), ..self }
    }
}

pub fn describe_copy(transfer: Transfer, span: Span, accesses: &mut Vec<Access>) -> Role {
    let [to, from] = [transfer.to, transfer.from].map(|place| match place {
        Place::Device(address) => Some(address),
        Place::Array => Some(0),
        Place::Host | Place::Either(_) => None,
    });
    accesses.extend(to.into_iter().chain(from).filter_map(|address| span.access(address)));
    Role::Copy(to.zip(from).map(|(to, from)| Op::copy(to, from, transfer.bytes)))
}

pub fn describe_memset(memset: &MemsetNode, span: Span, accesses: &mut Vec<Access>) -> Role {
    accesses.extend(span.access(memset.to));
    let bytes =
        memset.width.wrapping_mul(memset.height.max(1)).wrapping_mul(memset.element_bytes.into());
    Role::Memset(Op::memset(memset.to, memset.value, bytes))
}
