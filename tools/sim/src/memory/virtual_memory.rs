//! Address ranges and physical memory that the program puts together itself.

use std::collections::BTreeMap;

use super::{Address, Kind};
use crate::boundary::layout::PoolProps;
use crate::device::Device;
use crate::handle::{Physical, Table};
use crate::state::Sim;
use crate::status::{Error, Res, require};

pub const GRANULARITY: usize = 2 << 20;

struct PhysicalState {
    device: Device,
    offset: u64,
    size: usize,
    mappings: usize,
    released: bool,
}

#[derive(Default)]
pub struct VirtualMemory {
    reserved: BTreeMap<Address, usize>,
    returned: Vec<(Address, usize)>,
    physical: Table<Physical, PhysicalState>,
}

fn require_granular(size: usize) -> Res {
    require(size > 0 && size.is_multiple_of(GRANULARITY))
}

impl Sim {
    pub fn address_reserve(&mut self, size: usize, align: usize) -> Res<Address> {
        require_granular(size)?;
        require(align == 0 || align.is_power_of_two())?;
        let align = align.max(GRANULARITY);
        let state = &mut self.memory.virtual_memory;
        let fits = |&(address, found): &(Address, usize)| {
            found == size && address.0.is_multiple_of(align as u64)
        };
        let address = match state.returned.iter().rposition(fits) {
            Some(index) => state.returned.remove(index).0,
            None => self.memory.space.carve(size, align)?,
        };
        state.reserved.insert(address, size);
        Ok(address)
    }

    pub fn address_free(&mut self, address: Address, size: usize) -> Res {
        require(!self.memory.overlaps(address, size))?;
        let state = &mut self.memory.virtual_memory;
        require(state.reserved.get(&address) == Some(&size))?;
        state.returned.extend(state.reserved.remove_entry(&address));
        Ok(())
    }

    pub fn physical_create(&mut self, size: usize, props: PoolProps) -> Res<Physical> {
        require_granular(size)?;
        let device = props.device()?;
        self.check_room(device, size)?;
        let offset = self.memory.space.create_physical(size)?;
        self.device(device)?.used_bytes += size;
        let state = PhysicalState { device, offset, size, mappings: 0, released: false };
        Ok(self.memory.virtual_memory.physical.insert(state))
    }

    pub fn physical_release(&mut self, physical: Physical) -> Res {
        let state = self.memory.virtual_memory.physical.get_mut(physical)?;
        require(!std::mem::replace(&mut state.released, true))?;
        self.discard_if_unused(physical)
    }

    fn discard_if_unused(&mut self, physical: Physical) -> Res {
        let table = &mut self.memory.virtual_memory.physical;
        if table.get(physical).is_ok_and(|state| state.released && state.mappings == 0) {
            let state = table.remove(physical)?;
            self.memory.space.discard_physical(state.offset, state.size);
            self.device(state.device)?.used_bytes -= state.size;
        }
        Ok(())
    }

    pub fn map(&mut self, address: Address, size: usize, offset: usize, physical: Physical) -> Res {
        require_granular(size)?;
        require(offset == 0 && address.0.is_multiple_of(GRANULARITY as u64))?;
        require(!self.memory.overlaps(address, size))?;
        let virtual_memory = &mut self.memory.virtual_memory;
        let reservation = virtual_memory.reserved.range(..=address).next_back();
        require(
            reservation.is_some_and(|(base, length)| address.offset(size) <= base.offset(*length)),
        )?;
        let state = virtual_memory.physical.get_mut(physical)?;
        require(!state.released && size <= state.size)?;
        self.memory.space.remap(address, size, Some(state.offset))?;
        state.mappings += 1;
        let device = state.device;
        self.track(address, size, Kind::Mapped(physical), device, None)
    }

    pub fn unmap(&mut self, address: Address, size: usize) -> Res {
        for (address, size, physical) in self.mappings(address, size)? {
            self.memory.space.remap(address, size, None)?;
            self.release(address, None)?;
            self.memory.virtual_memory.physical.get_mut(physical)?.mappings -= 1;
            self.discard_if_unused(physical)?;
        }
        Ok(())
    }

    /// The mappings that make up a range exactly.
    pub fn mappings(
        &self,
        mut address: Address,
        size: usize,
    ) -> Res<Vec<(Address, usize, Physical)>> {
        require_granular(size)?;
        let (end, mut mappings) = (address.offset(size), Vec::new());
        while address < end {
            let allocation = self.allocation(address)?;
            let Kind::Mapped(physical) = allocation.kind else {
                return Err(Error::InvalidValue);
            };
            mappings.push((address, allocation.size, physical));
            address = address.offset(allocation.size);
        }
        require(address == end).map(|()| mappings)
    }
}
