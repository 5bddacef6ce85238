//! Allocation and free nodes. An allocation node's address is fixed when it is created.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use super::{Edge, NodeKind};
use crate::device::Device;
use crate::engine::{OpId, Schedule};
use crate::handle::{Graph, Node};
use crate::memory::{Address, Arena};
use crate::state::Sim;
use crate::status::{Error, Res, require};

struct Range {
    address: Address,
    size: usize,
    device: Device,
    /// The latest stream-ordered free, which keeps the range from going to another graph.
    free: Mutex<Option<OpId>>,
}

/// A share in an address range. The range is reused once no node, launch or allocation has one.
#[derive(Clone)]
pub struct Lease(Arc<Range>);

impl Lease {
    pub fn busy_until(&self, op: OpId) {
        *self.0.free.lock().unwrap_or_else(PoisonError::into_inner) = Some(op);
    }

    fn is_spare(&self, schedule: &Schedule) -> bool {
        Arc::strong_count(&self.0) == 1
            && self.0.free.lock().is_ok_and(|free| schedule.all_finished(free.as_slice()))
    }
}

#[derive(Clone)]
pub struct GraphAllocation {
    pub lease: Lease,
    pub size: usize,
}

impl GraphAllocation {
    pub fn address(&self) -> Address {
        self.lease.0.address
    }

    pub fn device(&self) -> Device {
        self.lease.0.device
    }
}

/// What one graph's memory nodes do, taken in the order of their creation.
#[derive(Clone, Default)]
pub struct Ledger {
    /// Allocated and not freed again.
    pub allocated: BTreeMap<Address, GraphAllocation>,
    /// Allocated elsewhere and freed here.
    pub adopted: BTreeSet<Address>,
    /// Freed by these nodes, and not yet given to a later allocation node.
    reusable: Vec<(Node, Lease)>,
}

impl Ledger {
    pub fn note(&mut self, node: Node, kind: &NodeKind) {
        match kind {
            NodeKind::Allocate(allocation) => {
                let address = allocation.address();
                self.reusable.retain(|(_, lease)| lease.0.address != address);
                self.allocated.insert(address, allocation.clone());
            }
            NodeKind::Free(allocation) => match self.allocated.remove(&allocation.address()) {
                Some(own) => self.reusable.push((node, own.lease)),
                None => drop(self.adopted.insert(allocation.address())),
            },
            _ => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        self.allocated.is_empty() && self.adopted.is_empty() && self.reusable.is_empty()
    }
}

impl Sim {
    /// Chooses the address for a new node with these `edges`: one freed upstream if possible.
    pub fn plan_allocation(
        &mut self,
        graph: Graph,
        edges: &[Edge],
        device: Device,
        size: usize,
    ) -> Res<GraphAllocation> {
        self.check_room(device, size)?;
        let state = self.graphs.get(graph)?;
        if state.embedded {
            return Err(Error::NotSupported);
        }
        let fits = |lease: &Lease| lease.0.size >= size && lease.0.device == device;
        let mut freed =
            state.memory.reusable.iter().rev().filter(|(_, lease)| fits(lease)).peekable();
        if freed.peek().is_some() {
            let upstream = self.ancestors(edges.iter().map(|edge| edge.node).collect());
            if let Some((_, lease)) = freed.find(|(node, _)| upstream.contains(node)) {
                return Ok(GraphAllocation { lease: lease.clone(), size });
            }
        }
        let mut leases = self.memory.leases.values();
        let lease = match leases.find(|lease| fits(lease) && lease.is_spare(&self.engine.schedule))
        {
            Some(lease) => lease.clone(),
            None => {
                let address = self.memory.space.new_block(Arena::Graphs, size)?;
                let lease =
                    Lease(Arc::new(Range { address, size, device, free: Mutex::default() }));
                self.memory.leases.insert(address, lease.clone());
                lease
            }
        };
        Ok(GraphAllocation { lease, size })
    }

    /// A free node takes only what an allocation node made, and each graph frees it once.
    pub fn plan_free(&self, graph: Graph, address: Address) -> Res<NodeKind> {
        let state = self.graphs.get(graph)?;
        if state.embedded {
            return Err(Error::NotSupported);
        }
        let ledger = &state.memory;
        if let Some(own) = ledger.allocated.get(&address) {
            return Ok(NodeKind::Free(own.clone()));
        }
        require(!ledger.adopted.contains(&address))?;
        require(ledger.reusable.iter().all(|(_, lease)| lease.0.address != address))?;
        let lease = self.memory.leases.get(&address).ok_or(Error::InvalidValue)?;
        require(!lease.is_spare(&self.engine.schedule))?;
        Ok(NodeKind::Free(GraphAllocation { lease: lease.clone(), size: lease.0.size }))
    }

    /// Such a graph cannot lose nodes or edges.
    pub(super) fn refuse_if_graph_has_memory(&self, graph: Graph) -> Res {
        self.graphs.get(graph)?.memory.is_empty().then_some(()).ok_or(Error::NotSupported)
    }
}
