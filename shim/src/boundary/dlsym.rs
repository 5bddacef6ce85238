//! The `dlsym` hook, by which cudart and most frameworks first reach the driver.

use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::table;

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// Asks `route` who should answer, then jumps there. glibc resolves `RTLD_NEXT` and
/// `RTLD_DEFAULT` from the return address, so no frame of ours may be left on the stack.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        "push rdi", "push rsi", "sub rsp, 8",
        "call {route}",
        "add rsp, 8", "pop rsi", "pop rdi",
        "jmp rax",
        route = sym route,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "stp x29, x30, [sp, #-32]!", "stp x0, x1, [sp, #16]",
        "bl {route}",
        "mov x16, x0",
        "ldp x0, x1, [sp, #16]", "ldp x29, x30, [sp], #32",
        "br x16",
        route = sym route,
    );
}

unsafe extern "C" fn route(handle: *mut c_void, name: *const c_char) -> Dlsym {
    // SAFETY: `dlsym` requires a C string.
    let hook = (!name.is_null()).then(|| table::by_name(unsafe { CStr::from_ptr(name) })).flatten();
    // With RTLD_NEXT the caller is usually another interposer, which must get glibc's answer.
    let ours = hook.is_some_and(|hook| handle != libc::RTLD_NEXT || hook.next() == 0);
    if ours { hooked } else { real() }
}

/// Swaps in a hook only where the answer is the loaded driver's own function.
unsafe extern "C" fn hooked(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: the arguments are those of the program's own `dlsym` call. Its lookup comes last,
    // so that `dlerror` describes it.
    unsafe {
        let Some(hook) = table::by_name(CStr::from_ptr(name)) else { return real()(handle, name) };
        let implemented = hook.next() != 0;
        let found = real()(handle, name);
        if found as usize == hook.export() && !implemented {
            // A program that probes for the driver must not mistake our export for it. This
            // must not become a tail call, or glibc would search from the program again.
            std::hint::black_box(real()(libc::RTLD_NEXT, name))
        } else if !found.is_null() && found as usize == hook.in_driver() {
            hook.handed_out() as *mut c_void
        } else {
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

impl Library {
    /// Whatever comes after the shim in the search order.
    pub const NEXT: Self = Self(libc::RTLD_NEXT);

    /// The driver, if the program has loaded it. The reference is kept, so it stays loaded.
    pub fn driver() -> Option<Self> {
        // SAFETY: with RTLD_NOLOAD no code is loaded or run.
        let handle =
            unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        if handle.is_null() {
            forget_error();
        }
        (!handle.is_null()).then_some(Self(handle))
    }

    /// Zero where there is no such symbol.
    pub fn address(self, name: &CStr) -> usize {
        // SAFETY: the handle is `RTLD_NEXT` or was never closed, and the name is a C string.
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
