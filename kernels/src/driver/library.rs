//! Finds the driver before cudarc does, because cudarc panics when it is missing.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUresult};
use libloading::Library;

use crate::Error;

/// The driver, searched for in cudarc's order so that both find the same file.
pub fn load() -> Result<&'static Library, Error> {
    static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
    let open = |name: String| {
        // SAFETY: a CUDA driver's initialisers have no preconditions, and it is never unloaded.
        unsafe { Library::new(name) }.ok()
    };
    let search = || (cudarc::get_lib_name_candidates("cuda").into_iter()).find_map(open);
    LIBRARY.get_or_init(search).as_ref().ok_or(Error::NoDriver)
}

pub fn exports(symbol: &str) -> bool {
    // SAFETY: the address is only looked up, never read or called.
    load().is_ok_and(|library| unsafe { library.get::<*const c_void>(symbol) }.is_ok())
}

/// A function that is newer than the CUDA version that cudarc is built for.
///
/// # Safety
///
/// `F` must be the function's type.
pub unsafe fn find<F: Copy>(symbol: &'static str) -> Result<F, Error> {
    // SAFETY: the caller vouches for the type, and the driver is never unloaded.
    let found = unsafe { load()?.get::<F>(symbol) };
    found.map(|function| *function).map_err(|_| Error::MissingFunction(symbol))
}

pub fn check(function: &'static str, result: CUresult) -> Result<(), Error> {
    match result {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_NO_DEVICE => Err(Error::NoDevice),
        _ => Err(Error::Call {
            function,
            code: result as u32,
            name: error_name(result).unwrap_or_else(|| "an unknown error".to_owned()),
        }),
    }
}

fn error_name(result: CUresult) -> Option<String> {
    let mut name = ptr::null();
    if exports("cuGetErrorName") {
        // SAFETY: `name` is a valid place for the answer. It stays null on failure.
        let _ = unsafe { sys::cuGetErrorName(result, &mut name) };
    }
    if name.is_null() {
        return None;
    }
    // SAFETY: the driver's error names are static C strings.
    let name = unsafe { CStr::from_ptr(name) };
    Some(name.to_string_lossy().into_owned())
}
