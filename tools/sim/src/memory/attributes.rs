//! What the driver tells about an address.

use super::{Address, Allocation, Kind, Memory, Place};
use crate::boundary::Ptr;
use crate::handle::Handle;
use crate::status::{Error, Res, require};

const DEVICE_ORDINAL: u32 = 9;

impl Memory {
    pub fn pointer_attribute(&self, out: Ptr<u8>, attribute: u32, address: Address) -> Res {
        let (base, allocation) = self.containing(address).ok_or(Error::InvalidValue)?;
        write(out, attribute, value(attribute, address, base, allocation)?)
    }

    /// Unlike the single query, this one succeeds with defaults for what it does not know.
    pub fn pointer_attributes(
        &self,
        count: u32,
        attributes: Ptr<u32>,
        outs: Ptr<Ptr<u8>>,
        address: Address,
    ) -> Res {
        const INVALID_DEVICE: i64 = -2;
        for (index, attribute) in attributes.read_all(count as usize)?.into_iter().enumerate() {
            let default = if attribute == DEVICE_ORDINAL { INVALID_DEVICE as u64 } else { 0 };
            let found = self
                .containing(address)
                .and_then(|(base, allocation)| value(attribute, address, base, allocation).ok());
            write(outs.at(index).read()?, attribute, found.unwrap_or(default))?;
        }
        Ok(())
    }

    pub fn address_range(
        &self,
        base_out: Ptr<Address>,
        size_out: Ptr<usize>,
        address: Address,
    ) -> Res {
        let (base, allocation) = self.containing(address).ok_or(Error::NotFound)?;
        base_out.write_if_given(base);
        size_out.write_if_given(allocation.size);
        Ok(())
    }

    pub fn host_flags(&self, address: Address) -> Res<u32> {
        match self.containing(address).map(|(_, allocation)| &allocation.kind) {
            Some(Kind::Pinned { flags } | Kind::Registered { flags }) => Ok(*flags),
            _ => Err(Error::InvalidValue),
        }
    }

    pub fn check_managed(&self, address: Address, size: usize) -> Res {
        require(self.place(address, size)? == Place::Managed)
    }
}

fn value(attribute: u32, address: Address, base: Address, allocation: &Allocation) -> Res<u64> {
    let place = allocation.kind.place();
    Ok(match (attribute, &allocation.kind) {
        (1, _) => allocation.context.map_or(0, |context| context.bits() as u64),
        (2, _) if place == Place::Pinned => 1, // memory type: host
        (2, _) => 2,                           // memory type: device
        (3, _) => address.0,                   // device pointer
        (4, _) if place == Place::Device => return Err(Error::InvalidValue),
        (4, _) => address.0, // host pointer
        (7, _) => allocation.id.number(),
        (8, _) => u64::from(place == Place::Managed),
        (DEVICE_ORDINAL, _) => allocation.device.0 as u64,
        (11 | 19, _) => base.0,
        (12 | 18, _) => allocation.size as u64,
        (13, _) => 1, // is mapped
        (16, _) => 3, // may be read and written
        (17, Kind::Pooled(pool)) => pool.bits() as u64,
        _ => 0,
    })
}

fn write(out: Ptr<u8>, attribute: u32, value: u64) -> Res {
    match attribute {
        2 | 6 | 8 | 9 | 10 | 13 | 15 | 16 | 21 => out.cast().write(value as u32),
        1 | 3 | 4 | 7 | 11 | 12 | 14 | 17..=20 => out.cast().write(value),
        _ => Err(Error::InvalidValue),
    }
}
