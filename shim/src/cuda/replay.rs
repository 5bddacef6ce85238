//! The driver calls of `--auto-graph`. They are made under the launch queue's locks, which is safe
//! because every `call!` is looked up at `cuInit`.

use std::ptr::null;

use graphwarden_core::hash::Geometry;

use super::arguments::{Parameter, PointerList};
use super::driver::{self, call, fetch, relaxed};
use super::{FunctionHandle as F, NodeHandle as N, *};
use crate::sys::library::Library;

/// Function attributes.
pub const MAX_DYNAMIC_SHARED: u32 = 8;
const REQUIRED_CLUSTER: [u32; 3] = [11, 12, 13];

/// The functions used here that came with CUDA 11.8 or later.
const NEWER_FUNCTIONS: [&std::ffi::CStr; 7] = [
    c"cuStreamGetGreenCtx",
    c"cuFuncGetParamInfo",
    c"cuKernelGetFunction",
    c"cuLaunchKernelEx",
    c"cuGraphAddKernelNode_v2",
    c"cuGraphAddDependencies_v2",
    c"cuGraphExecKernelNodeSetParams_v2",
];

pub fn is_supported() -> bool {
    driver::describes_parameters()
        && NEWER_FUNCTIONS.iter().all(|name| Library::in_driver(name) != 0)
}

/// A launch whose arguments are `words`: the buffer, or else each of `layout` padded to whole words.
#[derive(Clone, Copy)]
pub struct SavedLaunch<'a> {
    pub function: FunctionHandle,
    pub geometry: Geometry,
    pub attributes: Attributes,
    pub buffer: Option<u32>,
    pub layout: &'a [Parameter],
    pub words: &'a [u64],
}

impl SavedLaunch<'_> {
    /// Gives `call` the launch in the form in which the program gave it.
    fn with_node<T>(&self, call: impl FnOnce(&KernelNode) -> T) -> T {
        const USUAL: usize = 48;
        let (function, geometry) = (self.function, self.geometry);
        let node = |parameters, extra| KernelNode {
            v1: KernelNodeV1 { function, geometry, parameters, extra },
            ..KernelNode::default()
        };
        if let Some(bytes) = self.buffer {
            let bytes = size_of_val(self.words).min(bytes as usize);
            let list = PointerList::for_buffer(self.words, &bytes);
            return call(&node(PointerList::default(), PointerList::of(&list)));
        }
        let (mut usual, mut many) = ([null(); USUAL], Vec::new());
        let pointers = usual.get_mut(..self.layout.len()).unwrap_or_else(|| {
            many.resize(self.layout.len(), null());
            &mut many
        });
        let mut rest = self.words;
        for (pointer, parameter) in pointers.iter_mut().zip(self.layout) {
            let (argument, after) = rest.split_at(parameter.bytes.div_ceil(8) as usize);
            (*pointer, rest) = (argument.as_ptr().cast(), after);
        }
        call(&node(PointerList::of(pointers), PointerList::default()))
    }
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub shared_bytes: u32,
    /// Zeros where the function asks for none.
    pub cluster: [u32; 3],
}

pub fn is_green(stream: StreamHandle) -> bool {
    let ask =
        |green: &mut u64| call!(cuStreamGetGreenCtx(stream => StreamHandle, green => &mut u64));
    relaxed(|| fetch(ask)) != Some(0)
}

/// A launch's handle may be a `CUkernel`, and a node needs its function in the current context.
pub fn function_of(handle: F) -> Option<F> {
    let first_parameter = || call!(cuFuncGetParamInfo(handle => F, 0 => usize, &mut 0 => &mut usize, &mut 0 => &mut usize));
    relaxed(|| match first_parameter() {
        // The second is for a function without parameters.
        Status::SUCCESS | Status::INVALID_VALUE => Some(handle),
        _ => fetch(|function| call!(cuKernelGetFunction(function => &mut F, handle => F))),
    })
}

pub fn limits(function: F) -> Option<Limits> {
    let attribute =
        |id| fetch(|value| call!(cuFuncGetAttribute(value => &mut u32, id => u32, function => F)));
    relaxed(|| {
        // A GPU without clusters may refuse the query.
        let cluster = REQUIRED_CLUSTER.map(|axis| attribute(axis).unwrap_or(0));
        Some(Limits { shared_bytes: attribute(MAX_DYNAMIC_SHARED)?, cluster })
    })
}

pub fn launch(launch: &SavedLaunch, stream: StreamHandle) -> Status {
    let (attributes, count) = launch.attributes.list();
    let config = LaunchConfig::new(launch.geometry, stream, &attributes[..count]);
    launch.with_node(|KernelNode { v1, .. }| {
        call!(cuLaunchKernelEx(&config => &LaunchConfig, v1.function => F, v1.parameters => PointerList, v1.extra => PointerList))
    })
}

/// A memset or a copy that stays on the device.
#[derive(Clone, Copy)]
pub enum DeviceTransfer {
    Memset { to: u64, value: u32, element_bytes: u32, count: u64 },
    Copy { to: u64, from: u64, bytes: u64 },
}

impl DeviceTransfer {
    pub fn submit(self, on: StreamHandle) -> Status {
        match self {
            Self::Memset { to, value, element_bytes: 1, count } => {
                call!(cuMemsetD8Async(to => u64, value as u8 => u8, count => u64, on => StreamHandle))
            }
            Self::Memset { to, value, element_bytes: 2, count } => {
                call!(cuMemsetD16Async(to => u64, value as u16 => u16, count => u64, on => StreamHandle))
            }
            Self::Memset { to, value, count, .. } => {
                call!(cuMemsetD32Async(to => u64, value => u32, count => u64, on => StreamHandle))
            }
            Self::Copy { to, from, bytes } => {
                call!(cuMemcpyDtoDAsync_v2(to => u64, from => u64, bytes => u64, on => StreamHandle))
            }
        }
    }
}

/// An executable of kernels that follow one another. Its graph is kept for the nodes' handles.
pub struct Chain {
    graph: GraphHandle,
    exec: Option<ExecHandle>,
    nodes: Vec<N>,
}

impl Chain {
    /// By node calls: a capture would make other threads' calls fail.
    pub fn build(launches: &[SavedLaunch]) -> Option<Self> {
        relaxed(|| {
            let graph = fetch(|graph| call!(cuGraphCreate(graph => &mut GraphHandle, 0 => u32)))?;
            let mut chain = Self { graph, exec: None, nodes: Vec::new() };
            launches.iter().try_for_each(|launch| chain.add(launch))?;
            let instantiate = |exec: &mut ExecHandle| call!(cuGraphInstantiateWithFlags(exec => &mut ExecHandle, graph => GraphHandle, 0 => u64));
            chain.exec = Some(fetch(instantiate)?);
            Some(chain)
        })
    }

    fn add(&mut self, launch: &SavedLaunch) -> Option<()> {
        let graph = self.graph;
        let node = launch.with_node(|kernel| {
            fetch(|node| call!(cuGraphAddKernelNode_v2(node => &mut N, graph => GraphHandle, null() => *const N, 0 => usize, kernel => &KernelNode)))
        })?;
        let (attributes, count) = Attributes { programmatic: false, ..launch.attributes }.list();
        for attribute in &attributes[..count] {
            call!(cuGraphKernelNodeSetAttribute(node => N, attribute.id => u32, &attribute.value => &[u64; 8])).ok()?;
        }
        // The first kernel waits for all earlier work, which is more order than it asked for.
        if let Some(previous) = self.nodes.last() {
            let edge = if launch.attributes.programmatic {
                EdgeData::PROGRAMMATIC
            } else {
                EdgeData::default()
            };
            call!(cuGraphAddDependencies_v2(graph => GraphHandle, previous => &N, &node => &N, &edge => &EdgeData, 1 => usize)).ok()?;
        }
        self.nodes.push(node);
        Some(())
    }

    /// Launches that are in flight keep what they had.
    pub fn patch(&self, index: usize, launch: &SavedLaunch) -> Option<()> {
        let (exec, node) = (self.exec?, self.nodes[index]);
        launch.with_node(|kernel| {
            call!(cuGraphExecKernelNodeSetParams_v2(exec => ExecHandle, node => N, kernel => &KernelNode)).ok()
        })
    }

    pub fn launch(&self, stream: StreamHandle) -> Option<()> {
        let exec = self.exec?;
        call!(cuGraphLaunch(exec => ExecHandle, stream => StreamHandle)).ok()
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        relaxed(|| {
            self.exec.into_iter().for_each(nodes::destroy_exec);
            nodes::destroy(self.graph)
        });
    }
}
