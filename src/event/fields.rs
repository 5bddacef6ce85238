//! The structures that several kinds of event hold. Their layout is part of the recording format.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::codes::*;
use crate::hash::KernelId;

/// Where and when the program made a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Origin {
    pub time: u64,
    pub thread: ThreadId,
    pub stack: StackId,
}

/// Where the program made a call that it may make at every step.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct CallSite {
    /// Of the two innermost Python lines, or else of the stack's depth. Several stacks can share one.
    pub hash: u32,
    /// Only some of the calls with one hash have it.
    pub stack: StackId,
}

/// A node, as a report names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct NodeName {
    pub kernel: KernelId,
    pub kind: UseKind,
    /// Its number in the graph's drawing.
    pub number: u32,
}

/// An operation on a block of a framework's allocator: an eager one, or a graph's launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct BlockUse {
    /// With `kind`, the operation or the graph's node that names the block.
    pub kernel: KernelId,
    pub kind: UseKind,
    pub direction: Direction,
    /// Where it was submitted.
    pub stack: StackId,
    /// For a graph, its executable and where it was captured.
    pub exec: ExecId,
    pub built: StackId,
    pub reference: Reference,
}

/// A limit of the device or of a kernel that a launch has passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct PassedLimit {
    pub limit: Limit,
    /// 0 to 2 for x, y and z, where the limit is on one dimension.
    pub axis: u32,
    pub asked: u64,
    pub allowed: u64,
}
