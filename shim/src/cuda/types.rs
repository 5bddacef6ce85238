//! The driver's types, as `cuda.h` lays them out.

use std::ffi::c_void;

use graphwarden_core::hash::Geometry;
pub use graphwarden_core::status::Status;

use super::arguments::PointerList;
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

#[repr(C)]
pub struct LaunchConfig {
    pub geometry: Geometry,
    pub stream: StreamHandle,
    attributes: Array<LaunchAttribute>,
    attribute_count: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct LaunchAttribute {
    pub id: u32,
    padding: u32,
    pub value: [u64; 8],
}

impl LaunchAttribute {
    #[inline]
    pub fn dimensions(&self) -> [u32; 3] {
        [self.value[0] as u32, (self.value[0] >> 32) as u32, self.value[1] as u32]
    }
}

/// The launch attributes that a graph can keep.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Attributes {
    /// It may start before the kernel ahead of it has finished.
    pub programmatic: bool,
    /// Zeros where none is given.
    pub cluster: [u32; 3],
    pub cluster_policy: u32,
}

impl Attributes {
    const IGNORED: u32 = 0;
    const COOPERATIVE: u32 = 2;
    pub const CLUSTER: u32 = 4;
    const CLUSTER_POLICY: u32 = 5;
    const PROGRAMMATIC: u32 = 6;

    /// As the driver takes them, and how many there are.
    pub fn list(&self) -> ([LaunchAttribute; 3], usize) {
        let [x, y, z] = self.cluster.map(u64::from);
        let all = [
            (Self::PROGRAMMATIC, self.programmatic.into(), 0),
            (Self::CLUSTER, x | y << 32, z),
            (Self::CLUSTER_POLICY, self.cluster_policy.into(), 0),
        ];
        let (mut list, mut count) = ([LaunchAttribute::default(); 3], 0);
        for (id, first, second) in all.into_iter().filter(|(_, first, _)| *first != 0) {
            (list[count].id, list[count].value[0], list[count].value[1]) = (id, first, second);
            count += 1;
        }
        (list, count)
    }
}

impl LaunchConfig {
    /// It must not outlive `attributes`.
    pub fn new(geometry: Geometry, stream: StreamHandle, attributes: &[LaunchAttribute]) -> Self {
        let attribute_count = attributes.len() as u32;
        let attributes =
            if attributes.is_empty() { Array(std::ptr::null()) } else { Array::of(attributes) };
        Self { geometry, stream, attributes, attribute_count }
    }

    #[inline]
    fn given(&self) -> &[LaunchAttribute] {
        // SAFETY: the program lends them for the call, and `new` says the same of the shim's own.
        unsafe { self.attributes.slice(self.attribute_count as usize) }
    }

    /// `None` if it has any other, or one that the driver may refuse.
    #[inline]
    pub fn attributes(&self) -> Option<Attributes> {
        let (mut kept, mut ids) = (Attributes::default(), 0u32);
        for attribute @ &LaunchAttribute { id, value: [first, ..], .. } in self.given() {
            let cluster = attribute.dimensions();
            match (id, first as u32) {
                (Attributes::IGNORED, _) => continue,
                (Attributes::COOPERATIVE, 0) => {}
                (Attributes::PROGRAMMATIC, allowed @ (0 | 1)) => kept.programmatic = allowed == 1,
                (Attributes::CLUSTER, _) if !cluster.contains(&0) => kept.cluster = cluster,
                (Attributes::CLUSTER_POLICY, policy) => kept.cluster_policy = policy,
                _ => return None,
            }
            ids = (ids & 1 << id == 0).then_some(ids | 1 << id)?;
        }
        (self.given().len() == self.attribute_count as usize).then_some(kept)
    }

    /// Zeros where none is given.
    #[inline]
    pub fn cluster(&self) -> [u32; 3] {
        let given = self.given().iter().rfind(|it| it.id == Attributes::CLUSTER);
        given.map_or([0; 3], LaunchAttribute::dimensions)
    }

    /// The events that the launch itself records.
    #[inline(always)]
    pub fn events(&self) -> impl Iterator<Item = EventHandle> {
        const PROGRAMMATIC_EVENT: u32 = 7;
        const LAUNCH_COMPLETION_EVENT: u32 = 12;
        self.given()
            .iter()
            .filter(|attribute| {
                matches!(attribute.id, PROGRAMMATIC_EVENT | LAUNCH_COMPLETION_EVENT)
            })
            .map(|attribute| EventHandle(attribute.value[0]))
    }
}

/// The first version of `CUDA_KERNEL_NODE_PARAMS`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct KernelNodeV1 {
    pub function: FunctionHandle,
    pub geometry: Geometry,
    pub parameters: PointerList,
    pub extra: PointerList,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct KernelNode {
    pub v1: KernelNodeV1,
    /// Used where `function` is null.
    pub kernel: FunctionHandle,
    pub context: ContextHandle,
}

impl KernelNode {
    pub fn launch(&self) -> KernelNodeV1 {
        let function = if self.v1.function.0 == 0 { self.kernel } else { self.v1.function };
        KernelNodeV1 { function, ..self.v1 }
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct MemsetNode {
    pub to: u64,
    pub pitch: u64,
    pub value: u32,
    pub element_bytes: u32,
    pub width: u64,
    pub height: u64,
}

impl MemsetNode {
    pub fn row_bytes(&self) -> u64 {
        self.width.wrapping_mul(self.element_bytes.into())
    }

    pub fn bytes(&self) -> u64 {
        self.row_bytes().wrapping_mul(self.height.max(1))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum MemoryType {
    Host,
    Device,
    /// Only the driver knows which.
    Either,
}

/// One end of a copy.
#[derive(Clone, Copy)]
pub struct Side {
    pub place: MemoryType,
    /// Zero for a CUDA array.
    pub address: u64,
}

impl Side {
    pub fn host(address: u64) -> Self {
        Self { place: MemoryType::Host, address }
    }

    pub fn device(address: u64) -> Self {
        Self { place: MemoryType::Device, address }
    }

    pub fn either(address: u64) -> Self {
        Self { place: MemoryType::Either, address }
    }

    fn new(memory_type: u32, host: u64, device: u64, offset: u64) -> Self {
        match memory_type {
            1 => Self::host(host.wrapping_add(offset)),
            2 => Self::device(device.wrapping_add(offset)),
            4 => Self::either(device.wrapping_add(offset)),
            _ => Self::device(0),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Transfer {
    pub to: Side,
    pub from: Side,
    pub bytes: u64,
    /// Whether the bytes are one run at both ends.
    pub dense: bool,
}

impl Transfer {
    pub fn linear(to: Side, from: Side, bytes: u64) -> Self {
        Self { to, from, bytes, dense: true }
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

#[repr(C)]
struct Side2D {
    x: u64,
    y: u64,
    memory_type: u32,
    host: u64,
    device: u64,
    array: u64,
    pitch: u64,
}

#[repr(C)]
pub struct Copy2D {
    from: Side2D,
    to: Side2D,
    width: u64,
    height: u64,
}

impl Copy2D {
    pub fn transfer(&self) -> Transfer {
        let place = |side: &Side2D| {
            Side::new(
                side.memory_type,
                side.host,
                side.device,
                side.y.wrapping_mul(side.pitch).wrapping_add(side.x),
            )
        };
        let bytes = self.width.wrapping_mul(self.height);
        Transfer { to: place(&self.to), from: place(&self.from), bytes, dense: self.height == 1 }
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Side3D {
    x: u64,
    y: u64,
    z: u64,
    level: u64,
    memory_type: u32,
    host: u64,
    device: u64,
    array: u64,
    context: u64,
    pitch: u64,
    height: u64,
}

/// `CUDA_MEMCPY3D`, and `CUDA_MEMCPY3D_PEER`, which has the same layout.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Copy3D {
    from: Side3D,
    to: Side3D,
    extent: [u64; 3],
}

impl Copy3D {
    /// Of a copy between peers.
    pub fn contexts(&self) -> [ContextHandle; 2] {
        [self.to.context, self.from.context].map(ContextHandle)
    }

    pub fn transfer(&self) -> Transfer {
        let place = |side: &Side3D| {
            let row = side.z.wrapping_mul(side.height).wrapping_add(side.y);
            Side::new(
                side.memory_type,
                side.host,
                side.device,
                row.wrapping_mul(side.pitch).wrapping_add(side.x),
            )
        };
        let bytes = self.extent.into_iter().fold(1, u64::wrapping_mul);
        Transfer {
            to: place(&self.to),
            from: place(&self.from),
            bytes,
            dense: self.extent[1..] == [1, 1],
        }
    }
}

const _: () = assert!(size_of::<usize>() == 8 && cfg!(target_endian = "little"));

#[cfg(test)]
pub mod layouts;
