//! The functions that start a program. Each passes its arguments on unchanged, and first notifies any
//! enclosing `run` if the program will not load the shim.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::io::Write;
use std::mem::{ManuallyDrop, zeroed};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

use graphwarden_core::flight::ExitCall;
use graphwarden_core::supervision::{Notice, never_uses_cuda, takes_preload};

use super::{NextFunction, absent};
use crate::sys::daemon_socket::runs;
use crate::sys::daemon_socket::runs::RunConnection;
use crate::sys::panics::catch_panic;
use crate::sys::{loaded_files, os};
use crate::telemetry::shared_memory;

/// `argv` or `envp`.
pub(super) type Strings = *const *const c_char;
/// The connections to the nearest `run`s. They close at the `exec`, or when the call has returned.
type Connections = [Option<RunConnection>; 4];

/// The shim's file, as the loader was given it.
static SHIM: OnceLock<&CStr> = OnceLock::new();

unsafe extern "C" {
    static mut environ: Strings;
}

#[derive(Clone, Copy)]
enum Program {
    Path(*const c_char),
    /// It is searched for in `PATH`, unless it has a slash.
    Name(*const c_char),
    /// It is given by a descriptor, and is taken not to load the shim.
    Descriptor,
}

/// Learns the shim's own path, and notifies `run` if the program is linked to the driver.
pub fn on_load() {
    // SAFETY: the pointer is to a local, and the name lives as long as the shim, which is never unloaded.
    unsafe {
        let mut own: libc::Dl_info = zeroed();
        if libc::dladdr((&raw const SHIM).cast(), &mut own) != 0 {
            SHIM.get_or_init(|| CStr::from_ptr(own.dli_fname));
        }
    }
    let mut has_driver = false;
    loaded_files::each_file(|file| {
        // SAFETY: the loader gives each file a C string for a name.
        let name = unsafe { CStr::from_ptr(file.dlpi_name) };
        has_driver = name.to_bytes().ends_with(b"/libcuda.so.1");
        has_driver
    });
    if has_driver {
        runs::notify_driver_loaded();
    }
}

macro_rules! wrapped {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty:
        $exit_call:expr, $program:expr, $argv:expr, $envp:expr;)*) => {
        $(pub(super) mod $name {
            use super::*;

            pub static NEXT: NextFunction = NextFunction::new(concat!(stringify!($name), "\0"));

            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn $name($($argument: $type),*) -> $result {
                // SAFETY: the arguments are the program's.
                unsafe { call($($argument),*) }
            }

            /// Unlike the export, it cannot be interposed. A thread that is cancelled in the real function
            /// unwinds through this frame, which therefore has no destructor.
            pub unsafe extern "C-unwind" fn call($($argument: $type),*) -> $result {
                type Real = unsafe extern "C-unwind" fn($($type),*) -> $result;
                let real = Some(NEXT.address()).filter(|&next| next != 0);
                // SAFETY: the arguments are the program's, for a function of this signature.
                unsafe {
                    let connections = ManuallyDrop::new(before_start($exit_call, $program, $argv, $envp));
                    let real = real.unwrap_or(absent as *const () as usize);
                    let result = std::mem::transmute::<usize, Real>(real)($($argument),*);
                    os::keeping_errno(|| os::uncancelled(|| drop(ManuallyDrop::into_inner(connections))));
                    // An `exec` that returns has failed.
                    Option::<ExitCall>::inspect($exit_call, |_| shared_memory::record_exit(ExitCall::None));
                    result
                }
            }
        })*
        pub(super) static WRAPPED: &[&NextFunction] = &[$(&$name::NEXT),*];
    };
}

const EXEC: Option<ExitCall> = Some(ExitCall::Exec);
const SHELL: Program = Program::Path(c"/bin/sh".as_ptr());
const NO_STRINGS: Strings = std::ptr::null();

wrapped! {
    execv(path: *const c_char, argv: Strings) -> c_int: EXEC, Program::Path(path), argv, environ;
    execvp(name: *const c_char, argv: Strings) -> c_int: EXEC, Program::Name(name), argv, environ;
    execve(path: *const c_char, argv: Strings, envp: Strings) -> c_int: EXEC, Program::Path(path), argv, envp;
    execvpe(name: *const c_char, argv: Strings, envp: Strings) -> c_int: EXEC, Program::Name(name), argv, envp;
    fexecve(file: c_int, argv: Strings, envp: Strings) -> c_int: EXEC, Program::Descriptor, argv, envp;
    execveat(folder: c_int, path: *const c_char, argv: Strings, envp: Strings, flags: c_int) -> c_int:
        EXEC, Program::Descriptor, argv, envp;
    posix_spawn(pid: *mut c_int, path: *const c_char, actions: *const c_void, attributes: *const c_void,
        argv: Strings, envp: Strings) -> c_int: None, Program::Path(path), argv, envp;
    posix_spawnp(pid: *mut c_int, name: *const c_char, actions: *const c_void, attributes: *const c_void,
        argv: Strings, envp: Strings) -> c_int: None, Program::Name(name), argv, envp;
    system(command: *const c_char) -> c_int: None, SHELL, NO_STRINGS, environ;
    popen(command: *const c_char, mode: *const c_char) -> *mut c_void: None, SHELL, NO_STRINGS, environ;
}

/// # Safety
/// The pointers are null, or as `execve` requires.
unsafe fn before_start(
    exit_call: Option<ExitCall>,
    program: Program,
    argv: Strings,
    envp: Strings,
) -> Connections {
    // SAFETY: as the caller promises.
    let notify = || unsafe {
        exit_call.into_iter().for_each(shared_memory::record_exit);
        if !runs_without_shim(program, envp) {
            return Connections::default();
        }
        // A wrapper such as `env` or `sudo` has the next program's variables among its arguments.
        let folders = value(argv, b"LD_LIBRARY_PATH=").or(value(envp, b"LD_LIBRARY_PATH="));
        let mut connections = Connections::default();
        for (index, run) in runs::enclosing().enumerate() {
            run.notify(Notice::ExecWithoutShim, folders.unwrap_or_default());
            if let Some(slot) = connections.get_mut(index) {
                *slot = Some(run);
            }
        }
        connections
    };
    os::keeping_errno(|| os::uncancelled(|| catch_panic(notify))).unwrap_or_default()
}

/// False for a program that is not there, as when `PATH` is searched by one `execve` after another.
unsafe fn runs_without_shim(program: Program, envp: Strings) -> bool {
    let Some(shim) = SHIM.get() else { return false };
    let mut buffer = [0; 1024];
    // SAFETY: as the caller promises.
    unsafe {
        let path = match program {
            Program::Descriptor => return true,
            Program::Path(path) | Program::Name(path) if path.is_null() => return false,
            Program::Name(name) if !CStr::from_ptr(name).to_bytes().contains(&b'/') => {
                search(CStr::from_ptr(name).to_bytes(), &mut buffer)
            }
            Program::Path(path) | Program::Name(path) => Some(CStr::from_ptr(path)),
        };
        let Some(path) = path.filter(|path| has_access(libc::X_OK, path)) else { return false };
        let path = Path::new(OsStr::from_bytes(path.to_bytes()));
        if path.file_name().is_some_and(never_uses_cuda) {
            return false;
        }
        let preloads = value(envp, b"LD_PRELOAD=").unwrap_or_default();
        let is_preloaded =
            preloads.split(|byte| b": ".contains(byte)).any(|one| one == shim.to_bytes());
        // After a change of user or of root folder, the loader may not be able to read it.
        !(is_preloaded && has_access(libc::R_OK, shim) && takes_preload(path))
    }
}

fn has_access(access: c_int, path: &CStr) -> bool {
    // SAFETY: the path is a C string.
    unsafe { libc::access(path.as_ptr(), access) == 0 }
}

/// As `execvp` searches.
unsafe fn search<'a>(name: &[u8], buffer: &'a mut [u8]) -> Option<&'a CStr> {
    // SAFETY: the C library keeps its environment valid.
    let folders = unsafe { value(environ, b"PATH=") }.unwrap_or(b"/bin:/usr/bin");
    let parts = folders
        .split(|&byte| byte == b':')
        .map(|folder| [if folder.is_empty() { &b"."[..] } else { folder }, b"/", name])
        .find(|parts| joined(parts, buffer).is_some_and(|path| has_access(libc::X_OK, path)))?;
    joined(&parts, buffer)
}

fn joined<'a>(parts: &[&[u8]], buffer: &'a mut [u8]) -> Option<&'a CStr> {
    let mut rest = &mut *buffer;
    parts.iter().chain([&&b"\0"[..]]).try_for_each(|part| rest.write_all(part)).ok()?;
    CStr::from_bytes_until_nul(buffer).ok()
}

/// What follows `prefix` in the last string that has it, which is the one that the loader goes by.
unsafe fn value<'a>(strings: Strings, prefix: &[u8]) -> Option<&'a [u8]> {
    // SAFETY: the caller's list is null, or has C strings up to a null pointer.
    unsafe {
        let all = (0..).map(|index| *strings.add(index)).take(if strings.is_null() {
            0
        } else {
            usize::MAX
        });
        let all = all.take_while(|string| !string.is_null());
        all.filter_map(|string| CStr::from_ptr(string).to_bytes().strip_prefix(prefix)).last()
    }
}
