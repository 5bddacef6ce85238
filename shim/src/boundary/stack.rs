//! Walks the calling thread's stack. Symbols are the daemon's business.

use std::ffi::{CStr, c_int, c_void};
use std::io::Write;
use std::os::unix::ffi::OsStringExt;

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
}

#[derive(Clone, Hash)]
pub struct Stack {
    /// Return addresses, innermost first.
    native: Vec<usize>,
    /// Already text, since a code object need not outlive its frame.
    python: Vec<u8>,
}

pub fn walk(most_frames: usize) -> Stack {
    extern "C" fn visit(context: *mut c_void, frames: *mut c_void) -> c_int {
        // SAFETY: the unwinder lends the context for this call, and `frames` is the one below.
        let (address, frames) =
            unsafe { (_Unwind_GetIP(context), &mut *frames.cast::<Vec<usize>>()) };
        frames.push(address);
        (frames.len() == frames.capacity()).into()
    }
    let mut frames: Vec<usize> = Vec::with_capacity(most_frames);
    // SAFETY: the unwinder only reads the stack, and stops at a frame that it has no table for.
    unsafe { _Unwind_Backtrace(visit, (&raw mut frames).cast()) };
    Stack { native: frames, python: crate::scripts::text(super::python::frames()) }
}

struct Search {
    address: usize,
    /// The load bias and the path of the file that holds it.
    found: Option<(usize, Vec<u8>)>,
}

fn file_of(address: usize) -> Option<(usize, Vec<u8>)> {
    unsafe extern "C" fn visit(
        file: *mut libc::dl_phdr_info,
        _: usize,
        search: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader lends a valid description, and `search` is the one below.
        unsafe {
            let (file, search) = (&*file, &mut *search.cast::<Search>());
            let offset = search.address.wrapping_sub(file.dlpi_addr as usize) as u64;
            let holds = |segment: &libc::Elf64_Phdr| {
                segment.p_type == libc::PT_LOAD
                    && offset.wrapping_sub(segment.p_vaddr) < segment.p_memsz
            };
            if std::slice::from_raw_parts(file.dlpi_phdr, file.dlpi_phnum.into()).iter().any(holds)
            {
                search.found = Some((
                    file.dlpi_addr as usize,
                    CStr::from_ptr(file.dlpi_name).to_bytes().into(),
                ));
            }
            search.found.is_some().into()
        }
    }
    let mut search = Search { address, found: None };
    // SAFETY: `search` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.found
}

/// The text of a `StackSeen` event, without the shim's own frames.
pub fn locate(Stack { native, python }: &Stack) -> Vec<u8> {
    let own = file_of(locate as *const () as usize).map(|(bias, _)| bias);
    let mut text = python.clone();
    // A return address may already belong to the next line.
    for address in native.iter().map(|address| address.saturating_sub(1)) {
        let Some((bias, path)) = file_of(address).filter(|(bias, _)| Some(*bias) != own) else {
            continue;
        };
        // The loader has no name for the program itself, and keeps a relative one as it was given.
        let path = if path.is_empty() { b"/proc/self/exe".into() } else { path };
        if let Ok(path) = std::fs::canonicalize(std::ffi::OsString::from_vec(path)) {
            // Writing to memory cannot fail.
            let _ = writeln!(text, "{:x} {}", address - bias, path.display());
        }
    }
    text
}
