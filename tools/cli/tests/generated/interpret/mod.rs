//! Runs a program through the driver API.

#[macro_use]
pub mod boundary;

/// Calls an entry point for a [`Machine`], which notes a failure against the current step.
macro_rules! cu {
    ($machine:expr, $name:ident $args:tt) => {
        $machine.note(call!($machine.program.per_thread_abi, $name $args))
    };
}

/// The same for an entry point whose first parameter receives a word. Gives that word.
macro_rules! make {
    ($machine:expr, $name:ident($($arg:expr),* $(,)?)) => {{
        let mut out = 0u64;
        cu!($machine, $name(&raw mut out, $($arg),*));
        out
    }};
}

mod graphs;
mod work;

use std::collections::BTreeMap;

use graphs::Built;
use work::Kernels;

use crate::program::{
    EVENTS, HostWait, MOST_STEPS, Program, RESULT_SLOTS, RESULTS, Step, StreamKind,
};
use crate::trace::Trace;

const NULL: u64 = 0;
const LEGACY: u64 = 1;
const PER_THREAD: u64 = 2;
const NON_BLOCKING: u32 = 1;
const DISABLE_TIMING: u32 = 2;
const NOT_READY: u32 = 600;
/// `CUmemPoolProps` for pinned memory on device 0.
const ON_DEVICE: [u64; 11] = [1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0];

/// What the programs of one process share.
pub struct Device {
    context: u64,
    kernels: Kernels,
    results: u64,
    /// A word for each step that may be a signal.
    flags: u64,
}

impl Device {
    pub fn open() -> Self {
        let (mut context, mut results, mut flags) = (0u64, 0u64, 0u64);
        assert_eq!(call!(cuInit(0)), 0);
        // The pointers of a faulty program would do harm on a real device.
        assert_eq!(call!(graphwardenSimulatedDriver()), 1);
        assert_eq!(call!(cuDevicePrimaryCtxRetain(&raw mut context, 0)), 0);
        assert_eq!(call!(cuCtxSetCurrent(context)), 0);
        assert_eq!(call!(cuMemAlloc_v2(&raw mut results, 4 * RESULT_SLOTS)), 0);
        assert_eq!(call!(cuMemAlloc_v2(&raw mut flags, 4 * MOST_STEPS)), 0);
        Self { context, kernels: Kernels::load(), results, flags }
    }

    pub fn run(&self, program: &Program) -> Trace {
        let mut machine = Machine::new(self, program);
        let mut trace = Trace::default();
        for (index, step) in program.steps.iter().enumerate() {
            trace.times.push(boundary::new_moment());
            machine.step(index, *step);
            if let Step::Instantiate { graph, .. } = *step {
                let edges = machine.foreign_edges(graph).into_iter();
                trace
                    .foreign_edges
                    .extend(edges.flat_map(|(from, to)| [index, from, to]).map(|word| word as u64));
            }
            trace.statuses.push(machine.status.take().into());
        }
        trace.times.push(boundary::new_moment());
        trace.result = machine.finish();
        trace.statuses.push(machine.status.take().into());
        trace.streams = machine.streams;
        trace.addresses = machine.addresses;
        trace
    }
}

struct Machine<'a> {
    device: &'a Device,
    program: &'a Program,
    /// The first failure of the current step.
    status: std::cell::Cell<u32>,
    streams: Vec<u64>,
    events: Vec<u64>,
    pool: u64,
    addresses: Vec<u64>,
    graphs: BTreeMap<usize, Built>,
    execs: BTreeMap<usize, u64>,
}

impl<'a> Machine<'a> {
    fn new(device: &'a Device, program: &'a Program) -> Self {
        let mut machine = Self {
            device,
            program,
            status: 0.into(),
            streams: Vec::new(),
            events: Vec::new(),
            pool: NULL,
            addresses: vec![0; program.sizes.len()],
            graphs: BTreeMap::new(),
            execs: BTreeMap::new(),
        };
        let stream = |kind: &StreamKind| match kind {
            StreamKind::Legacy => LEGACY,
            StreamKind::PerThread => PER_THREAD,
            StreamKind::Blocking => make!(machine, cuStreamCreate(0)),
            StreamKind::NonBlocking => make!(machine, cuStreamCreate(NON_BLOCKING)),
        };
        machine.streams = program.streams.iter().map(stream).collect();
        machine.events =
            (0..EVENTS).map(|_| make!(machine, cuEventCreate(DISABLE_TIMING))).collect();
        machine.pool = make!(machine, cuMemPoolCreate(ON_DEVICE.as_ptr()));
        machine.addresses[RESULTS] = device.results;
        cu!(machine, cuMemsetD32_v2(device.results, 0, RESULT_SLOTS));
        cu!(machine, cuMemsetD32_v2(device.flags, 0, MOST_STEPS));
        cu!(machine, cuCtxSynchronize());
        machine
    }

    fn note(&self, status: u32) {
        if self.status.get() == 0 {
            self.status.set(status);
        }
    }

    /// The default stream of the program's ABI goes by its null name on every other step.
    fn handle(&self, stream: usize, step: usize) -> u64 {
        let default = if self.program.per_thread_abi { PER_THREAD } else { LEGACY };
        match self.streams[stream] {
            handle if handle == default && step.is_multiple_of(2) => NULL,
            handle => handle,
        }
    }

    fn step(&mut self, index: usize, step: Step) {
        let on = step.stream().map_or(NULL, |stream| self.handle(stream, index));
        let flags = self.device.flags;
        let flag = |signal: usize| flags + 4 * signal as u64;
        match step {
            Step::Allocate { buffer, own_pool, .. } => {
                let bytes = self.program.sizes[buffer];
                self.addresses[buffer] = match own_pool {
                    true => make!(self, cuMemAllocFromPoolAsync(bytes, self.pool, on)),
                    false => make!(self, cuMemAllocAsync(bytes, on)),
                };
            }
            Step::Free { buffer, .. } => cu!(self, cuMemFreeAsync(self.addresses[buffer], on)),
            Step::Run { work, .. } => self.enqueue(work, on),
            Step::Record { event, .. } => cu!(self, cuEventRecord(self.events[event], on)),
            Step::Wait { event, .. } => cu!(self, cuStreamWaitEvent(on, self.events[event], 0)),
            Step::Signal { .. } => cu!(self, cuStreamWriteValue32_v2(on, flag(index), 1, 0)),
            Step::Await { signal, .. } => cu!(self, cuStreamWaitValue32_v2(on, flag(signal), 1, 0)),
            Step::Host(wait) => self.wait(wait, index),
            Step::Instantiate { exec, graph } => {
                let graph = self.graph(graph);
                self.execs.insert(exec, make!(self, cuGraphInstantiateWithFlags(graph, 0)));
            }
            Step::Update { exec, graph } | Step::MismatchedUpdate { exec, graph } => {
                let (graph, mut info) = (self.graph(graph), [0u64; 3]);
                if let Step::MismatchedUpdate { .. } = step {
                    make!(self, cuGraphAddEmptyNode(graph, NULL, 0));
                }
                cu!(self, cuGraphExecUpdate_v2(self.execs[&exec], graph, &raw mut info));
            }
            Step::Patch { exec, node, graph } => self.patch(exec, node, graph),
            Step::LateEdge { graph, from, to } => {
                let Built { handle, nodes } = &self.graphs[&graph];
                let (from, to) = (nodes[from], nodes[to]);
                cu!(self, cuGraphAddDependencies(*handle, &raw const from, &raw const to, 1));
            }
            Step::Launch { exec, .. } => cu!(self, cuGraphLaunch(self.execs[&exec], on)),
            Step::Destroy { exec } => {
                let exec = self.execs.remove(&exec).unwrap_or(NULL);
                cu!(self, cuGraphExecDestroy(exec));
            }
        }
    }

    fn wait(&self, wait: HostWait, index: usize) {
        let poll = |query: &dyn Fn() -> u32| {
            let answer = std::iter::repeat_with(query).find(|status| *status != NOT_READY);
            self.note(answer.unwrap_or(NOT_READY));
        };
        let abi = self.program.per_thread_abi;
        match wait {
            HostWait::Stream { stream, poll: false } => {
                cu!(self, cuStreamSynchronize(self.handle(stream, index)))
            }
            HostWait::Stream { stream, .. } => {
                poll(&|| call!(abi, cuStreamQuery(self.handle(stream, index))))
            }
            HostWait::Event { event, poll: false } => {
                cu!(self, cuEventSynchronize(self.events[event]))
            }
            HostWait::Event { event, .. } => poll(&|| call!(cuEventQuery(self.events[event]))),
            HostWait::ReadBack { stream } => {
                let (mut word, abi) = (0u32, self.streams[stream] == PER_THREAD);
                self.note(call!(abi, cuMemcpyDtoH_v2(&raw mut word, self.device.flags, 4)));
            }
            HostWait::Context => cu!(self, cuCtxSynchronize()),
        }
    }

    /// Reads the result and destroys everything.
    fn finish(&self) -> Vec<u64> {
        let mut result = [0u32; RESULT_SLOTS];
        cu!(self, cuCtxSynchronize());
        cu!(self, cuMemcpyDtoH_v2(result.as_mut_ptr(), self.device.results, size_of_val(&result)));
        self.execs.values().for_each(|exec| cu!(self, cuGraphExecDestroy(*exec)));
        self.graphs.values().for_each(|graph| cu!(self, cuGraphDestroy(graph.handle)));
        self.events.iter().for_each(|event| cu!(self, cuEventDestroy_v2(*event)));
        let created = self.streams.iter().filter(|stream| **stream > PER_THREAD);
        created.for_each(|stream| cu!(self, cuStreamDestroy_v2(*stream)));
        cu!(self, cuMemPoolDestroy(self.pool));
        result.map(u64::from).into()
    }
}
