//! Graphs, and the executable graph that is kept up to date with them.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr;

use cudarc::driver::sys::{CUgraph, CUgraphExec, CUstreamCaptureMode};

use super::{Gpu, Stream};
use crate::Error;

/// Holds one executable graph: instantiated from the first graph and updated with each later one.
pub struct GraphSlot<'gpu> {
    exec: Option<CUgraphExec>,
    gpu: PhantomData<&'gpu Gpu>,
}

impl<'gpu> GraphSlot<'gpu> {
    pub fn new(_: &'gpu Gpu) -> Self {
        Self { exec: None, gpu: PhantomData }
    }

    /// Makes the slot hold what `work` submits to `stream`.
    pub fn capture<T>(
        &mut self,
        stream: &Stream,
        work: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (graph, value) = Graph::capture(stream, work)?;
        self.hold(&graph)?;
        Ok(value)
    }

    /// Every graph in one slot must have the same topology. Grids and arguments may differ.
    pub fn hold(&mut self, graph: &Graph) -> Result<(), Error> {
        if let Some(exec) = self.exec {
            let mut details = MaybeUninit::zeroed();
            // SAFETY: both graphs are alive, and `details` is a valid place for the answer.
            return unsafe { call!(cuGraphExecUpdate_v2(exec, graph.raw, details.as_mut_ptr())) };
        }
        let mut exec = ptr::null_mut();
        // SAFETY: the graph is alive, and `exec` is a valid place for the answer.
        unsafe { call!(cuGraphInstantiateWithFlags(&mut exec, graph.raw, 0)) }?;
        self.exec = Some(exec);
        Ok(())
    }

    /// Launches the latest graph. Panics if there has been none.
    pub fn launch(&self, stream: &Stream) -> Result<(), Error> {
        let exec = self.exec.expect("a graph precedes the first launch");
        // SAFETY: the executable graph and the stream are alive.
        unsafe { call!(cuGraphLaunch(exec, stream.raw)) }
    }
}

impl Drop for GraphSlot<'_> {
    fn drop(&mut self) {
        if let Some(exec) = self.exec {
            // SAFETY: `self` owns the executable graph.
            let _ = unsafe { call!(cuGraphExecDestroy(exec)) };
        }
    }
}

pub struct Graph<'gpu> {
    pub(super) raw: CUgraph,
    gpu: PhantomData<&'gpu Gpu>,
}

impl<'gpu> Graph<'gpu> {
    pub fn new(_: &'gpu Gpu) -> Result<Self, Error> {
        let mut raw = ptr::null_mut();
        // SAFETY: `raw` is a valid place for the answer.
        unsafe { call!(cuGraphCreate(&mut raw, 0)) }?;
        Ok(Self { raw, gpu: PhantomData })
    }

    fn capture<T>(
        stream: &Stream<'gpu>,
        work: impl FnOnce() -> Result<T, Error>,
    ) -> Result<(Self, T), Error> {
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream is alive.
        unsafe { call!(cuStreamBeginCapture_v2(stream.raw, mode)) }?;
        // The capture must end even if the work failed, and the work's error is the one to report.
        let worked = work();
        let mut raw = ptr::null_mut();
        // SAFETY: the stream is alive, and `raw` is a valid place for the answer.
        let ended = unsafe { call!(cuStreamEndCapture(stream.raw, &mut raw)) };
        let graph = ended.map(|()| Self { raw, gpu: PhantomData });
        let value = worked?;
        Ok((graph?, value))
    }
}

impl Drop for Graph<'_> {
    fn drop(&mut self) {
        // SAFETY: `self` owns the graph, and an executable graph does not depend on its source.
        let _ = unsafe { call!(cuGraphDestroy(self.raw)) };
    }
}
