//! Creating nodes from the caller's parameters, and reading and changing those.

use std::sync::Arc;

use super::{Dependencies, NodeKind};
use crate::boundary::Ptr;
use crate::boundary::layout::{
    AllocParams, Args, AttributeValue, BatchParams, ConditionalParams, HostParams, KernelParams,
    KernelParamsV1, Memcpy3d, Memset, NodeParams, PoolProps,
};
use crate::cluster;
use crate::handle::{Event, Exec, Function, Graph, Handle, Node, non_null, null};
use crate::launch::{Launch, Options};
use crate::memory::Address;
use crate::state::Sim;
use crate::status::{Error, Res, require};

/// A node's parameters as the caller gave them, not yet checked.
#[derive(Clone, Copy)]
pub enum NodeSpec {
    Kernel(KernelParams),
    Copy(Memcpy3d),
    Memset(Memset),
    Host(HostParams),
    Child(Graph),
    Empty,
    Wait(Event),
    Record(Event),
    /// Kept as a pointer, because the chosen address is written back.
    Allocate(Ptr<AllocParams>),
    Free(Address),
    /// Kept as a pointer, because the bodies are written back.
    Conditional(Ptr<ConditionalParams>),
    Batch(BatchParams),
    Unknown,
}

impl NodeSpec {
    pub fn read(params: Ptr<NodeParams>) -> Res<NodeSpec> {
        let payload = params.payload();
        Ok(match params.cast::<u32>().read()? {
            0 => NodeSpec::Kernel(payload.cast().read()?),
            // The description follows the flags and a context.
            1 => NodeSpec::Copy(payload.at(2).cast().read()?),
            2 => NodeSpec::Memset(payload.cast().read()?),
            3 => NodeSpec::Host(payload.cast().read()?),
            // Moving a child into its parent, the alternative to cloning it, is not simulated.
            4 if payload.at(1).cast::<u32>().read()? != 0 => return Err(Error::NotSupported),
            4 => NodeSpec::Child(payload.cast().read()?),
            5 => NodeSpec::Empty,
            6 => NodeSpec::Wait(payload.cast().read()?),
            7 => NodeSpec::Record(payload.cast().read()?),
            10 => NodeSpec::Allocate(payload.cast()),
            11 => NodeSpec::Free(payload.cast().read()?),
            13 => NodeSpec::Conditional(payload.cast()),
            12 => NodeSpec::Batch(payload.cast().read()?),
            8 | 9 => return Err(Error::NotSupported),
            _ => return Err(Error::InvalidValue),
        })
    }
}

/// The arguments that a kernel node shows to the caller, who may keep and edit them.
#[derive(Default)]
pub struct LentArgs {
    bytes: Vec<u8>,
    pointers: Vec<usize>,
}

impl LentArgs {
    /// Reuses its buffers, so that pointers from an earlier query stay valid.
    fn lend(&mut self, launch: &Launch) -> Args {
        self.bytes.clone_from(&launch.args);
        let base = self.bytes.as_mut_ptr().expose_provenance();
        self.pointers.clear();
        self.pointers.extend(launch.code.entry.params.iter().map(|param| base + param.offset));
        Args { params: Ptr::lend(&mut self.pointers).cast(), extra: Ptr::null() }
    }
}

impl Sim {
    pub(super) fn build_node(
        &mut self,
        graph: Graph,
        dependencies: Dependencies,
        spec: NodeSpec,
    ) -> Res<Node> {
        let edges = self.read_dependencies(graph, dependencies)?;
        let is_kernel = matches!(spec, NodeSpec::Kernel(_));
        require(is_kernel || edges.iter().all(|edge| !edge.data.is_programmatic()))?;
        let kind = match spec {
            NodeSpec::Child(child) => self.embed(child)?,
            NodeSpec::Free(address) => self.plan_free(graph, address)?,
            NodeSpec::Conditional(params) => self.plan_conditional(params)?,
            NodeSpec::Allocate(params) => {
                let given = params.read()?;
                let allocation =
                    self.plan_allocation(graph, &edges, given.props.device()?, given.size)?;
                params.write(AllocParams { address: allocation.address(), ..given })?;
                NodeKind::Allocate(allocation)
            }
            _ => self.check_spec(spec, Options::default())?,
        };
        self.insert_node(graph, edges, kind)
    }

    /// Checks the parameters of the kinds of node that can be changed.
    fn check_spec(&mut self, spec: NodeSpec, options: Options) -> Res<NodeKind> {
        let known = |event| require(self.events.check(event).is_ok()).map(|()| event);
        Ok(match spec {
            NodeSpec::Wait(event) => NodeKind::Wait(known(event)?),
            NodeSpec::Record(event) => NodeKind::Record(known(event)?),
            NodeSpec::Kernel(params) => {
                NodeKind::Kernel(Arc::new(self.check_kernel(params, options)?))
            }
            NodeSpec::Copy(description) => NodeKind::Copy(self.memory.check_copy(description)?),
            NodeSpec::Memset(memset) => {
                self.memory.check_memset(&memset).map(|_| NodeKind::Memset(memset))?
            }
            NodeSpec::Host(host) => {
                NodeKind::Host(host.function.ok_or(Error::InvalidValue)?, host.data)
            }
            NodeSpec::Child(child) => {
                self.refuse_if_unique(child).map(|()| NodeKind::Child(child))?
            }
            NodeSpec::Empty => NodeKind::Empty,
            NodeSpec::Batch(batch) => {
                self.contexts.check(batch.context)?;
                require(batch.flags == 0 && (1..256).contains(&batch.count))?;
                let operations = batch.operations.read_all(batch.count as usize)?.into_iter();
                NodeKind::Batch(operations.map(|it| self.value_work(it)).collect::<Res<_>>()?)
            }
            NodeSpec::Unknown => NodeKind::Unknown,
            NodeSpec::Allocate(_) | NodeSpec::Free(_) | NodeSpec::Conditional(_) => {
                return Err(Error::NotSupported);
            }
        })
    }

    fn check_kernel(&mut self, params: KernelParams, options: Options) -> Res<Launch> {
        let KernelParamsV1 { function, geometry, args } = params.common;
        let (function, context) = match non_null(function) {
            // Unlike a launch, a node does not take a `CUkernel` in place of a function.
            Some(function) => self.functions.check(function).map(|()| (function, null()))?,
            None => (Function::from_bits(params.kernel.bits()), params.context),
        };
        let context = match self.functions.get(function).map(|state| state.context) {
            Ok(Some(own)) => own,
            _ => self.context_or_current(context)?,
        };
        self.prepare_launch(function, context, geometry, args, options)
    }

    /// New parameters change neither a node's type nor its launch attributes.
    fn check_replacement(&mut self, old: &NodeKind, spec: NodeSpec) -> Res<NodeKind> {
        let new = self.check_spec(spec, old.options().unwrap_or_default())?;
        require(new.code() == old.code()).map(|()| new)
    }

    pub fn set_node_attribute(&mut self, node: Node, attribute: u32, value: AttributeValue) -> Res {
        let NodeKind::Kernel(launch) = &mut self.nodes.get_mut(node)?.kind else {
            return Err(Error::InvalidValue);
        };
        let mut options = launch.options;
        options.set_for_node(attribute, value)?;
        let function = self.functions.get(launch.function)?;
        let cluster = cluster::resolve(function, options.cluster, launch.geometry.grid)?;
        let launch = Arc::make_mut(launch);
        (launch.options, launch.cluster) = (options, cluster);
        Ok(())
    }

    pub fn set_node(&mut self, node: Node, spec: NodeSpec) -> Res {
        let old = self.nodes.get(node)?.kind.clone();
        let mut new = self.check_replacement(&old, spec)?;
        if let (NodeKind::Child(old), NodeKind::Child(child)) = (&old, &new) {
            new = self.embed(*child)?;
            self.discard_graph(*old);
        }
        self.nodes.get_mut(node)?.kind = new;
        Ok(())
    }

    pub fn set_exec_node(&mut self, exec: Exec, node: Node, spec: NodeSpec) -> Res {
        let old = self.frozen(exec, node)?.kind.clone();
        let new = self.check_replacement(&old, spec)?;
        self.update_node(exec, node, new)
    }

    pub fn kernel_params(&mut self, node: Node) -> Res<KernelParams> {
        let state = self.nodes.get_mut(node)?;
        let NodeKind::Kernel(launch) = &state.kind else {
            return Err(Error::InvalidValue);
        };
        let kernel = self.functions.get(launch.function).ok().and_then(|function| function.kernel);
        Ok(KernelParams {
            common: KernelParamsV1 {
                function: launch.function,
                geometry: launch.geometry,
                args: state.lent_args.lend(launch),
            },
            kernel: kernel.unwrap_or_default(),
            context: launch.context,
        })
    }

    pub fn node_kind(&self, node: Node) -> Res<&NodeKind> {
        Ok(&self.nodes.get(node)?.kind)
    }
}

macro_rules! getters {
    ($($name:ident -> $type:ty: $pattern:pat => $value:expr;)*) => {
        impl NodeKind {$(
            pub fn $name(&self) -> Res<$type> {
                match self {
                    $pattern => Ok($value),
                    _ => Err(Error::InvalidValue),
                }
            }
        )*}
    };
}

getters! {
    options -> Options: NodeKind::Kernel(launch) => launch.options;
    copy -> Memcpy3d: NodeKind::Copy(transfer) => transfer.description;
    memset -> Memset: NodeKind::Memset(memset) => *memset;
    host -> HostParams: NodeKind::Host(function, data) => HostParams { function: Some(*function), data: *data };
    child -> Graph: NodeKind::Child(graph) => *graph;
    awaited_event -> Event: NodeKind::Wait(event) => *event;
    recorded_event -> Event: NodeKind::Record(event) => *event;
    freed_address -> Address: NodeKind::Free(allocation) => allocation.address();
    allocation -> AllocParams: NodeKind::Allocate(allocation) =>
        AllocParams::new(PoolProps::on(allocation.device()), allocation.size, allocation.address());
}
