//! A library that is opened with `RTLD_DEEPBIND` finds the driver's functions, and the real `dlsym`,
//! before the shim's. Whether it has used CUDA in that way shows at the process's end.

use std::ffi::{CStr, CString};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use graphwarden_core::supervision::Notice;

use super::cuda::{ContextHandle, Status};
use super::dlsym::Library;
use super::driver::call;
use super::entry::shielded;
use super::link::runs;
use super::{imports, os};
use crate::{lock, session};

static OPENED: Mutex<Vec<CString>> = Mutex::new(Vec::new());
/// A forked child leaves the check to its parent.
static OPENER: AtomicU32 = AtomicU32::new(0);

pub fn opening(file: &CStr) {
    if OPENER.swap(std::process::id(), Relaxed) == 0 {
        // SAFETY: the function stays mapped, as the shim cannot be unloaded.
        unsafe { libc::atexit(exiting) };
    }
    let mut opened = lock(&OPENED);
    if !opened.iter().any(|known| **known == *file) {
        opened.push(file.into());
    }
}

extern "C" fn exiting() {
    shielded(|| {
        if OPENER.load(Relaxed) == std::process::id() && has_bypassed_the_shim() {
            runs::enclosing().for_each(|run| run.tell(Notice::Bypassed, &os::program_name()));
        }
    });
}

fn has_bypassed_the_shim() -> bool {
    if session::is_on() {
        let opened = lock(&OPENED).clone();
        return opened.iter().any(|file| Library::in_loaded(file, c"cuInit").is_some());
    }
    let is_driver =
        |path: &CString| imports::is_drivers_name(&imports::file_name(&path.to_string_lossy()));
    let current = || call!(cuCtxGetCurrent(&mut ContextHandle::default() => &mut ContextHandle));
    imports::paths().iter().any(is_driver)
        && matches!(current(), Status::SUCCESS | Status::DEINITIALIZED)
}
