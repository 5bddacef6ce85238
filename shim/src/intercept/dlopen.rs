//! The `dlopen` hook. A library that is being loaded has not been checked for calls that could
//! overtake `--auto-graph`'s queue, so the queue is flushed first. One with `RTLD_DEEPBIND` is recorded.

use std::ffi::{CStr, c_char, c_int};

use super::deep_binding;
use super::detour::detour;
use super::libc_hooks::NextFunction;
use crate::autograph;
use crate::sys::panics::catching_panics;
use crate::sys::{loaded_files, sabotage};

// glibc finds `$ORIGIN` and the search path from the return address.
detour!(dlopen, route);

unsafe extern "C" fn route(file: *const c_char, flags: c_int, caller: usize) -> usize {
    static REAL: NextFunction = NextFunction::new("dlopen\0");
    if !file.is_null() && flags & libc::RTLD_NOLOAD == 0 {
        // SAFETY: `dlopen` requires a C string.
        catching_panics(|| before_loading(unsafe { CStr::from_ptr(file) }, flags, caller));
    }
    REAL.address()
}

fn before_loading(file: &CStr, flags: c_int, caller: usize) {
    sabotage::point("dlopen");
    let is_deep = flags & libc::RTLD_DEEPBIND != 0;
    // The driver loads its own parts with its locks held, so it must not be called back.
    if (autograph::is_wanted() || is_deep) && !loaded_files::is_driver(caller) {
        autograph::before_loading_library();
        let name = loaded_files::file_name(&file.to_string_lossy());
        if is_deep && !loaded_files::is_drivers_name(&name) {
            deep_binding::opening(file);
            if autograph::is_wanted() {
                autograph::stop(&format!(
                    "{name} is opened with RTLD_DEEPBIND, which would hide its calls"
                ));
            }
        }
    }
}
