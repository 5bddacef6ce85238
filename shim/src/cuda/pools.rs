//! What the driver tells of a stream-ordered pool.

use super::driver::{call, fetch, in_context, relaxed};
use super::{ContextHandle, Device, PoolHandle, Status};

const RELEASE_THRESHOLD: u32 = 4;
const RESERVED_MEM_CURRENT: u32 = 5;
const RESERVED_MEM_HIGH: u32 = 6;

/// Where an allocation comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum PoolSource {
    Given(PoolHandle),
    /// The current pool of this context's device.
    Current(ContextHandle),
}

/// In bytes.
#[derive(Clone, Copy)]
pub struct PoolSize {
    pub pool: PoolHandle,
    pub release_threshold: u64,
    /// What it has mapped, and the most that it ever had.
    pub reserved: u64,
    pub peak: u64,
}

impl PoolSource {
    /// Only for the source of the call that is being made, whose pool cannot have been destroyed.
    pub fn size(self) -> Option<PoolSize> {
        relaxed(|| {
            let pool = match self {
                Self::Given(pool) => Some(pool).filter(|pool| pool.0 != 0),
                Self::Current(context) => in_context(context, current_pool)?,
            }?;
            Some(PoolSize {
                pool,
                release_threshold: attribute(pool, RELEASE_THRESHOLD)?,
                reserved: attribute(pool, RESERVED_MEM_CURRENT)?,
                peak: attribute(pool, RESERVED_MEM_HIGH)?,
            })
        })
    }
}

fn current_pool() -> Option<PoolHandle> {
    let device = fetch(|device| call!(cuCtxGetDevice(device => &mut Device)))?;
    fetch(|pool| call!(cuDeviceGetMemPool(pool => &mut PoolHandle, device => Device)))
}

fn attribute(pool: PoolHandle, which: u32) -> Option<u64> {
    fetch(|value| call!(cuMemPoolGetAttribute(pool => PoolHandle, which => u32, value => &mut u64)))
}
