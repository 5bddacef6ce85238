//! Reaches the driver as cudart does: by `dlsym` for the resolver, and by the resolver for the rest.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::{CUcontext, CUdevice, CUdeviceptr, CUresult, CUstream};
use libloading::Library;

use super::library::check;
use crate::Error;

type Resolver =
    unsafe extern "C" fn(*const c_char, *mut *mut c_void, i32, u64, *mut u32) -> CUresult;

/// The signatures below are this version's.
const CUDA_12_0: i32 = 12_000;
/// The resolver's flags for the legacy and for the per-thread default stream.
const DEFAULT_STREAMS: [u64; 2] = [1, 2];

/// How many of [`call_like_cudart`]'s calls the shim counts: the first `cuInit`, and in each round the
/// context's retain, the allocation, the memset, the wait and the free.
pub const CALLS_LIKE_CUDART: u64 = 1 + 5 * DEFAULT_STREAMS.len() as u64;

/// # Safety
/// `F` must be the type of the function with that name.
unsafe fn resolve<F>(resolver: Resolver, name: &'static CStr, flags: u64) -> Result<F, Error> {
    let mut found = null_mut();
    // SAFETY: the pointers are to a C string and to locals.
    let result = unsafe { resolver(name.as_ptr(), &mut found, CUDA_12_0, flags, &mut 0) };
    check("cuGetProcAddress", result)?;
    if found.is_null() {
        return Err(Error::MissingFunction(name.to_str().unwrap_or_default()));
    }
    // SAFETY: the caller vouches for the type, which is a pointer.
    Ok(unsafe { std::mem::transmute_copy(&found) })
}

/// Allocates, fills and frees a word on the first device, once for each kind of default stream.
pub fn call_like_cudart() -> Result<(), Error> {
    const RESOLVER: &str = "cuGetProcAddress_v2";
    // SAFETY: a CUDA driver's initialisers have no preconditions, and it is never unloaded. The
    // types are those of `cuda.h`, and every pointer is to a local.
    unsafe {
        let driver = Library::new("libcuda.so.1").map_err(|_| Error::NoDriver)?;
        let driver = std::mem::ManuallyDrop::new(driver);
        let first =
            driver.get::<Resolver>(RESOLVER).map_err(|_| Error::MissingFunction(RESOLVER))?;
        let resolver = resolve::<Resolver>(*first, c"cuGetProcAddress", 0)?;
        for flags in DEFAULT_STREAMS {
            macro_rules! resolved {
                ($name:literal($($argument:expr => $type:ty),*)) => {{
                    type Function = unsafe extern "C" fn($($type),*) -> CUresult;
                    let function = resolve::<Function>(resolver, $name, flags)?;
                    check($name.to_str().unwrap_or_default(), function($($argument),*))?
                }};
            }
            let (mut device, mut context, mut word) = (0, null_mut(), 0);
            resolved!(c"cuInit"(0 => u32));
            resolved!(c"cuDeviceGet"(&mut device => &mut CUdevice, 0 => i32));
            resolved!(c"cuDevicePrimaryCtxRetain"(&mut context => &mut CUcontext, device => CUdevice));
            resolved!(c"cuCtxSetCurrent"(context => CUcontext));
            resolved!(c"cuMemAlloc"(&mut word => &mut CUdeviceptr, 4 => usize));
            resolved!(c"cuMemsetD32"(word => CUdeviceptr, 0 => u32, 1 => usize));
            resolved!(c"cuStreamSynchronize"(null_mut() => CUstream));
            resolved!(c"cuMemFree"(word => CUdeviceptr));
        }
    }
    Ok(())
}
