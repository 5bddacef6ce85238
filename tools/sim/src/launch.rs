//! Kernel launches and their arguments.

use std::sync::Arc;

use crate::boundary::Ptr;
use crate::boundary::layout::{Args, AttributeValue, Geometry, LaunchConfig};
use crate::device::{MAX_BLOCK, MAX_GRID, MAX_THREADS_PER_BLOCK};
use crate::engine::Work;
use crate::function::MAX_DYNAMIC_SHARED_BYTES;
use crate::graph::NodeKind;
use crate::handle::{Context, Function, Stream};
use crate::module::Code;
use crate::ptx::Entry;
use crate::state::{Id, Sim};
use crate::status::{Error, Res, require};
use crate::{cluster, cost};

const ATTRIBUTE_COOPERATIVE: u32 = 2;
const ATTRIBUTE_CLUSTER_SIZE: u32 = 4;
const ATTRIBUTE_CLUSTER_POLICY: u32 = 5;
const ATTRIBUTE_PROGRAMMATIC_SERIALIZATION: u32 = 6;
const LAST_CLUSTER_POLICY: u32 = 2;

#[derive(Clone)]
pub struct Launch {
    pub function: Function,
    pub code: Arc<Code>,
    pub context: Context,
    /// Tells the context from what has its handle after a reset.
    pub context_id: Id,
    pub geometry: Geometry,
    pub args: Vec<u8>,
    pub options: Options,
    /// The cluster size that the kernel sees, whether the launch or the function chose it.
    pub cluster: [u32; 3],
}

impl Launch {
    /// A parameter of at most eight bytes.
    pub fn integer(&self, index: usize) -> u64 {
        let param = self.code.entry.params[index];
        self.field(param.offset, param.size)
    }

    /// At most eight bytes of the arguments.
    pub fn field(&self, offset: usize, size: usize) -> u64 {
        let bytes = &self.args[offset..][..size];
        bytes.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte))
    }
}

/// The launch attributes that are simulated.
#[derive(Clone, Copy, Default)]
pub struct Options {
    pub cooperative: bool,
    programmatic: bool,
    pub cluster: [u32; 3],
    cluster_policy: u32,
}

impl Options {
    pub fn cooperative() -> Self {
        Self { cooperative: true, ..Self::default() }
    }

    fn set(&mut self, attribute: u32, value: AttributeValue) -> Res {
        match attribute {
            ATTRIBUTE_COOPERATIVE => self.cooperative = value[0] != 0,
            ATTRIBUTE_CLUSTER_SIZE => self.cluster = value,
            ATTRIBUTE_CLUSTER_POLICY => self.cluster_policy = value[0],
            ATTRIBUTE_PROGRAMMATIC_SERIALIZATION => self.programmatic = value[0] != 0,
            _ => {}
        }
        require(self.cluster_policy <= LAST_CLUSTER_POLICY)
    }

    pub fn set_for_node(&mut self, attribute: u32, value: AttributeValue) -> Res {
        // In a graph, that is a property of an edge.
        require(attribute != ATTRIBUTE_PROGRAMMATIC_SERIALIZATION)?;
        self.set(attribute, value)
    }

    pub fn get_for_node(&self, attribute: u32) -> Res<AttributeValue> {
        match attribute {
            ATTRIBUTE_COOPERATIVE => Ok([self.cooperative.into(), 0, 0]),
            ATTRIBUTE_CLUSTER_SIZE => Ok(self.cluster),
            ATTRIBUTE_CLUSTER_POLICY => Ok([self.cluster_policy, 0, 0]),
            ATTRIBUTE_PROGRAMMATIC_SERIALIZATION => Err(Error::InvalidValue),
            _ => Ok([0; 3]),
        }
    }
}

impl Sim {
    pub fn prepare_launch(
        &self,
        function: Function,
        context: Context,
        geometry: Geometry,
        args: Args,
        options: Options,
    ) -> Res<Launch> {
        let function = self.function_or_kernel(function)?;
        let state = self.functions.get(function)?;
        let within = |sizes: [u32; 3], limits: [u32; 3]| {
            sizes.iter().zip(limits).all(|(size, limit)| (1..=limit).contains(size))
        };
        require(within(geometry.grid, MAX_GRID) && within(geometry.block, MAX_BLOCK))?;
        require(geometry.block.iter().product::<u32>() <= MAX_THREADS_PER_BLOCK)?;
        require(geometry.shared_bytes <= state.attribute(MAX_DYNAMIC_SHARED_BYTES) as u32)?;
        let context = state.context.unwrap_or(self.owner(context));
        Ok(Launch {
            function,
            code: state.code.clone(),
            context,
            context_id: self.contexts.get(context)?.id,
            geometry,
            args: read_args(&state.code.entry, args)?,
            options,
            cluster: cluster::resolve(state, options.cluster, geometry.grid)?,
        })
    }

    /// Fails once the launch's module or context has gone, though their handles may be back.
    pub fn check_loaded(&self, launch: &Launch) -> Res {
        let code = &self.functions.get(launch.function)?.code;
        let context_id = self.contexts.get(launch.context)?.id;
        let loaded = Arc::ptr_eq(code, &launch.code) && context_id == launch.context_id;
        loaded.then_some(()).ok_or(Error::InvalidHandle)
    }

    pub fn launch(
        &mut self,
        function: Function,
        geometry: Geometry,
        stream: Stream,
        args: Args,
        options: Options,
    ) -> Res {
        let stream = self.stream_for_work(stream)?;
        let context = self.owner(self.streams.get(stream)?.context);
        let launch = self.prepare_launch(function, context, geometry, args, options)?;
        if launch.context != context {
            return Err(Error::InvalidHandle);
        }
        let launch = Arc::new(launch);
        if self.is_capturing(stream) {
            return self.capture_node(stream, NodeKind::Kernel(launch), options.programmatic);
        }
        self.cost += cost::KERNEL_LAUNCH;
        self.submit(stream, Work::Kernel(launch)).map(drop)
    }

    pub fn launch_configured(
        &mut self,
        config: LaunchConfig,
        function: Function,
        args: Args,
    ) -> Res {
        let mut options = Options::default();
        for attribute in config.attributes.read_all(config.attribute_count as usize)? {
            options.set(attribute.id, attribute.value)?;
        }
        self.launch(function, config.geometry, config.stream, args, options)
    }
}

fn read_args(entry: &Entry, args: Args) -> Res<Vec<u8>> {
    let mut bytes = vec![0; entry.param_bytes()];
    if args.extra.is_null() {
        for (index, param) in entry.params.iter().enumerate() {
            args.params.at(index).read()?.read_into(&mut bytes[param.offset..][..param.size])?;
        }
    } else {
        require(args.params.is_null())?;
        let (buffer, size) = read_extra(args.extra)?;
        require(size >= bytes.len())?;
        buffer.read_into(&mut bytes)?;
    }
    Ok(bytes)
}

/// Finds the argument buffer and its size in a list of keys and values.
fn read_extra(mut extra: Ptr<Ptr<u8>>) -> Res<(Ptr<u8>, usize)> {
    const END: usize = 0;
    const BUFFER_POINTER: usize = 1;
    const BUFFER_SIZE: usize = 2;
    let (mut buffer, mut size) = (Ptr::null(), 0);
    loop {
        match extra.cast::<usize>().read()? {
            END => return Ok((buffer, size)),
            BUFFER_POINTER => buffer = extra.at(1).read()?,
            BUFFER_SIZE => size = extra.at(1).read()?.cast().read()?,
            _ => return Err(Error::InvalidValue),
        }
        extra = extra.at(2);
    }
}
