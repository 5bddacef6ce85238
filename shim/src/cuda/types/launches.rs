//! What a kernel launch or a kernel node is given.

use graphwarden_core::hash::Geometry;

use super::{Array, ContextHandle, EventHandle, FunctionHandle, StreamHandle};
use crate::cuda::arguments::PointerList;

#[repr(C)]
pub struct LaunchConfig {
    pub geometry: Geometry,
    pub stream: StreamHandle,
    pub(super) attributes: Array<LaunchAttribute>,
    pub(super) attribute_count: u32,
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
    pub(super) const IGNORED: u32 = 0;
    pub(super) const COOPERATIVE: u32 = 2;
    pub const CLUSTER: u32 = 4;
    pub(super) const CLUSTER_POLICY: u32 = 5;
    pub(super) const PROGRAMMATIC: u32 = 6;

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
