//! The first device and its primary context.

use std::marker::PhantomData;
use std::ptr;

use cudarc::driver::sys::{CUdevice, CUmemPool_attribute};

use super::library;
use crate::Error;

/// The first driver that loads the embedded PTX and has `cuGraphExecUpdate_v2`.
const OLDEST_DRIVER: i32 = 12_000;

/// The device that scenarios run on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    pub name: String,
    /// Whether the driver is graphwarden's simulated one.
    pub simulated: bool,
}

/// Starts the driver and describes its first device, or says why there is none to use.
pub fn probe() -> Result<Device, Error> {
    describe(first_device()?)
}

fn first_device() -> Result<CUdevice, Error> {
    library::load()?;
    let (mut version, mut count, mut device) = (0, 0, 0);
    // SAFETY: each pointer is a valid place for the call's answer.
    unsafe {
        call!(cuInit(0))?;
        call!(cuDriverGetVersion(&mut version))?;
        call!(cuDeviceGetCount(&mut count))?;
    }
    if version < OLDEST_DRIVER {
        return Err(Error::OldDriver(version));
    }
    if count == 0 {
        return Err(Error::NoDevice);
    }
    // SAFETY: `device` is a valid place for the answer.
    unsafe { call!(cuDeviceGet(&mut device, 0)) }?;
    Ok(device)
}

fn describe(device: CUdevice) -> Result<Device, Error> {
    let mut name = [0u8; 256];
    let capacity = name.len() as i32;
    // SAFETY: the driver writes at most `capacity` bytes.
    unsafe { call!(cuDeviceGetName(name.as_mut_ptr().cast(), capacity, device)) }?;
    let length = name.iter().take_while(|&&byte| byte != 0).count();
    Ok(Device {
        name: String::from_utf8_lossy(&name[..length]).into_owned(),
        simulated: library::exports("graphwardenSimulatedDriver"),
    })
}

/// The first device's primary context, current on the thread that opened it.
pub struct Gpu {
    device: CUdevice,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl Gpu {
    pub fn open() -> Result<Self, Error> {
        let device = first_device()?;
        let mut context = ptr::null_mut();
        // SAFETY: `context` is a valid place for the answer.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut context, device)) }?;
        let gpu = Self { device, stays_on_its_thread: PhantomData };
        // SAFETY: the context was just retained.
        unsafe { call!(cuCtxSetCurrent(context)) }?;
        Ok(gpu)
    }

    pub fn describe(&self) -> Result<Device, Error> {
        describe(self.device)
    }

    /// Stops the default pool from unmapping freed memory at every wait, as frameworks do. A late
    /// access to a freed block then gives wrong data, where it might otherwise fault.
    pub fn keep_pool_memory(&self) -> Result<(), Error> {
        let mut pool = ptr::null_mut();
        let mut threshold = u64::MAX;
        let attribute = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: `pool` is a valid place for the answer, and this attribute is a 64-bit integer.
        unsafe {
            call!(cuDeviceGetDefaultMemPool(&mut pool, self.device))?;
            call!(cuMemPoolSetAttribute(pool, attribute, (&raw mut threshold).cast()))
        }
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // SAFETY: this undoes the retain in `open`, and nothing that borrows `self` is left.
        let _ = unsafe { call!(cuDevicePrimaryCtxRelease_v2(self.device)) };
    }
}
