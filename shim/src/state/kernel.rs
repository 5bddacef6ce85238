//! Kernels: who they are, and what their arguments may point to.

pub mod modules;
mod plain;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, OnceLock};

use graphwarden_core::event::{Event, KernelNamed, NumberType, Reference};
use graphwarden_core::graph::operands::{Family, Operand};
use graphwarden_core::graph::signature::{ParameterType, parameter_types};
use graphwarden_core::graph::{Access, Cluster, Graph, KernelAttributes, Role};
use graphwarden_core::hash::{KernelId, Op};
use graphwarden_core::label::{is_collective, may_receive};
use graphwarden_core::trace::{Line, Trace, may_be_address};

use super::graph::shadow::NewNode;
use super::registry::{Cache, Object, Registry, Retired};
use crate::cuda::arguments::{Counts, Gathered, Layout, Parameter};
use crate::cuda::nodes::kernels;
use crate::cuda::nodes::limits::Limits;
use crate::cuda::{FunctionHandle, KernelNodeV1, arguments, driver};
use crate::sys::lock;
use crate::telemetry::EventWriter;
use plain::PlainKernels;

pub static KERNELS: Registry<FunctionHandle, Kernel> = Registry::new();
static INTEGER_FILLS: Mutex<Vec<KernelId>> = Mutex::new(Vec::new());

static HAS_CLUSTERS: AtomicBool = AtomicBool::new(false);
static COUNT: AtomicU32 = AtomicU32::new(0);

/// How many kernels have been met.
pub fn count() -> u32 {
    COUNT.load(Relaxed)
}

/// Whether any node has been given a cluster. Until then the driver is not asked for a node's.
pub fn has_clusters() -> bool {
    HAS_CLUSTERS.load(Relaxed)
}

/// A node has been given this launch attribute.
#[inline]
pub fn note_cluster(blocks: [u32; 3]) {
    if blocks.iter().any(|&size| size > 1) && !has_clusters() {
        HAS_CLUSTERS.store(true, Relaxed);
    }
}

static COLLECTIVES: Mutex<Vec<KernelId>> = Mutex::new(Vec::new());

/// Whether the process has used one of NCCL's kernels.
pub fn has_collectives() -> bool {
    !lock(&COLLECTIVES).is_empty()
}

pub fn is_nccls(kernel: KernelId) -> bool {
    lock(&COLLECTIVES).contains(&kernel)
}

/// Whether the graph has one of them.
pub fn has_collectives_in(graph: &Graph) -> bool {
    let all = lock(&COLLECTIVES);
    graph.nodes.iter().any(|node| matches!(node.role, Role::Kernel(op) if all.contains(&op.kernel)))
}

/// Whether it is PyTorch's `fill_` of a tensor of `int64`.
pub fn is_integer_fill(kernel: KernelId) -> bool {
    lock(&INTEGER_FILLS).contains(&kernel)
}

/// A launch reads the fields in this order, as far as it needs to.
#[repr(C)]
pub struct Kernel {
    retired: Retired,
    is_described: bool,
    /// It is NCCL's, or has been given the host's memory to poll. So each launch is looked at.
    pub may_poll: AtomicBool,
    /// `--auto-graph`'s number for the shape that it was last launched in.
    pub likely_validated: AtomicU32,
    pub id: KernelId,
    /// Whether it is a broadcast or a receive. `None` unless it is one of NCCL's.
    pub may_receive: Option<bool>,
    family: Family,
    types: OnceLock<Option<Box<[ParameterType]>>>,
    /// Empty where the driver cannot tell.
    layout: Layout,
    /// Of a node that has no launch attributes.
    pub attributes: KernelAttributes,
    name: Vec<u8>,
}

impl Object for Kernel {
    fn retired(&self) -> &Retired {
        &self.retired
    }
}

#[derive(Default)]
#[repr(C)]
pub struct Kernels {
    plain: PlainKernels,
    cache: Cache<FunctionHandle, Kernel, 512>,
}

/// A module has been unloaded, or a context destroyed, so any handle may be given to another kernel.
pub fn retire_all() {
    KERNELS.retire_where(|_| true);
    plain::invalidate();
}

impl Kernels {
    pub fn is_empty(&self) -> bool {
        self.cache.is_empty()
    }

    /// Of one that this thread has launched before, and whose arguments need not be read.
    #[inline(always)]
    pub fn plain_id(&mut self, handle: FunctionHandle) -> Option<KernelId> {
        self.plain.get(handle).or_else(|| self.add_plain(handle))
    }

    #[cold]
    fn add_plain(&mut self, handle: FunctionHandle) -> Option<KernelId> {
        self.plain.add(handle, || {
            let kernel = self.cache.get(handle, || None)?;
            (!kernel.may_poll.load(Relaxed)).then_some(kernel.id)
        })
    }

    #[inline(always)]
    pub fn known(&self, handle: FunctionHandle) -> Option<&Arc<Kernel>> {
        self.cache.known(handle)
    }

    #[inline]
    pub fn of(&mut self, launch: &KernelNodeV1, out: &mut EventWriter) -> Option<&Arc<Kernel>> {
        self.cache
            .get(launch.function, || KERNELS.get(launch.function).or_else(|| learn(launch, out)))
    }
}

impl Kernel {
    pub fn note_may_poll(&self) {
        if !self.may_poll.swap(true, Relaxed) {
            plain::invalidate();
        }
    }

    /// Hashes a launch. `found` gets its `wanted` argument words.
    #[inline(always)]
    fn scan(
        &self,
        launch: &KernelNodeV1,
        wanted: impl Fn(u64) -> bool + Copy,
        mut found: impl FnMut(Access),
    ) -> (Op, Counts) {
        let rows = launch.geometry.grid[1];
        let (arguments, counts) = self.layout.scan(launch, wanted, |address, parameter, word| {
            let in_struct = word.is_some();
            let declared = if in_struct { None } else { self.type_of(parameter) };
            let writes = declared.map(|it| it == ParameterType::Pointer);
            let operand = match (word, declared) {
                (Some(word), _) => {
                    self.family.operand(parameter, word, self.layout()[parameter].bytes, rows)
                }
                // An array of one pointer, or a functor, has the size of a pointer.
                _ if self.family == Family::Contiguous => {
                    self.family.operand(parameter, 0, 8, rows)
                }
                (_, Some(ParameterType::ConstPointer)) => Operand::Read,
                // One that is not `const` may still be only read.
                _ => Operand::Parameter,
            };
            found(Access {
                address,
                reference: if in_struct { Reference::INFERRED } else { Reference::DIRECT },
                writes: writes == Some(true),
                is_untyped: writes.is_none(),
                operand,
                ..Access::default()
            });
        });
        (Op::kernel(self.id, launch.geometry, arguments), counts)
    }

    /// The same hash. `None` if an argument word is `wanted`.
    #[inline(always)]
    pub fn hash(&self, launch: &KernelNodeV1, wanted: impl Fn(u64) -> bool + Copy) -> Option<Op> {
        let mut any = false;
        let (arguments, _) = self.layout.scan(launch, wanted, |_, _, _| any = true);
        (!any).then(|| Op::kernel(self.id, launch.geometry, arguments))
    }

    /// Hashes a launch, and adds its `wanted` argument words to `accesses`.
    pub fn describe(
        &self,
        launch: &KernelNodeV1,
        wanted: impl Fn(u64) -> bool + Copy,
        accesses: &mut Vec<Access>,
    ) -> Op {
        let first = accesses.len();
        let (op, Counts(counts)) = self.scan(launch, wanted, |access| accesses.push(access));
        accesses[first..].iter_mut().for_each(|access| access.counts = counts);
        op
    }

    /// The same for a node of a shadow. `cluster` is its launch attribute.
    #[inline(never)]
    pub fn describe_node(
        &self,
        launch: &KernelNodeV1,
        cluster: [u32; 3],
        node: &mut NewNode,
    ) -> Role {
        let (op, Counts(counts)) = self.scan(launch, may_be_address, |access| node.add(access));
        node.set_counts(counts);
        node.kernel = self.attributes;
        if cluster != [0; 3] {
            note_cluster(cluster);
            node.kernel.cluster = self.attributes.cluster.with_attribute(cluster);
        }
        Role::Kernel(op)
    }

    /// A copy of the arguments, with the size of the buffer if they came as one. `None` if they cannot
    /// be copied.
    #[inline(always)]
    pub fn save_arguments<'a>(
        &self,
        launch: &KernelNodeV1,
        room: &'a mut Gathered,
    ) -> Option<(&'a [u64], Option<u32>)> {
        self.is_described.then(|| self.layout.save(launch, room))?
    }

    #[cold]
    pub fn list(&self, launch: &KernelNodeV1, trace: &mut Trace) {
        trace.add(Line::Geometry(launch.geometry));
        arguments::of(self.layout(), &launch.parameters, &launch.extra)
            .for_each(|(_, argument)| trace.add_argument(argument));
    }

    pub fn description(&self) -> Event {
        Event::new(0, KernelNamed { kernel: self.id }, &self.name)
    }

    /// Mangled.
    pub fn name(&self) -> &[u8] {
        &self.name
    }

    /// `None` for a pointer or a struct, and where a mangled name cannot be read.
    pub fn number_type(&self, parameter: usize) -> Option<NumberType> {
        match self.type_of(parameter) {
            Some(ParameterType::Integer) => Some(NumberType::INTEGER),
            Some(ParameterType::Float) => Some(NumberType::FLOAT),
            None if !self.name.starts_with(b"_Z") => Some(NumberType::UNKNOWN),
            _ => None,
        }
    }

    pub fn layout(&self) -> &[Parameter] {
        self.layout.parameters()
    }

    pub fn takes_pointer(&self, parameter: usize) -> bool {
        matches!(
            self.type_of(parameter),
            Some(ParameterType::Pointer | ParameterType::ConstPointer)
        )
    }

    /// `None` where the kernel's name does not tell.
    #[inline(always)]
    fn type_of(&self, parameter: usize) -> Option<ParameterType> {
        let types = self.types.get_or_init(|| {
            parameter_types(&self.name).filter(|it| it.len() == self.layout().len()).map(Vec::into)
        });
        types.as_ref()?.get(parameter).copied()
    }
}

#[cold]
fn learn(launch: &KernelNodeV1, out: &mut EventWriter) -> Option<Arc<Kernel>> {
    let handle = launch.function;
    if handle.0 == 0 {
        return None;
    }
    let (kind, name) = kernels::identify(handle, modules::likely_type(handle)).unzip();
    let layout = kind.and_then(|kind| driver::relaxed(|| kernels::parameters(launch, kind)));
    // A driver that can describe kernels, and not this one, is about to refuse the handle.
    if name.is_none() && layout.is_none() && driver::describes_parameters() {
        return None;
    }
    let name = name.unwrap_or_else(|| format!("{:#x}", handle.0).into_bytes());
    let id = KernelId::of(&name);
    out.emit_named(&KernelNamed { kernel: id }, &name);
    COUNT.fetch_add(1, Relaxed);
    if is_collective(&name) && !is_nccls(id) {
        lock(&COLLECTIVES).push(id);
    }
    if String::from_utf8_lossy(&name).contains("11FillFunctorIlE") && !is_integer_fill(id) {
        lock(&INTEGER_FILLS).push(id);
    }
    let attributes = driver::relaxed(|| {
        let module = modules::add_kernel(handle, kind.unwrap_or(modules::likely_type(handle)), id);
        let required =
            Limits::of(kind.map(|kind| (handle, kind))).and_then(|it| it.required_cluster());
        KernelAttributes {
            module: module.unwrap_or_default(),
            cluster: required.map(Cluster::required).unwrap_or_default(),
        }
    });
    let kernel = Kernel {
        attributes,
        retired: Retired::default(),
        id,
        family: Family::of(&name, &Vec::from_iter(layout.iter().flatten().map(|it| it.bytes))),
        is_described: layout.is_some(),
        likely_validated: AtomicU32::new(0),
        may_poll: is_collective(&name).into(),
        may_receive: is_collective(&name).then(|| may_receive(&name)),
        layout: Layout::new(layout.unwrap_or_default()),
        name,
        types: OnceLock::new(),
    };
    Some(KERNELS.get_or_insert(handle, || Arc::new(kernel)))
}
