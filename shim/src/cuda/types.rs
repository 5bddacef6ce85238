//! The driver's types, as `cuda.h` lays them out.

mod copies;
mod launches;

use std::ffi::c_void;

pub use graphwarden_core::status::Status;

pub use self::copies::*;
pub use self::launches::*;
use super::real::{Bypass, Outcome};

macro_rules! handles {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[repr(transparent)]
        pub struct $name(pub u64);

        impl From<$name> for u64 {
            #[inline(always)]
            fn from(handle: $name) -> Self {
                handle.0
            }
        }
    )*};
}
handles!(
    ContextHandle,
    StreamHandle,
    EventHandle,
    FunctionHandle,
    ModuleHandle,
    GraphHandle,
    NodeHandle,
    ExecHandle,
    PoolHandle
);

impl StreamHandle {
    pub const LEGACY: Self = Self(1);
    pub const PER_THREAD: Self = Self(2);
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Device(pub i32);

/// `CUstreamCaptureStatus`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct CaptureStatus(u32);

impl CaptureStatus {
    pub const NONE: Self = Self(0);
    pub const ACTIVE: Self = Self(1);
    pub const INVALIDATED: Self = Self(2);
}

/// A parameter that is passed on and never looked at.
pub type Opaque = *mut c_void;

// A callback may end its thread, as Python's do at exit, which unwinds through the trampoline.
pub type HostFunction = unsafe extern "C-unwind" fn(Opaque);
pub type StreamCallback = unsafe extern "C-unwind" fn(StreamHandle, Status, Opaque);

/// `CUmemLocation`, which is passed by value.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Location([u32; 2]);

/// `CUipcEventHandle` or `CUipcMemHandle`, which is passed by value.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct IpcHandle([u8; 64]);

/// The flag of `cuEventRecordWithFlags` that makes a capture add a node.
pub const EVENT_EXTERNAL: u32 = 1;

/// The start of `CUDA_GRAPH_INSTANTIATE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Instantiation {
    flags: u64,
    stream: StreamHandle,
}

impl Instantiation {
    const UPLOAD: u64 = 2;

    pub fn upload_stream(self) -> Option<StreamHandle> {
        (self.flags & Self::UPLOAD != 0).then_some(self.stream)
    }
}

/// `CUgraphExecUpdateResultInfo`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct UpdateResultInfo {
    result: u32,
    nodes: [NodeHandle; 2],
}

/// Where either version of an update puts its result, and the nodes at fault.
#[derive(Clone, Copy)]
pub enum UpdateResult {
    Apart(Out<u32>, Out<NodeHandle>),
    InStruct(Out<UpdateResultInfo>),
}

impl UpdateResult {
    pub fn code(self) -> Out<u32> {
        match self {
            Self::Apart(code, _) => code,
            Self::InStruct(info) => Out(info.0.cast()),
        }
    }

    pub fn is_whole(self) -> bool {
        !self.code().is_null() && !matches!(self, Self::Apart(_, node) if node.is_null())
    }

    pub fn set_success(self) {
        match self {
            Self::Apart(code, node) => _ = (code.set(0), node.set(NodeHandle::default())),
            Self::InStruct(info) => info.set(UpdateResultInfo::default()),
        }
    }
}

/// Where the program wants a result. Only a hook's caller makes one.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    /// For use once the driver has succeeded, and so has written it.
    pub fn get(self) -> Option<T> {
        // SAFETY: the caller of the hook lends the pointer for the length of the call.
        (!self.0.is_null()).then(|| unsafe { self.0.read() })
    }

    /// The same for a handler, which has nothing to follow without it.
    pub fn read(self) -> Outcome<T> {
        self.get().ok_or(Bypass::NullPointer)
    }

    pub fn set(self, value: T) {
        if !self.0.is_null() {
            // SAFETY: as in `get`.
            unsafe { self.0.write(value) }
        }
    }

    pub fn null() -> Self {
        Self(std::ptr::null_mut())
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// # Safety
    /// The program has lent room for `len` results, and the call has not returned.
    pub unsafe fn slice<'a>(self, len: usize) -> &'a mut [T] {
        if self.0.is_null() || !self.0.is_aligned() {
            return &mut [];
        }
        // SAFETY: the caller vouches for the length and the lifetime.
        unsafe { std::slice::from_raw_parts_mut(self.0, len) }
    }
}

/// An array whose length is another parameter of the same call.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Array<T>(*const T);

impl<T> Array<T> {
    pub fn of(items: &[T]) -> Self {
        Self(items.as_ptr())
    }

    /// # Safety
    /// `len` is the length that the program gave with it, and the call has not returned.
    pub unsafe fn slice<'a>(self, len: usize) -> &'a [T] {
        if self.0.is_null() || !self.0.is_aligned() {
            return &[];
        }
        // SAFETY: the caller vouches for the length and the lifetime.
        unsafe { std::slice::from_raw_parts(self.0, len) }
    }
}

/// `CUgraphEdgeData`. Zero is an ordinary edge.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(C)]
pub struct EdgeData([u8; 8]);

impl EdgeData {
    /// From a kernel's programmatic port.
    pub const PROGRAMMATIC: Self = Self([1, 0, 1, 0, 0, 0, 0, 0]);
}

const _: () = assert!(size_of::<usize>() == 8 && cfg!(target_endian = "little"));

#[cfg(test)]
pub mod layouts;
