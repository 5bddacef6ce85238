//! What the driver has accepted and allows, so that only operations which it would accept are queued.

use std::hash::BuildHasherDefault;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use graphwarden_core::hash::{Geometry, WordMap};

use super::record::{LaunchCall, LaunchShape};
use crate::cuda::replay::{self, DeviceTransfer, Limits};
use crate::cuda::{ContextHandle, FunctionHandle};
use crate::state::kernel::Kernel;
use crate::state::memory::allocations;

const LARGEST_GRID: [u32; 3] = [i32::MAX as u32, u16::MAX as u32, u16::MAX as u32];
const MOST_VALIDATED: usize = 1 << 15;

/// A function with a context and a shape that the driver has launched it in.
#[derive(Clone, Copy)]
pub struct ValidatedId(pub u32);

type Key = (FunctionHandle, ContextHandle, LaunchShape);

struct Entry {
    key: Key,
    /// The most that it has been launched with.
    shared_bytes: u32,
    /// `None` from when an attribute is set until the next launch.
    limits: Option<Limits>,
    function: Option<FunctionHandle>,
}

/// What the submitter knows of a [`ValidatedId`].
pub struct Function {
    pub shape: LaunchShape,
    pub kernel: Arc<Kernel>,
    /// The `CUfunction` for a handle that may be a `CUkernel`, which a node needs.
    pub resolved: Option<FunctionHandle>,
    /// The cluster size that the function itself asks for.
    pub cluster: Option<[u32; 3]>,
}

/// A memset or copy that lies inside live allocations of device memory.
pub struct TransferCall {
    pub transfer: DeviceTransfer,
    /// The serial numbers of the one that it writes, and of the one that it reads.
    allocations: [Option<u64>; 2],
}

impl TransferCall {
    pub fn new(transfer: DeviceTransfer) -> Option<Self> {
        let (to, from, bytes) = match transfer {
            DeviceTransfer::Copy { to, from, bytes } => (to, Some(from), bytes),
            DeviceTransfer::Memset { to, element_bytes, count, .. } => {
                to.is_multiple_of(element_bytes.into()).then_some(())?;
                (to, None, count.checked_mul(element_bytes.into())?)
            }
        };
        let holder = |address| {
            let it = allocations::latest_at(address)?;
            let fits = (1..=it.end() - address).contains(&bytes);
            (fits && it.is_live() && it.may_be_segment()).then_some(it.serial)
        };
        let read = from.map_or(Some(None), |from| holder(from).map(Some))?;
        Some(Self { transfer, allocations: [Some(holder(to)?), read] })
    }

    fn keys(&self, context: ContextHandle) -> impl Iterator<Item = (u64, ContextHandle, bool)> {
        let ends = self.allocations.into_iter().zip([true, false]);
        ends.filter_map(move |(serial, is_written)| Some((serial?, context, is_written)))
    }
}

pub struct Validated {
    entries: Vec<Entry>,
    ids: WordMap<Key, ValidatedId>,
    /// The allocations that a context has written, or read, by a memset or copy.
    transfers: WordMap<(u64, ContextHandle, bool), ()>,
}

impl Validated {
    pub const fn new() -> Self {
        Self {
            entries: Vec::new(),
            ids: WordMap::with_hasher(BuildHasherDefault::new()),
            transfers: WordMap::with_hasher(BuildHasherDefault::new()),
        }
    }

    pub fn is_full(&self) -> bool {
        self.entries.len().max(self.transfers.len()) >= MOST_VALIDATED
    }

    /// `None` unless the driver would accept the launch.
    #[inline(always)]
    pub fn find(&self, call: &LaunchCall, context: ContextHandle) -> Option<ValidatedId> {
        let key = (call.launch.function, context, call.shape);
        let mut id = ValidatedId(call.kernel.likely_validated.load(Relaxed));
        if self.entries.get(id.0 as usize).is_none_or(|entry| entry.key != key) {
            id = *self.ids.get(&key)?;
            call.kernel.likely_validated.store(id.0, Relaxed);
        }
        self.entries[id.0 as usize].allows(&call.launch.geometry).then_some(id)
    }

    /// The driver has just taken this launch, in the current context. `functions` is by id.
    pub fn accept(
        &mut self,
        call: &LaunchCall,
        context: ContextHandle,
        functions: &mut Vec<Function>,
    ) -> ValidatedId {
        let (handle, shape) = (call.launch.function, call.shape);
        let id = *self.ids.entry((handle, context, shape)).or_insert_with_key(|&key| {
            let function = replay::function_of(handle);
            let limits = function.and_then(replay::limits);
            let (kernel, cluster) = (Arc::clone(call.kernel), limits.map(|it| it.cluster));
            functions.push(Function { shape, kernel, resolved: function, cluster });
            self.entries.push(Entry { key, shared_bytes: 0, limits, function });
            ValidatedId(self.entries.len() as u32 - 1)
        });
        let entry = &mut self.entries[id.0 as usize];
        entry.shared_bytes = entry.shared_bytes.max(call.launch.geometry.shared_bytes);
        entry.limits = entry.limits.or_else(|| entry.function.and_then(replay::limits));
        id
    }

    pub fn has_transfer(&self, call: &TransferCall, context: ContextHandle) -> bool {
        call.keys(context).all(|key| self.transfers.contains_key(&key))
    }

    pub fn accept_transfer(&mut self, call: &TransferCall, context: ContextHandle) {
        self.transfers.extend(call.keys(context).map(|key| (key, ())));
    }

    /// An attribute has been set through one of these handles, or with `None` on any function. Says
    /// whether a validated launch uses such a function.
    pub fn invalidate_limits(&mut self, handles: Option<[FunctionHandle; 2]>) -> bool {
        let is_named = |entry: &&mut Entry| {
            let names = |handle| handle == entry.key.0 || Some(handle) == entry.function;
            handles.is_none_or(|handles| handles.into_iter().any(names))
        };
        self.entries.iter_mut().filter(is_named).map(|entry| entry.limits = None).count() > 0
    }
}

impl Entry {
    #[inline(always)]
    fn allows(&self, geometry: &Geometry) -> bool {
        let Some(limits) = &self.limits else { return false };
        let given = self.key.2.attributes.cluster;
        let (cluster, grid) = (if given[0] == 0 { limits.cluster } else { given }, geometry.grid);
        // Whether a cluster fits the GPU depends on its shared memory too.
        let fits_cluster = || {
            geometry.shared_bytes <= self.shared_bytes
                && (0..3).all(|axis| grid[axis].is_multiple_of(cluster[axis].max(1)))
        };
        geometry.shared_bytes <= limits.shared_bytes
            && (0..3).all(|axis| (1..=LARGEST_GRID[axis]).contains(&grid[axis]))
            && (cluster == [0; 3] || fits_cluster())
    }
}
