//! Turns one list of signatures into the exports, the real-pointer slots and the lookups.

use std::ffi::{CStr, c_char};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicUsize};

use super::hooks::TABLES;
use super::{session, trampolines};
use crate::cuda::call_info::CallNumber;
use crate::cuda::driver::Symbol;
use crate::cuda::{Out, Status, loader};
use crate::sys::library::Library;
use crate::sys::panics::catching_panics;
use crate::sys::{os, sabotage};

/// One exported symbol of the driver, and so one ABI of one call.
pub struct Hook {
    pub symbol: Symbol,
    pub next: AtomicUsize,
    /// Its address in the file that the resolver's answers are in, once that has been looked up.
    pub behind_loader: AtomicUsize,
    /// Its place in the tables, once the shim has started.
    pub number: AtomicU16,
    /// The addresses of the exported wrapper, which calls whatever follows the shim in the
    /// search order, and of the one handed out in place of the driver's own function.
    pub wrappers: fn() -> (usize, usize),
}

impl Hook {
    pub fn export(&self) -> usize {
        (self.wrappers)().0
    }

    pub fn handed_out(&self) -> usize {
        (self.wrappers)().1
    }

    #[inline]
    pub fn in_driver(&self) -> usize {
        self.symbol.address()
    }

    /// Whether that is the driver's function of this name, or behind a loader the real driver's.
    fn stands_for(&self, address: usize) -> bool {
        self.in_driver() == address || (self.in_driver() != 0 && self.in_real_driver() == address)
    }

    fn in_real_driver(&self) -> usize {
        if self.behind_loader.load(Relaxed) == 0 {
            let found = loader::real_driver().map(|driver| driver.address(self.symbol.name));
            let found = found.filter(|&address| address != 0).unwrap_or(self.in_driver());
            self.behind_loader.store(found, Relaxed);
        }
        self.behind_loader.load(Relaxed)
    }

    /// Another interposer's function, else the driver's, else zero.
    #[inline(always)]
    pub fn next(&self) -> usize {
        match self.next.load(Relaxed) {
            0 => self.find_next(),
            known => known,
        }
    }

    #[cold]
    fn find_next(&self) -> usize {
        let found = Library::after_shim(self.symbol.name);
        self.next.store(found, Relaxed);
        found
    }
}

const _: () = {
    let (mut hooks, mut table) = (0, 0);
    while table < TABLES.len() {
        hooks += TABLES[table].len();
        table += 1;
    }
    assert!(hooks <= CallNumber::LIMIT);
};

/// In the order of their numbers.
pub fn names() -> impl Iterator<Item = &'static [u8]> {
    all().map(|hook| family(hook.symbol.name))
}

pub fn number_hooks() {
    all().zip(0..).for_each(|(hook, number)| hook.number.store(number, Relaxed));
    CallNumber::set_names(names());
}

/// Looks up all that the shim may come to call. A lookup wipes out the thread's `dlerror`, and
/// takes the loader's lock.
pub fn look_up() {
    all().for_each(|hook| _ = (hook.next(), hook.in_driver(), hook.in_real_driver()));
    trampolines::look_up();
    crate::cuda::driver::symbols().iter().for_each(|symbol| _ = symbol.address());
}

pub(super) fn all() -> impl Iterator<Item = &'static Hook> {
    TABLES.iter().flat_map(|table| table.iter().copied())
}

pub fn by_name(name: &CStr) -> Option<&'static Hook> {
    name.to_bytes().starts_with(b"cu").then(|| all().find(|hook| hook.symbol.name == name))?
}

/// Whether another interposer comes after the shim for that call.
pub fn is_interposed(name: &CStr) -> bool {
    by_name(name).is_some_and(|hook| !hook.stands_for(hook.next()))
}

pub fn is_wrapper(address: usize) -> bool {
    all().any(|hook| [hook.export(), hook.handed_out()].contains(&address))
}

/// `cuGraphLaunch` for `cuGraphLaunch_ptsz`: the name that the resolver is asked for.
pub fn family(name: &CStr) -> &[u8] {
    name.to_bytes().split(|&byte| byte == b'_').next().unwrap_or_default()
}

/// Swaps the resolver's answer for a hook. One name has several ABIs, and only the address
/// that came back tells which one the program was given.
///
/// # Safety
/// The arguments are those of a `cuGetProcAddress` call that returned `status`.
pub unsafe fn substitute(status: Status, name: *const c_char, function: Out<usize>) -> Status {
    let found = status.ok().and_then(|()| function.get()).unwrap_or(0);
    if found != 0 && !name.is_null() {
        // SAFETY: the driver has just read it as a C string.
        let name = unsafe { CStr::from_ptr(name) };
        os::keeping_errno(|| catching_panics(|| swap(name, found, function)));
    }
    status
}

fn swap(name: &CStr, found: usize, function: Out<usize>) {
    sabotage::point("resolver");
    // One name can also lead to another: `cuGraphInstantiate` to `cuGraphInstantiateWithFlags`.
    let related = |hook: &&Hook| hook.symbol.name.to_bytes().starts_with(family(name));
    if let Some(hook) = all().filter(related).find(|hook| hook.stands_for(found)) {
        function.set(hook.handed_out());
    } else if !is_wrapper(found) {
        if all().any(|hook| family(hook.symbol.name) == name.to_bytes()) {
            session::unknown_entry_point(name.to_bytes());
        }
        function.set(trampolines::handed_out(name, found));
    }
}

pub const fn uses_per_thread_stream(name: &str) -> bool {
    matches!(
        name.as_bytes(),
        [.., b'_', b'p', b't', b's', b'z'] | [.., b'_', b'p', b't', b'd', b's']
    )
}

/// The memsets and copies that `--auto-graph` can queue, and the end of a capture.
pub const fn flushes_itself(name: &str) -> bool {
    let name = name.as_bytes();
    matches!(name.first_chunk(), Some(b"cuMemsetD8Async"))
        || matches!(name.first_chunk(), Some(b"cuMemsetD16Async" | b"cuMemsetD32Async"))
        || matches!(name.first_chunk(), Some(b"cuMemcpyDtoDAsync"))
        || matches!(name.first_chunk(), Some(b"cuStreamEndCapture"))
}

/// Declares a table of hooks. In an entry's body `$real` is the function to forward to.
///
/// A `raw` body gives the call's result, and a `launch` body a
/// [`Launch`](crate::intercept::calls::steady::Launch), unless the driver will refuse. Any other style is the calls'
/// [`CallClass`](crate::cuda::call_info::CallClass). Such a body runs only while the shim is on, gets a
/// [`Call`](super::entry::Call) as `$call`, and may give up at any point with `?`.
macro_rules! hooks {
    ($table:ident, $style:ident, $call:ident, $real:ident; $([$($name:ident),+] $parameters:tt => $body:expr;)*) => {
        $($(hooks!(@one $style, $call, $real, $name, $parameters, $body);)+)*
        pub const $table: &[&$crate::intercept::table::Hook] = &[$($(&$name::HOOK,)+)*];
    };
    (@one $style:ident, $call:ident, $real:ident, $name:ident, ($($argument:ident: $type:ty),*), $body:expr) => {
        #[allow(non_snake_case, clippy::too_many_arguments)]
        mod $name {
            use super::*;
            use $crate::intercept::table::Hook;

            pub static HOOK: Hook = Hook {
                symbol: $crate::cuda::driver::symbol!($name($($type),*)),
                next: std::sync::atomic::AtomicUsize::new(0),
                behind_loader: std::sync::atomic::AtomicUsize::new(0),
                number: std::sync::atomic::AtomicU16::new(0),
                wrappers: || (export as *const () as usize, handed_out as *const () as usize),
            };

            #[unsafe(export_name = stringify!($name))]
            unsafe extern "C" fn export($($argument: $type),*) -> Status {
                hooks!(@run $style, $name, HOOK.next(), ($($argument: $type),*), $body)
            }

            unsafe extern "C" fn handed_out($($argument: $type),*) -> Status {
                hooks!(@run $style, $name, HOOK.in_driver(), ($($argument: $type),*), $body)
            }

            #[inline(always)]
            fn function(address: usize) -> Option<extern "C" fn($($type),*) -> Status> {
                // SAFETY: the address is zero or that of the symbol with this name, and so with
                // this signature. It is called with what the program passed, or an equivalent.
                unsafe { std::mem::transmute::<usize, Option<extern "C" fn($($type),*) -> Status>>(address) }
            }

            #[inline(never)]
            fn run(address: usize, $($argument: $type),*) -> Status {
                let Some($real) = function(address) else { return Status::NOT_INITIALIZED };
                $crate::autograph::call_time::count(
                    const { matches!(stringify!($style).as_bytes(), b"launch") },
                    #[inline(always)]
                    || hooks!(@body $style, $call, $name, address, $real($($argument),*), $body),
                )
            }
        }
    };
    (@run launch, $name:ident, $address:expr, ($($argument:ident: $type:ty),*), $body:expr) => {{
        let address = $address;
        hooks!(@fast true, $name, address, ($($argument),*), $body)
            .unwrap_or_else(#[inline(always)] || run(address, $($argument),*))
    }};
    (@fast $plain:literal, $name:ident, $address:ident, ($($argument:ident),*), $body:expr) => {
        function($address).and_then(
            #[inline(always)]
            |real| $crate::intercept::entry::fast_path::<$plain, _>(
                #[inline(always)]
                || hooks!(@info Work, $name, $address, $($argument),*),
                #[inline(always)]
                || match $plain {
                    true => hooks!(@forward real($($argument),*)),
                    false => hooks!(@timed real($($argument),*)),
                },
                #[inline(always)]
                || $body,
            ),
        )
    };
    (@run $style:ident, $name:ident, $address:expr, ($($argument:ident: $type:ty),*), $body:expr) => {
        run($address, $($argument),*)
    };
    (@body raw, $call:ident, $name:ident, $address:ident, $real:ident $arguments:tt, $body:expr) => {
        $body
    };
    (@body launch, $call:ident, $name:ident, $address:ident, $real:ident $arguments:tt, $body:expr) => {
        hooks!(@fast false, $name, $address, $arguments, $body).unwrap_or_else(|| {
            hooks!(@body Work, $call, $name, $address, $real $arguments, {
                $crate::intercept::calls::steady::Launch::follow(super::super::given($body)?, $call)
            })
        })
    };
    (@body $class:ident, $call:ident, $name:ident, $address:ident, $real:ident($($argument:ident),*), $body:expr) => {
        $crate::intercept::entry::follow(
            #[inline(always)]
            || hooks!(@info $class, $name, $address, $($argument),*),
            &mut || hooks!(@timed $real($($argument),*)),
            |$call| $body,
        )
    };
    (@timed $real:ident $arguments:tt) => {
        $crate::autograph::call_time::in_driver(#[inline(always)] || hooks!(@forward $real $arguments))
    };
    (@forward $real:ident($($argument:ident),*)) => {{
        let _exec = &mut None::<$crate::cuda::ExecHandle>;
        $real($($crate::intercept::argument::Argument::translated($argument, _exec)),*)
    }};
    (@info $class:ident, $name:ident, $address:ident, $($argument:ident),*) => {{
        use $crate::cuda::call_info::{CallInfo, CallClass};
        use $crate::intercept::table::{flushes_itself, uses_per_thread_stream};
        let traits = const { [uses_per_thread_stream(stringify!($name)), flushes_itself(stringify!($name))] };
        let info = CallInfo::new(&HOOK.number, $address, CallClass::$class, traits);
        $(let info = $crate::intercept::argument::add(info, &$argument);)*
        info
    }};
}
pub(super) use hooks;
