//! Stands in for the functions that close an NCCL communicator, to tell who waits in them, and for the
//! collectives, to learn which communicators a capture has used.
//!
//! They are not exported: a process can have several copies of NCCL, and only the loader knows which
//! one a file means. So the stand-in goes where the loader's answer is, and leads to that.

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;

use super::entry::with_thread;
use super::thread::Thread;
use crate::checks::waits::closing;
use crate::cuda::StreamHandle;
use crate::state::captures;
use crate::sys::imports;

const SLOTS: usize = 20;

/// Functions with one number of parameters, of which each is an integer or a pointer.
struct Family {
    names: &'static [&'static CStr],
    stand_ins: fn() -> [usize; SLOTS],
    /// The name and the address of the function that each stand-in leads to.
    targets: [OnceLock<(&'static CStr, usize)>; SLOTS],
}

/// `$handler` is given the function's name, the parameters in brackets and the call.
macro_rules! family {
    ($family:ident, $names:expr, $handler:ident($($other:ident),* [$($used:ident),*])) => {
        static $family: Family = {
            extern "C" fn stand_in<const SLOT: usize>($($other: usize,)* $($used: usize),*) -> c_int {
                type Real = extern "C" fn($($other: usize,)* $($used: usize),*) -> c_int;
                let &(name, address) = $family.targets[SLOT].wait();
                // SAFETY: the address is that of the function with this name. Each of its parameters
                // takes one register or word of the stack, which is passed on whole.
                let real = unsafe { std::mem::transmute::<usize, Real>(address) };
                $handler(name, $($used,)* || real($($other,)* $($used),*))
            }
            Family {
                names: &$names,
                stand_ins: || family!(@addresses 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19),
                targets: [const { OnceLock::new() }; SLOTS],
            }
        };
    };
    (@addresses $($slot:literal)*) => { [$(stand_in::<$slot> as *const () as usize),*] };
}

family!(
    CLOSING,
    [c"ncclCommDestroy", c"ncclCommFinalize", c"ncclCommAbort"],
    close([communicator])
);
family!(
    OF_SIX,
    [c"ncclAllGather", c"ncclAlltoAll", c"ncclBcast", c"ncclSend", c"ncclRecv"],
    enqueue(a, b, c, d[communicator, stream])
);
family!(
    OF_SEVEN,
    [c"ncclAllReduce", c"ncclBroadcast", c"ncclReduceScatter", c"ncclGather", c"ncclScatter"],
    enqueue(a, b, c, d, e[communicator, stream])
);
family!(OF_EIGHT, [c"ncclReduce"], enqueue(a, b, c, d, e, f[communicator, stream]));

static FAMILIES: [&Family; 4] = [&CLOSING, &OF_SIX, &OF_SEVEN, &OF_EIGHT];

fn close(name: &'static CStr, communicator: usize, real: impl FnOnce() -> c_int) -> c_int {
    with_thread(|thread| closing::begin(&thread.out, name.to_bytes(), communicator));
    let result = real();
    with_thread(|thread| closing::end(&mut thread.out));
    result
}

fn enqueue(_: &CStr, communicator: usize, stream: usize, real: impl FnOnce() -> c_int) -> c_int {
    let result = real();
    if captures::any_open() {
        with_thread(|Thread { out, streams, captures, .. }| {
            let stream = streams.get(StreamHandle(stream as u64), StreamHandle::LEGACY, out);
            if let Some(capture) = stream.ok().and_then(|it| captures.find(it)) {
                closing::note_captured(capture.began, communicator);
            }
        });
    }
    result
}

fn find(name: &CStr) -> Option<(&'static Family, &'static CStr)> {
    name.to_bytes().starts_with(b"nccl").then_some(())?;
    FAMILIES
        .into_iter()
        .find_map(|family| Some((family, *family.names.iter().find(|it| **it == name)?)))
}

pub fn is_followed(name: &CStr) -> bool {
    find(name).is_some()
}

/// What to give the program in place of `address`. `None` if it has to keep that.
pub fn stand_in_for(name: &CStr, address: usize) -> Option<usize> {
    let (Family { stand_ins, targets, .. }, name) = find(name)?;
    (address != 0 && !stand_ins().contains(&address)).then_some(())?;
    let slot =
        targets.iter().position(|it| *it.get_or_init(|| (name, address)) == (name, address))?;
    Some(stand_ins()[slot])
}

/// For a process that has a capture or a graph, and one of NCCL's kernels. No other is touched.
#[cold]
pub fn redirect_links() {
    static LOADED: AtomicU64 = AtomicU64::new(0);
    imports::redirect_bound(&LOADED, is_followed, stand_in_for);
}
