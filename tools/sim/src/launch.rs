//! Kernel launches and their arguments.

use std::sync::Arc;

use crate::boundary::Ptr;
use crate::boundary::layout::{Args, Geometry, LaunchConfig};
use crate::cost;
use crate::device::{MAX_BLOCK, MAX_GRID, MAX_SHARED_BYTES, MAX_THREADS_PER_BLOCK};
use crate::engine::Work;
use crate::graph::NodeKind;
use crate::handle::{Context, Function, Stream};
use crate::module::Code;
use crate::ptx::Entry;
use crate::state::Sim;
use crate::status::{Error, Res, require};

const ATTRIBUTE_COOPERATIVE: u32 = 2;
const ATTRIBUTE_PROGRAMMATIC_SERIALIZATION: u32 = 6;

#[derive(Clone)]
pub struct Launch {
    pub function: Function,
    pub code: Arc<Code>,
    pub context: Context,
    pub geometry: Geometry,
    pub args: Vec<u8>,
    pub cooperative: bool,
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

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub cooperative: bool,
    pub programmatic: bool,
}

impl Sim {
    pub fn prepare_launch(
        &self,
        function: Function,
        context: Context,
        geometry: Geometry,
        args: Args,
    ) -> Res<Launch> {
        let function = self.function_or_kernel(function)?;
        let state = self.functions.get(function)?;
        let within = |sizes: [u32; 3], limits: [u32; 3]| {
            sizes.iter().zip(limits).all(|(size, limit)| (1..=limit).contains(size))
        };
        require(within(geometry.grid, MAX_GRID) && within(geometry.block, MAX_BLOCK))?;
        require(geometry.block.iter().product::<u32>() <= MAX_THREADS_PER_BLOCK)?;
        require(geometry.shared_bytes <= MAX_SHARED_BYTES)?;
        Ok(Launch {
            function,
            code: state.code.clone(),
            context: state.context.unwrap_or(context),
            geometry,
            args: read_args(&state.code.entry, args)?,
            cooperative: false,
        })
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
        let context = self.streams.get(stream)?.context;
        let mut launch = self.prepare_launch(function, context, geometry, args)?;
        if launch.context != context {
            return Err(Error::InvalidHandle);
        }
        launch.cooperative = options.cooperative;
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
            match attribute.id {
                ATTRIBUTE_COOPERATIVE => options.cooperative = attribute.value != 0,
                ATTRIBUTE_PROGRAMMATIC_SERIALIZATION => options.programmatic = attribute.value != 0,
                _ => {}
            }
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
