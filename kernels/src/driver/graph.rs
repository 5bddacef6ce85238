//! Capture, and the executable graph that it keeps up to date.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr;

use cudarc::driver::sys::{CUgraph, CUgraphExec, CUstreamCaptureMode};

use super::{Gpu, Stream};
use crate::Error;

/// Holds one executable graph: instantiated at the first capture and updated at each later one.
pub struct GraphSlot<'gpu> {
    exec: Option<CUgraphExec>,
    gpu: PhantomData<&'gpu Gpu>,
}

impl<'gpu> GraphSlot<'gpu> {
    pub fn new(_: &'gpu Gpu) -> Self {
        Self { exec: None, gpu: PhantomData }
    }

    /// Makes the slot hold what `work` submits to `stream`. Every capture into one slot must launch
    /// the same kernels in the same order; their grids and arguments may differ.
    pub fn capture(
        &mut self,
        stream: &Stream,
        work: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let graph = Graph::capture(stream, work)?;
        if let Some(exec) = self.exec {
            let mut details = MaybeUninit::zeroed();
            // SAFETY: both graphs are alive, and `details` is a valid place for the answer.
            return unsafe { call!(cuGraphExecUpdate_v2(exec, graph.0, details.as_mut_ptr())) };
        }
        let mut exec = ptr::null_mut();
        // SAFETY: the graph is alive, and `exec` is a valid place for the answer.
        unsafe { call!(cuGraphInstantiateWithFlags(&mut exec, graph.0, 0)) }?;
        self.exec = Some(exec);
        Ok(())
    }

    /// Launches the latest capture. Panics if there has been none.
    pub fn launch(&self, stream: &Stream) -> Result<(), Error> {
        let exec = self.exec.expect("a capture precedes the first launch");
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

struct Graph(CUgraph);

impl Graph {
    fn capture(stream: &Stream, work: impl FnOnce() -> Result<(), Error>) -> Result<Self, Error> {
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream is alive.
        unsafe { call!(cuStreamBeginCapture_v2(stream.raw, mode)) }?;
        // The capture must end even if the work failed, and the work's error is the one to report.
        let worked = work();
        let mut raw = ptr::null_mut();
        // SAFETY: the stream is alive, and `raw` is a valid place for the answer.
        let graph = unsafe { call!(cuStreamEndCapture(stream.raw, &mut raw)) }.map(|()| Self(raw));
        worked.and(graph)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: `self` owns the graph, and an executable graph does not depend on its source.
        let _ = unsafe { call!(cuGraphDestroy(self.0)) };
    }
}
