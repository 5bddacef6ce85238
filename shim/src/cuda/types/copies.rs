//! What a copy or a memset is given.

use super::ContextHandle;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct MemsetNode {
    pub to: u64,
    pub pitch: u64,
    pub value: u32,
    pub element_bytes: u32,
    pub width: u64,
    pub height: u64,
}

impl MemsetNode {
    pub fn row_bytes(&self) -> u64 {
        self.width.wrapping_mul(self.element_bytes.into())
    }

    pub fn bytes(&self) -> u64 {
        self.row_bytes().wrapping_mul(self.height.max(1))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum MemoryType {
    Host,
    Device,
    /// Only the driver knows which.
    Either,
}

/// One end of a copy.
#[derive(Clone, Copy)]
pub struct Side {
    pub place: MemoryType,
    /// Zero for a CUDA array.
    pub address: u64,
}

impl Side {
    pub fn host(address: u64) -> Self {
        Self { place: MemoryType::Host, address }
    }

    pub fn device(address: u64) -> Self {
        Self { place: MemoryType::Device, address }
    }

    pub fn either(address: u64) -> Self {
        Self { place: MemoryType::Either, address }
    }

    fn new(memory_type: u32, host: u64, device: u64, offset: u64) -> Self {
        match memory_type {
            1 => Self::host(host.wrapping_add(offset)),
            2 => Self::device(device.wrapping_add(offset)),
            4 => Self::either(device.wrapping_add(offset)),
            _ => Self::device(0),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Transfer {
    pub to: Side,
    pub from: Side,
    pub bytes: u64,
    /// Whether the bytes are one run at both ends.
    pub dense: bool,
}

impl Transfer {
    pub fn linear(to: Side, from: Side, bytes: u64) -> Self {
        Self { to, from, bytes, dense: true }
    }
}

#[repr(C)]
pub(super) struct Side2D {
    pub(super) x: u64,
    pub(super) y: u64,
    pub(super) memory_type: u32,
    pub(super) host: u64,
    pub(super) device: u64,
    pub(super) array: u64,
    pub(super) pitch: u64,
}

#[repr(C)]
pub struct Copy2D {
    pub(super) from: Side2D,
    pub(super) to: Side2D,
    pub(super) width: u64,
    pub(super) height: u64,
}

impl Copy2D {
    pub fn transfer(&self) -> Transfer {
        let place = |side: &Side2D| {
            Side::new(
                side.memory_type,
                side.host,
                side.device,
                side.y.wrapping_mul(side.pitch).wrapping_add(side.x),
            )
        };
        let bytes = self.width.wrapping_mul(self.height);
        Transfer { to: place(&self.to), from: place(&self.from), bytes, dense: self.height == 1 }
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Side3D {
    pub(super) x: u64,
    pub(super) y: u64,
    pub(super) z: u64,
    pub(super) level: u64,
    pub(super) memory_type: u32,
    pub(super) host: u64,
    pub(super) device: u64,
    pub(super) array: u64,
    pub(super) context: u64,
    pub(super) pitch: u64,
    pub(super) height: u64,
}

/// `CUDA_MEMCPY3D`, and `CUDA_MEMCPY3D_PEER`, which has the same layout.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Copy3D {
    pub(super) from: Side3D,
    pub(super) to: Side3D,
    pub(super) extent: [u64; 3],
}

impl Copy3D {
    /// Of a copy between peers.
    pub fn contexts(&self) -> [ContextHandle; 2] {
        [self.to.context, self.from.context].map(ContextHandle)
    }

    pub fn transfer(&self) -> Transfer {
        let place = |side: &Side3D| {
            let row = side.z.wrapping_mul(side.height).wrapping_add(side.y);
            Side::new(
                side.memory_type,
                side.host,
                side.device,
                row.wrapping_mul(side.pitch).wrapping_add(side.x),
            )
        };
        let bytes = self.extent.into_iter().fold(1, u64::wrapping_mul);
        Transfer {
            to: place(&self.to),
            from: place(&self.from),
            bytes,
            dense: self.extent[1..] == [1, 1],
        }
    }
}
