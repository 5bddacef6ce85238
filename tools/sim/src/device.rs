//! Devices and their fixed properties.

use crate::boundary::Ptr;
use crate::context::ContextState;
use crate::handle::{Context, Pool};
use crate::settings::SETTINGS;
use crate::state::Sim;
use crate::status::{Error, Res, require};

const NAME: &[u8] = b"graphwarden simulated GPU";
pub const MEMORY_BYTES: usize = 16 << 30;
pub const MULTIPROCESSORS: u32 = 132;
pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
pub const MAX_THREADS_PER_BLOCK: u32 = 1024;
pub const MAX_SHARED_BYTES: u32 = 232_448;

#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Device(pub i32);

pub struct DeviceState {
    pub primary: Context,
    pub retains: u32,
    pub default_pool: Pool,
    pub pool: Pool,
    pub used_bytes: usize,
}

impl Sim {
    pub fn create_devices(&mut self) {
        for device in (0..SETTINGS.devices).map(Device) {
            let id = self.new_id();
            let primary = self.contexts.insert(ContextState::inactive(id, device));
            let pool = self.memory.add_pool(device, None);
            self.devices.push(DeviceState {
                primary,
                retains: 0,
                default_pool: pool,
                pool,
                used_bytes: 0,
            });
        }
    }

    pub fn device(&mut self, device: Device) -> Res<&mut DeviceState> {
        let index = usize::try_from(device.0).map_err(|_| Error::InvalidDevice)?;
        self.devices.get_mut(index).ok_or(Error::InvalidDevice)
    }

    pub fn device_name(&mut self, out: Ptr<u8>, capacity: i32, device: Device) -> Res {
        self.device(device)?;
        require(capacity > 0)?;
        let name = &NAME[..NAME.len().min(capacity as usize - 1)];
        out.write_all(name.iter().copied().chain([0]))
    }

    pub fn device_uuid(&mut self, device: Device) -> Res<[u8; 16]> {
        self.device(device)?;
        let mut uuid = *b"graphwarden-sim\0";
        uuid[15] = device.0 as u8;
        Ok(uuid)
    }

    /// Answers as a compute capability 9.0 device, and 0 for features that are not simulated.
    pub fn device_attribute(&mut self, attribute: u32, device: Device) -> Res<i32> {
        self.device(device)?;
        Ok(match attribute {
            1 => MAX_THREADS_PER_BLOCK as i32,
            2..=4 => MAX_BLOCK[attribute as usize - 2] as i32,
            5..=7 => MAX_GRID[attribute as usize - 5] as i32,
            8 => 48 << 10,        // shared memory per block
            9 | 12 | 82 => 65536, // constant memory; registers per block and per multiprocessor
            10 => 32,             // warp size
            11 => i32::MAX,       // pitch
            13 | 36 => 1_980_000, // core and memory clocks
            14 => 512,            // texture alignment
            16 => MULTIPROCESSORS as i32,
            33 => device.0 + 1, // PCI bus
            37 => 5120,         // memory bus width
            38 => 50 << 20,     // L2 cache
            39 => 2048,         // threads per multiprocessor
            40 => 3,            // copy engines
            75 => 9,            // compute capability, major
            81 => 233_472,      // shared memory per multiprocessor
            97 => MAX_SHARED_BYTES as i32,
            106 => 32, // blocks per multiprocessor
            // Copy overlap, mapped memory, concurrent kernels, unified addresses, priorities.
            15 | 19 | 31 | 41 | 78 => 1,
            // Managed memory, registered memory, cooperative launches.
            83 | 89 | 91 | 95 | 99 => 1,
            // Virtual memory, pools, 64-bit and NOR value waits, interprocess events.
            102 | 115 | 122 | 123 | 125 => 1,
            0 | 160.. => return Err(Error::InvalidValue),
            _ => 0,
        })
    }
}
