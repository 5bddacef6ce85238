//! A program's streams, events, graphs and memory, from its start to its end.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use super::device::Memory;
use super::{DISABLE_TIMING, LEGACY, Machine, NON_BLOCKING, ON_DEVICE, PER_THREAD};
use crate::program::{EVENTS_PER_CONTEXT, MOST_FLAGS, RESULT_SLOTS, RESULTS, StreamKind};

/// A graph, or an executable with the nodes of the graph that it was made from.
#[derive(Clone)]
pub struct Built {
    pub handle: u64,
    /// By their number in the program, whatever the order of their creation.
    pub nodes: Vec<u64>,
}

#[derive(Default)]
pub struct Objects {
    pub events: Vec<u64>,
    pub pool: u64,
    /// By [`Graph::object`](crate::program::Graph::object).
    pub graphs: BTreeMap<usize, Built>,
    pub execs: BTreeMap<usize, Built>,
}

impl Machine<'_> {
    pub(super) fn memory(&self) -> Memory {
        if self.program.context_count() == 1 { self.device.plain } else { self.device.pooled }
    }

    pub(super) fn device_flags(&self) -> u64 {
        let Memory { flags, workspace_flags, .. } = self.memory();
        if self.program.flags_in_workspace { workspace_flags } else { flags }
    }

    pub(super) fn stream(&self, stream: usize) -> u64 {
        self.trace().streams[stream]
    }

    pub(super) fn event(&self, event: usize) -> u64 {
        self.objects().events[event]
    }

    pub(super) fn exec(&self, exec: usize) -> Built {
        self.objects().execs[&exec].clone()
    }

    pub(super) fn base(&self, buffer: usize) -> u64 {
        self.trace().addresses[buffer]
    }

    pub(super) fn set_base(&self, buffer: usize, address: u64) {
        self.trace().addresses[buffer] = address;
    }

    pub(super) fn create_objects(&self) {
        for stream in &self.program.streams {
            self.enter(stream.context);
            let handle = match stream.kind {
                StreamKind::Legacy => LEGACY,
                StreamKind::PerThread { .. } => PER_THREAD,
                StreamKind::Blocking => make!(self, cuStreamCreate(0)),
                StreamKind::NonBlocking => make!(self, cuStreamCreate(NON_BLOCKING)),
            };
            self.trace().streams.push(handle);
        }
        for event in 0..self.program.context_count() * EVENTS_PER_CONTEXT {
            self.enter(event / EVENTS_PER_CONTEXT);
            let handle = make!(self, cuEventCreate(DISABLE_TIMING));
            self.objects().events.push(handle);
        }
        self.enter(0);
        let pool = make!(self, cuMemPoolCreate(ON_DEVICE.as_ptr()));
        self.objects().pool = pool;
        self.trace().addresses = vec![0; self.program.sizes.len()];
        self.set_base(RESULTS, self.memory().results);
        cu!(self, cuMemsetD32_v2(self.memory().results, 0, RESULT_SLOTS));
        cu!(self, cuMemsetD32_v2(self.device_flags(), 0, MOST_FLAGS));
        self.set_host_flags(0);
        cu!(self, cuCtxSynchronize());
    }

    fn set_host_flags(&self, value: u32) {
        for flags in [self.device.mapped_flags, &self.device.pageable_flags] {
            let used = &flags[..self.program.flags.len()];
            used.iter().for_each(|flag| flag.store(value, Ordering::Release));
        }
    }

    /// Lets the work of an abandoned program end.
    pub(super) fn signal_all_flags(&self) {
        self.enter(0);
        self.set_host_flags(1);
        let stream = make!(self, cuStreamCreate(NON_BLOCKING));
        cu!(self, cuMemsetD32Async(self.device_flags(), 1, MOST_FLAGS, stream));
        cu!(self, cuStreamDestroy_v2(stream));
    }

    pub(super) fn read_result(&self) {
        for context in (0..self.program.context_count()).rev() {
            self.enter(context);
            cu!(self, cuCtxSynchronize());
        }
        let mut result = [0u32; RESULT_SLOTS];
        cu!(self, cuMemcpyDtoH_v2(result.as_mut_ptr(), self.base(RESULTS), size_of_val(&result)));
        self.trace().result = result.map(u64::from).into();
    }

    pub(super) fn destroy_objects(&self) {
        let Objects { events, pool, graphs, execs } = std::mem::take(&mut *self.objects());
        let streams = self.trace().streams.clone();
        execs.values().for_each(|exec| cu!(self, cuGraphExecDestroy(exec.handle)));
        graphs.values().for_each(|graph| cu!(self, cuGraphDestroy(graph.handle)));
        events.iter().for_each(|event| cu!(self, cuEventDestroy_v2(*event)));
        let created = streams.iter().filter(|stream| **stream > PER_THREAD);
        created.for_each(|stream| cu!(self, cuStreamDestroy_v2(*stream)));
        cu!(self, cuMemPoolDestroy(pool));
    }
}
