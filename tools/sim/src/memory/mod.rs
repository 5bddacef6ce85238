//! Allocations of every kind, and the calls that make and free them at once.

mod attributes;
mod heap;
mod pool;
#[allow(unsafe_code)]
mod space;
mod transfer;
mod virtual_memory;

use std::collections::BTreeMap;

use heap::{ALIGNMENT, Block, Heap};
pub use space::{Address, Arena, PAGE_BYTES, Space};
pub use transfer::{Mode, Transfer};
pub use virtual_memory::GRANULARITY;

use crate::boundary::Ptr;
use crate::call::Call;
use crate::device::{Device, MEMORY_BYTES};
use crate::engine::OpId;
use crate::graph::Lease;
use crate::handle::{Context, Physical, Pool, Table, null};
use crate::state::{Id, Sim};
use crate::status::{Error, Res, require};

#[derive(Clone)]
pub enum Kind {
    Plain,
    Managed,
    Pinned {
        flags: u32,
    },
    Registered {
        flags: u32,
    },
    Pooled(Pool),
    /// Left allocated by a graph launch.
    Graph(Lease),
    Mapped(Physical),
    /// Another process's, opened with `cuIpcOpenMemHandle`.
    Imported,
}

impl Kind {
    fn place(&self) -> Place {
        match self {
            Kind::Pinned { .. } | Kind::Registered { .. } => Place::Pinned,
            Kind::Managed => Place::Managed,
            _ => Place::Device,
        }
    }

    /// Virtual memory is charged when it is created, not when it is mapped.
    fn uses_device_memory(&self) -> bool {
        matches!(self, Kind::Plain | Kind::Pooled(_) | Kind::Graph(_))
    }
}

/// Where an address lies, which decides how a copy synchronises.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Device,
    Managed,
    Pinned,
    Pageable,
}

#[derive(Clone)]
pub struct Allocation {
    pub kind: Kind,
    pub id: Id,
    pub size: usize,
    device: Device,
    /// Pooled, graph and virtual memory belongs to no context.
    context: Option<Context>,
}

#[derive(Default)]
pub struct Memory {
    pub space: Space,
    pub allocations: BTreeMap<Address, Allocation>,
    /// Every range that was ever set aside for allocation nodes.
    pub leases: BTreeMap<Address, Lease>,
    device_heap: Heap,
    host_heap: Heap,
    pools: Table<Pool, pool::PoolState>,
    virtual_memory: virtual_memory::VirtualMemory,
}

impl Memory {
    pub fn containing(&self, address: Address) -> Option<(Address, &Allocation)> {
        let (base, allocation) = self.allocations.range(..=address).next_back()?;
        (address < base.offset(allocation.size)).then_some((*base, allocation))
    }

    fn overlaps(&self, address: Address, size: usize) -> bool {
        let last = self.allocations.range(..address.offset(size)).next_back();
        last.is_some_and(|(base, allocation)| address < base.offset(allocation.size))
    }

    /// Classifies a range, and refuses one that runs off the end of its allocation.
    /// Freed memory passes as device memory, so that using it gives wrong data.
    pub fn place(&self, address: Address, size: usize) -> Res<Place> {
        match self.containing(address) {
            // Adjacent mappings of virtual memory form one range, and a graph reuses addresses.
            Some((base, allocation))
                if !matches!(allocation.kind, Kind::Mapped(_) | Kind::Graph(_)) =>
            {
                require(address.offset(size) <= base.offset(allocation.size))?;
                Ok(allocation.kind.place())
            }
            _ if self.space.owns(address, size) => Ok(Place::Device),
            _ => require(self.space.is_mapped(address, size)).map(|()| Place::Pageable),
        }
    }
}

impl Sim {
    pub fn allocate(&mut self, size: usize, kind: Kind) -> Res<Address> {
        let context = self.current_owner()?;
        let device = self.contexts.get(context)?.device;
        self.refuse_if_unsafe_for_capture()?;
        self.check_room(device, size)?;
        let memory = &mut self.memory;
        let (heap, arena) = match kind.place() {
            Place::Device => (&mut memory.device_heap, Arena::Plain),
            _ => (&mut memory.host_heap, Arena::Host),
        };
        let schedule = &self.engine.schedule;
        let reused =
            heap.take(size, |block| block.freed_by.is_none_or(|(_, op)| !schedule.is_pending(op)));
        let address = reused.map_or_else(|| memory.space.new_block(arena, size), Ok)?;
        self.track(address, size, kind, device, Some(context))?;
        Ok(address)
    }

    pub fn allocate_pitched(
        &mut self,
        pitch_out: Ptr<usize>,
        width: usize,
        height: usize,
    ) -> Res<Address> {
        let pitch = width.checked_next_multiple_of(ALIGNMENT).ok_or(Error::InvalidValue)?;
        pitch_out.write(pitch)?;
        self.allocate(pitch.saturating_mul(height), Kind::Plain)
    }

    pub fn check_room(&mut self, device: Device, size: usize) -> Res {
        require(size > 0)?;
        let free = MEMORY_BYTES.saturating_sub(self.device(device)?.used_bytes);
        (size <= free).then_some(()).ok_or(Error::OutOfMemory)
    }

    pub fn track(
        &mut self,
        address: Address,
        size: usize,
        kind: Kind,
        device: Device,
        context: Option<Context>,
    ) -> Res {
        if kind.uses_device_memory() {
            self.device(device)?.used_bytes += size;
        }
        let id = self.new_id();
        self.memory.allocations.insert(address, Allocation { kind, id, size, device, context });
        Ok(())
    }

    /// Ends an allocation. With `freed_by`, its block is busy until that operation has run.
    pub fn release(&mut self, address: Address, freed_by: Option<(Id, OpId)>) -> Res {
        let allocation = self.memory.allocations.remove(&address).ok_or(Error::InvalidValue)?;
        let (size, block) = (allocation.size, Block { address, freed_by });
        if allocation.kind.uses_device_memory() {
            self.device(allocation.device)?.used_bytes -= size;
        }
        match allocation.kind {
            Kind::Plain => self.memory.device_heap.give(size, block),
            Kind::Managed | Kind::Pinned { .. } => self.memory.host_heap.give(size, block),
            Kind::Pooled(pool) => self.memory.return_to_pool(pool, size, block)?,
            Kind::Registered { .. } | Kind::Graph(_) | Kind::Mapped(_) => {}
            Kind::Imported => self.memory.space.close_import(address, size)?,
        }
        Ok(())
    }

    fn release_now(&mut self, address: Address) -> Res {
        let allocation = self.allocation(address)?;
        if !matches!(allocation.kind, Kind::Imported) {
            self.memory.space.scramble(address, allocation.size);
        }
        self.release(address, None)
    }

    fn allocation(&self, base: Address) -> Res<Allocation> {
        self.memory.allocations.get(&base).cloned().ok_or(Error::InvalidValue)
    }

    pub fn release_context_memory(&mut self, context: Context) -> Res {
        let owned = self
            .memory
            .allocations
            .iter()
            .filter(|(_, allocation)| allocation.context == Some(context));
        let addresses: Vec<Address> = owned.map(|(address, _)| *address).collect();
        addresses.into_iter().try_for_each(|address| self.release_now(address))
    }

    pub fn host_register(&mut self, address: Address, size: usize, flags: u32) -> Res {
        let context = self.current_owner()?;
        let device = self.contexts.get(context)?.device;
        self.refuse_if_unsafe_for_capture()?;
        let space = &self.memory.space;
        require(size > 0 && !space.owns(address, 1) && space.is_mapped(address, size))?;
        if self.memory.overlaps(address, size) {
            return Err(Error::AlreadyRegistered);
        }
        self.track(address, size, Kind::Registered { flags }, device, Some(context))
    }

    pub fn memory_info(&mut self, free: Ptr<usize>, total: Ptr<usize>) -> Res {
        let device = self.context(null())?.device;
        free.write_if_given(MEMORY_BYTES.saturating_sub(self.device(device)?.used_bytes));
        total.write_if_given(MEMORY_BYTES);
        Ok(())
    }
}

impl Call {
    pub fn free(&mut self, address: Address) -> Res {
        // A real driver crashes here if there is no current context.
        if let Ok(Allocation { kind: Kind::Pooled(_), .. }) = self.allocation(address) {
            self.current_context()?;
        }
        self.free_if(address, |kind| {
            matches!(kind, Kind::Plain | Kind::Managed | Kind::Pooled(_) | Kind::Graph(_))
        })
    }

    pub fn free_host(&mut self, address: Address) -> Res {
        self.free_if(address, |kind| matches!(kind, Kind::Pinned { .. }))
    }

    pub fn host_unregister(&mut self, address: Address) -> Res {
        require(address.0 != 0)?;
        let result = self.free_if(address, |kind| matches!(kind, Kind::Registered { .. }));
        result.map_err(|error| match error {
            Error::InvalidValue => Error::NotRegistered,
            other => other,
        })
    }

    /// Waits for the owning context first. Stream-ordered memory has none, and goes at once.
    pub fn free_if(&mut self, address: Address, accepts: impl Fn(&Kind) -> bool) -> Res {
        if address.0 == 0 {
            return Ok(());
        }
        let allocation = self.allocation(address)?;
        require(accepts(&allocation.kind))?;
        self.refuse_if_unsafe_for_capture()?;
        if let Some(context) = allocation.context {
            self.drain_context(context)?;
        }
        self.release_now(address)
    }
}
