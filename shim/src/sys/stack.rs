//! Walks the calling thread's stack. The daemon turns the addresses into names.

pub mod blocked;
pub mod copy;
pub mod fingerprint;

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::ffi::OsStringExt;

use super::python::frames::OWN_FOR_LINE;
use super::{forks, loaded_files, python};
use fingerprint::{Fingerprint, LiveStack, with_live_stack};

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIPInfo(context: *mut c_void, was_interrupted: &mut c_int) -> usize;
    /// The canonical frame address of the frame's callee, which is the frame's own stack pointer.
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
    fn _Unwind_GetGR(context: *mut c_void, register: c_int) -> usize;
}

/// DWARF's number for `rbp` or `x29`.
const FRAME_POINTER: c_int = if cfg!(target_arch = "x86_64") { 6 } else { 29 };

/// A frame's registers at the call that it is making.
struct Frame {
    address: usize,
    stack_pointer: usize,
    /// Any value, where the function uses the register for something else.
    frame_pointer: usize,
    /// It is making no call, since a signal has arrived.
    was_interrupted: bool,
}

#[derive(Clone, Default, Hash)]
pub struct Stack {
    /// Return addresses, innermost first.
    native: Vec<usize>,
    /// Already text, since a code object need not outlive its frame.
    python: Vec<u8>,
}

pub fn walk(most_frames: usize) -> Stack {
    let mut stack = Stack::default();
    with_live_stack(&mut |live| stack = walk_from(live, most_frames).0);
    stack
}

/// Without its native frames.
pub fn of_python(most_own: usize) -> Stack {
    Stack { native: Vec::new(), python: python::frames::text(python::frames(), most_own) }
}

pub fn walk_from(live: &LiveStack, most_frames: usize) -> (Stack, Option<Fingerprint>) {
    struct Walk {
        frames: Vec<Frame>,
        most_frames: usize,
        start: usize,
    }
    extern "C" fn visit(context: *mut c_void, walk: *mut c_void) -> c_int {
        let mut was_interrupted = 0;
        // SAFETY: the unwinder lends the context for this call, and `walk` is the one below. Callees
        // preserve the frame pointer register, so the unwinder knows it in every frame.
        let (frame, walk) = unsafe {
            let frame = Frame {
                address: _Unwind_GetIPInfo(context, &mut was_interrupted),
                stack_pointer: _Unwind_GetCFA(context),
                frame_pointer: _Unwind_GetGR(context, FRAME_POINTER),
                was_interrupted: was_interrupted != 0,
            };
            (frame, &mut *walk.cast::<Walk>())
        };
        // The frames of the walk itself are dropped.
        if walk.frames.len() == 1 && frame.stack_pointer <= walk.start {
            walk.frames.clear();
        }
        walk.frames.push(frame);
        (walk.frames.len() == walk.most_frames).into()
    }
    let mut walk =
        Walk { frames: Vec::with_capacity(most_frames), most_frames, start: live.start() };
    // Before glibc 2.35 the unwinder finds its tables with `dl_iterate_phdr`.
    // SAFETY: the unwinder only reads the stack, and stops at a frame that it has no table for.
    forks::between_forks(|| unsafe { _Unwind_Backtrace(visit, (&raw mut walk).cast()) });
    let native = walk.frames.iter().map(|frame| frame.address).collect();
    (Stack { native, ..of_python(OWN_FOR_LINE) }, live.fingerprint(&walk.frames))
}

/// For each address, the load bias and the path of the file that holds it. Our own file is left out.
fn files_of(addresses: &[usize]) -> Vec<Option<(usize, Vec<u8>)>> {
    let mut found = vec![None; addresses.len()];
    let mut search = |file: &libc::dl_phdr_info| {
        // SAFETY: the loader lends a valid description.
        let (segments, path) = unsafe {
            let segments = std::slice::from_raw_parts(file.dlpi_phdr, file.dlpi_phnum.into());
            (segments, CStr::from_ptr(file.dlpi_name))
        };
        let holds = |address: usize| {
            let offset = (address as u64).wrapping_sub(file.dlpi_addr);
            let mut loaded = segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD);
            loaded.any(|segment| offset.wrapping_sub(segment.p_vaddr) < segment.p_memsz)
        };
        if !holds(locate as *const () as usize) {
            for (found, _) in found.iter_mut().zip(addresses).filter(|(_, at)| holds(**at)) {
                *found = Some((file.dlpi_addr as usize, path.to_bytes().into()));
            }
        }
        false
    };
    forks::between_forks(|| loaded_files::each_file(&mut search));
    found
}

/// A hash that is the same in every run of the program. CPython's own frames are left out: they
/// change as it specialises a function.
pub fn call_site(Stack { native, python }: &Stack) -> u64 {
    const MOST_FRAMES: usize = 24;
    let in_files = native.iter().zip(files_of(native)).filter_map(|(address, file)| {
        let (bias, path) = file?;
        Some((address - bias, loaded_files::file_name(&String::from_utf8_lossy(&path))))
    });
    let is_interpreter = |name: &str| {
        !python.is_empty() && (name.starts_with("libpython") || name == loaded_files::file_name(""))
    };
    let frames = in_files.take(MOST_FRAMES).take_while(|(_, name)| !is_interpreter(name));
    let mut hasher = DefaultHasher::new();
    (python, Vec::from_iter(frames)).hash(&mut hasher);
    hasher.finish()
}

/// Whether a frame is in a file that has `part` in its name.
pub fn passes_through(stack: &Stack, part: &str) -> bool {
    let mut paths = files_of(&stack.native).into_iter().flatten().map(|(_, path)| path);
    paths.any(|path| loaded_files::file_name(&String::from_utf8_lossy(&path)).contains(part))
}

/// The text of a `StackSeen` event with only the Python frames, if there are any.
pub fn python_frames(stack: &Stack) -> Option<Vec<u8>> {
    (!stack.python.is_empty()).then(|| stack.python.clone())
}

/// The text of a `StackSeen` event, without the shim's own frames.
pub fn locate(Stack { native, python }: &Stack) -> Vec<u8> {
    let mut text = python.clone();
    if native.is_empty() {
        return text;
    }
    // A return address may already belong to the next line.
    let addresses = Vec::from_iter(native.iter().map(|address| address.saturating_sub(1)));
    // Most frames share a few files, and resolving a path takes a system call for each component.
    let mut resolved = BTreeMap::new();
    for (address, file) in addresses.iter().zip(files_of(&addresses)) {
        let Some((bias, path)) = file else { continue };
        // The loader has no name for the program itself, and keeps a relative one as it was given.
        let path = if path.is_empty() { b"/proc/self/exe".into() } else { path };
        let path = resolved.entry(std::ffi::OsString::from_vec(path));
        if let Ok(path) = path.or_insert_with_key(|path| std::fs::canonicalize(path)) {
            // Writing to memory cannot fail.
            let _ = writeln!(text, "{:x} {}", address - bias, path.display());
        }
    }
    text
}
