//! The functions of the C library that the shim catches, to see how a process ends and what it starts.
//!
//! They can be called from signal handlers and after `vfork`, so they are async-signal-safe.

mod exec;
mod exec_list;

use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use graphwarden_core::flight::ExitCall;
use graphwarden_core::settings;
use libc::{SIG_DFL, SIG_ERR, sighandler_t};

use super::fault;
use crate::sys::library::Library;
use crate::sys::panics::catching_panics;
use crate::sys::{os, sabotage};
use crate::telemetry::shared_memory;

/// The function that follows the shim's in the search order.
pub(super) struct NextFunction {
    name: &'static CStr,
    address: AtomicUsize,
}

impl NextFunction {
    pub const fn new(name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("not a C string") };
        Self { name, address: AtomicUsize::new(0) }
    }

    /// It is still unknown only to the constructors that run before the shim's.
    pub fn address(&self) -> usize {
        if self.address.load(Relaxed) == 0 {
            self.address.store(Library::NEXT.address(self.name), Relaxed);
        }
        self.address.load(Relaxed)
    }
}

pub fn look_up() {
    PRE_HOOKS
        .iter()
        .chain(&[&SIGACTION, &SIGNAL, &SYSV_SIGNAL, &SIGSET])
        .chain(exec::WRAPPED)
        .for_each(|next| _ = next.address());
    os::keeping_errno(exec::on_load);
}

/// Stands for a function that this C library lacks, as those before 2.34 lack `execveat`.
extern "C" fn absent() -> c_int {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = libc::ENOSYS };
    -1
}

/// Exports functions that run `$before` and then jump to the real one, which suits any signature and
/// leaves no frame of ours in a backtrace.
macro_rules! pre_hooks {
    ($([$($name:ident),+] |$first:pat_param| $before:expr;)*) => {
        $($(#[allow(non_snake_case)] mod $name {
            use super::*;

            pub static NEXT: NextFunction = NextFunction::new(concat!(stringify!($name), "\0"));

            extern "C" fn before($first: usize) -> usize {
                os::keeping_errno(|| catching_panics(|| {
                    sabotage::point("libc");
                    $before
                }));
                Some(NEXT.address()).filter(|&next| next != 0).unwrap_or(absent as *const () as usize)
            }

            #[unsafe(naked)]
            #[unsafe(export_name = stringify!($name))]
            unsafe extern "C" fn export() {
                #[cfg(target_arch = "x86_64")]
                naked_asm!(
                    "push rdi", "push rsi", "push rdx", "push rcx", "push r8", "push r9", "push rax",
                    "call {before}",
                    "mov r11, rax",
                    "pop rax", "pop r9", "pop r8", "pop rcx", "pop rdx", "pop rsi", "pop rdi",
                    "jmp r11",
                    before = sym before,
                );
                #[cfg(target_arch = "aarch64")]
                naked_asm!(
                    "stp x29, x30, [sp, #-80]!", "stp x0, x1, [sp, #16]", "stp x2, x3, [sp, #32]",
                    "stp x4, x5, [sp, #48]", "stp x6, x7, [sp, #64]",
                    "bl {before}",
                    "mov x16, x0",
                    "ldp x0, x1, [sp, #16]", "ldp x2, x3, [sp, #32]", "ldp x4, x5, [sp, #48]",
                    "ldp x6, x7, [sp, #64]", "ldp x29, x30, [sp], #80",
                    "br x16",
                    before = sym before,
                );
            }
        })+)*
        static PRE_HOOKS: &[&NextFunction] = &[$($(&$name::NEXT,)+)*];
    };
}

pre_hooks! {
    [_exit, _Exit] |_| shared_memory::record_exit(ExitCall::Exit);
    [abort] |_| fault::before_raising(libc::SIGABRT);
    [raise] |signal| fault::before_raising(signal as c_int);
}

/// AddressSanitizer refuses to start unless it is the first library, lest another replace `malloc`.
/// The shim does not. A program's own function of this name wins, as does `ASAN_OPTIONS`.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    settings::ASAN_LINK_ORDER.as_ptr()
}

static SIGACTION: NextFunction = NextFunction::new("sigaction\0");
static SIGNAL: NextFunction = NextFunction::new("signal\0");
/// What `signal` means to a program compiled as strict ISO C.
static SYSV_SIGNAL: NextFunction = NextFunction::new("__sysv_signal\0");
static SIGSET: NextFunction = NextFunction::new("sigset\0");

/// # Safety
/// As for `sigaction`.
pub(super) unsafe fn real_sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    type Real = unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;
    // SAFETY: every C library has the function, with this signature.
    unsafe { std::mem::transmute::<usize, Real>(SIGACTION.address())(signal, new, old) }
}

/// The shim's handler goes in wherever the program asks for the default, and reads back as that.
#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: the arguments are the program's, and the C library reads and writes them likewise.
    unsafe {
        if !fault::is_watched(signal) {
            return real_sigaction(signal, new, old);
        }
        let own = new
            .as_ref()
            .filter(|new| new.sa_sigaction == SIG_DFL)
            .map(|_| fault::own_action(signal));
        let result = real_sigaction(signal, own.as_ref().map_or(new, std::ptr::from_ref), old);
        if let Some(old) =
            old.as_mut().filter(|old| result == 0 && fault::is_handler(old.sa_sigaction))
        {
            *old = fault::default_action();
        }
        result
    }
}

macro_rules! like_signal {
    ($($next:ident: $($name:ident),+;)*) => {$($(
        #[unsafe(no_mangle)]
        extern "C" fn $name(number: c_int, handler: sighandler_t) -> sighandler_t {
            set_handler(&$next, number, handler)
        }
    )+)*};
}
like_signal! {
    SIGNAL: signal, bsd_signal, ssignal;
    SYSV_SIGNAL: __sysv_signal, sysv_signal;
}

/// It also changes the signal mask, so the call is always made as it was asked for.
#[unsafe(no_mangle)]
extern "C" fn sigset(signal: c_int, handler: sighandler_t) -> sighandler_t {
    // SAFETY: glibc has the function, with this signature.
    let old =
        unsafe { std::mem::transmute::<usize, SetHandler>(SIGSET.address())(signal, handler) };
    if fault::is_handler(old) { SIG_DFL } else { old }
}

type SetHandler = extern "C" fn(c_int, sighandler_t) -> sighandler_t;

fn set_handler(next: &NextFunction, signal: c_int, handler: sighandler_t) -> sighandler_t {
    // SAFETY: glibc has both functions, with this signature. The pointers are to locals.
    let old = unsafe {
        if handler == SIG_DFL && fault::is_watched(signal) {
            let mut old = fault::default_action();
            let failed = real_sigaction(signal, &fault::own_action(signal), &mut old) != 0;
            if failed { SIG_ERR } else { old.sa_sigaction }
        } else {
            std::mem::transmute::<usize, SetHandler>(next.address())(signal, handler)
        }
    };
    if fault::is_handler(old) { SIG_DFL } else { old }
}
