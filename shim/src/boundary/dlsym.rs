//! The `dlsym` hook, by which cudart and most frameworks first reach the driver.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::detour::detour;
use super::entry::shield;
use super::{imports, loader, os, passages, table};
use crate::auto::effects::{self, Effect};
use crate::{auto, sabotage};

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

// glibc resolves `RTLD_NEXT` and `RTLD_DEFAULT` from the return address.
detour!(dlsym, route);

unsafe extern "C" fn route(handle: *mut c_void, name: *const c_char, caller: usize) -> Dlsym {
    // SAFETY: `dlsym` requires a C string.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
    let Some(name) = name.filter(|name| effects::is_driver_style(name.to_bytes())) else {
        return real();
    };
    if shield(|| is_ours(handle, name, caller)) == Some(true) { hooked } else { real() }
}

fn is_ours(handle: *mut c_void, name: &CStr, caller: usize) -> bool {
    sabotage::point("dlsym");
    // A loader that looks up the driver's functions must get them, whichever way it asks.
    if loader::is_in_libcuda(caller) {
        return false;
    }
    // With RTLD_NEXT the caller is usually another interposer, which must get glibc's answer.
    match exported(name) {
        Some((_, next)) if handle == libc::RTLD_NEXT && next != 0 => {
            if auto::is_wanted() && !imports::precedes_shim(caller) {
                bypassed(name);
            }
            false
        }
        Some(_) => true,
        None => needs_passage(handle, name),
    }
}

/// The shim's export of that name, and what it leads to.
fn exported(name: &CStr) -> Option<(usize, usize)> {
    let hook = table::by_name(name).map(|hook| (hook.export(), hook.next()));
    hook.or_else(|| passages::by_name(name).map(|(passage, export)| (export, passage.next())))
}

/// For a name that the shim does not export. A search that depends on the caller cannot be made
/// for it, so where it may find the driver's function, `--auto-graph` has to stop.
fn needs_passage(handle: *mut c_void, name: &CStr) -> bool {
    if !auto::is_wanted() || effects::of(name.to_bytes()) == Effect::None {
        return false;
    }
    let is_callers = handle == libc::RTLD_NEXT
        || (handle == libc::RTLD_DEFAULT && Library(handle).address(name) == 0);
    if is_callers && Library::in_driver(name) != 0 {
        bypassed(name);
    }
    !is_callers
}

fn bypassed(name: &CStr) {
    let name = name.to_string_lossy();
    auto::stop(&format!("the program looks up {name} in a way that no trampoline can follow"));
}

/// Swaps in a hook only where the answer is the loaded driver's own function, or its loader's.
unsafe extern "C" fn hooked(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: the arguments are those of the program's own `dlsym` call. If its lookup fails no
    // other follows, so that `dlerror` describes it.
    unsafe {
        let symbol = CStr::from_ptr(name);
        let (export, in_driver) = (exported(symbol), Library::in_driver(symbol));
        let found = real()(handle, name);
        let is_in_second_loader =
            || os::keeping_errno(|| shield(|| loader::is_in_second_loader(found as usize)));
        let is_drivers = || found as usize == in_driver || is_in_second_loader() == Some(true);
        if export == Some((found as usize, 0)) {
            // A program that probes for the driver must not mistake our export for it. This
            // must not become a tail call, or glibc would search from the program again.
            std::hint::black_box(real()(libc::RTLD_NEXT, name))
        } else if !found.is_null() && in_driver != 0 && is_drivers() {
            let hook = table::by_name(symbol).map(|hook| hook.handed_out());
            let ours = hook.or_else(|| shield(|| passages::handed_out(symbol, found as usize)));
            ours.unwrap_or(found as usize) as *mut c_void
        } else {
            if symbol == c"cuInit" {
                os::keeping_errno(|| shield(|| loader::report_if_bypassed(found as usize)));
            }
            found
        }
    }
}

fn real() -> Dlsym {
    static REAL: AtomicUsize = AtomicUsize::new(0);
    unsafe extern "C" fn missing(_: *mut c_void, _: *const c_char) -> *mut c_void {
        std::ptr::null_mut()
    }
    if REAL.load(Relaxed) == 0 {
        let versions = [c"GLIBC_2.34", c"GLIBC_2.2.5", c"GLIBC_2.17"];
        // SAFETY: both names are C strings.
        let find = |version: &CStr| unsafe {
            libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), version.as_ptr())
        };
        REAL.store(
            versions.into_iter().map(find).find(|found| !found.is_null()).map_or(0, |f| f as usize),
            Relaxed,
        );
    }
    // SAFETY: the address is null or that of glibc's `dlsym`.
    unsafe { std::mem::transmute::<usize, Option<Dlsym>>(REAL.load(Relaxed)) }.unwrap_or(missing)
}

/// A library to look symbols up in, behind the hook's back.
#[derive(Clone, Copy)]
pub struct Library(*mut c_void);

// SAFETY: a handle belongs to the process, and any thread may look symbols up in it.
unsafe impl Send for Library {}
// SAFETY: as above.
unsafe impl Sync for Library {}

impl Library {
    /// Whatever comes after the shim in the search order.
    pub const NEXT: Self = Self(libc::RTLD_NEXT);
    /// The whole of it.
    pub const DEFAULT: Self = Self(libc::RTLD_DEFAULT);

    pub fn driver() -> Option<Self> {
        Self::loaded(c"libcuda.so.1")
    }

    /// A symbol of a loaded library or of those that it needs. Only one that has it stays loaded.
    pub fn in_loaded(file: &CStr, name: &CStr) -> Option<usize> {
        let library = Self::loaded(file)?;
        let found = Some(library.address(name)).filter(|&address| address != 0);
        if found.is_none() {
            // SAFETY: it gives back the reference that was just taken.
            unsafe { libc::dlclose(library.0) };
        }
        found
    }

    /// A library that the program has loaded. The reference is kept, so it stays loaded.
    pub fn loaded(name: &CStr) -> Option<Self> {
        // SAFETY: with RTLD_NOLOAD no code is loaded or run.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        if handle.is_null() {
            forget_error();
        }
        (!handle.is_null()).then_some(Self(handle))
    }

    /// Zero where the driver lacks it, or is not loaded.
    pub fn in_driver(name: &CStr) -> usize {
        os::keeping_errno(|| Self::driver().map_or(0, |driver| driver.address(name)))
    }

    /// Another interposer's function, else the driver's, else zero.
    pub fn after_shim(name: &CStr) -> usize {
        // A driver loaded with RTLD_LOCAL is not in the search order.
        match Self::NEXT.address(name) {
            0 => Self::in_driver(name),
            found => found,
        }
    }

    /// Zero where there is no such symbol.
    pub fn address(self, name: &CStr) -> usize {
        // SAFETY: the handle is one of those two or was never closed, and the name is a C string.
        let found = unsafe { real()(self.0, name.as_ptr()) };
        if found.is_null() {
            forget_error();
        }
        found as usize
    }
}

/// The program must not find our failed lookups in `dlerror`.
fn forget_error() {
    // SAFETY: the call takes nothing, and its result is not used.
    unsafe { libc::dlerror() };
}
