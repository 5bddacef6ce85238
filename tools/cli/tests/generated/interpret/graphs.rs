//! Builds, captures and patches graphs.

use super::work::Parameters;
use super::{DISABLE_TIMING, LEGACY, Machine, NON_BLOCKING, NULL, ON_DEVICE, boundary};
use crate::program::{Graph, Job, Node};

const EXTERNAL: u32 = 1;

pub struct Built {
    pub handle: u64,
    /// By their number in the program, whatever the order of their creation.
    pub nodes: Vec<u64>,
}

/// A stream in a capture, and the node that it ends with.
struct Lane {
    stream: u64,
    last: Option<usize>,
}

impl Machine<'_> {
    /// Makes the graph when it is first asked for.
    pub(super) fn graph(&mut self, index: usize) -> u64 {
        if !self.graphs.contains_key(&index) {
            let graph = &self.program.graphs[index];
            let handle = if graph.captured {
                self.capture(graph)
            } else {
                let handle = make!(self, cuGraphCreate(0));
                self.add_nodes(handle, &graph.nodes, graph.creation.iter().copied());
                handle
            };
            let (mut created, mut count) = (vec![NULL; graph.nodes.len()], graph.nodes.len());
            cu!(self, cuGraphGetNodes(handle, created.as_mut_ptr(), &raw mut count));
            let mut nodes = created.clone();
            graph.creation.iter().zip(created).for_each(|(index, node)| nodes[*index] = node);
            self.graphs.insert(index, Built { handle, nodes });
        }
        self.graphs[&index].handle
    }

    /// The edges that the driver's graph has and the program's does not.
    pub(super) fn foreign_edges(&self, graph: usize) -> Vec<(usize, usize)> {
        let Built { handle, nodes } = &self.graphs[&graph];
        let mut count = nodes.len() * nodes.len();
        let (mut from, mut to) = (vec![NULL; count], vec![NULL; count]);
        cu!(self, cuGraphGetEdges(*handle, from.as_mut_ptr(), to.as_mut_ptr(), &raw mut count));
        let number = |handle| nodes.iter().position(|node| *node == handle);
        let edges = from.into_iter().zip(to).take(count);
        let edges = edges.filter_map(|(from, to)| number(from).zip(number(to)));
        edges
            .filter(|(from, to)| !self.program.graphs[graph].nodes[*to].after.contains(from))
            .collect()
    }

    fn add_nodes(&mut self, graph: u64, nodes: &[Node], creation: impl Iterator<Item = usize>) {
        let mut handles = vec![NULL; nodes.len()];
        for index in creation {
            let after: Vec<_> =
                nodes[index].after.iter().map(|earlier| handles[*earlier]).collect();
            handles[index] = self.add_node(graph, &after, &nodes[index].job);
        }
    }

    fn add_node(&mut self, graph: u64, after: &[u64], job: &Job) -> u64 {
        let (list, count, context) = (after.as_ptr(), after.len(), self.device.context);
        macro_rules! add {
            ($name:ident($($arg:expr),*)) => { make!(self, $name(graph, list, count, $($arg),*)) };
        }
        match job {
            Job::Work(work) => self.with_parameters(*work, |parameters| match parameters {
                Parameters::Kernel(kernel) => add!(cuGraphAddKernelNode_v2(kernel)),
                Parameters::Copy(copy) => add!(cuGraphAddMemcpyNode(copy, context)),
                Parameters::Memset(memset) => add!(cuGraphAddMemsetNode(memset, context)),
                Parameters::Host(host) => add!(cuGraphAddHostNode(host)),
            }),
            Job::Empty => add!(cuGraphAddEmptyNode()),
            Job::Allocate(buffer) => {
                let mut parameters =
                    [&ON_DEVICE[..], &[0, 0, self.program.sizes[*buffer], 0]].concat();
                let node = add!(cuGraphAddMemAllocNode(parameters.as_mut_ptr()));
                self.addresses[*buffer] = parameters[14];
                node
            }
            Job::Free(buffer) => add!(cuGraphAddMemFreeNode(self.addresses[*buffer])),
            Job::Child(body) => {
                let child = self.child(body);
                let node = add!(cuGraphAddChildGraphNode(child));
                cu!(self, cuGraphDestroy(child));
                node
            }
            Job::Conditional(body) => {
                const CONDITIONAL: u64 = 13;
                const IF_WITH_ONE_BODY: u64 = 1 << 32;
                let condition = make!(self, cuGraphConditionalHandleCreate(graph, context, 1, 1));
                let mut parameters = [0; 32];
                parameters[..6].copy_from_slice(&[
                    CONDITIONAL,
                    0,
                    condition,
                    IF_WITH_ONE_BODY,
                    NULL,
                    context,
                ]);
                let node = add!(cuGraphAddNode(parameters.as_mut_ptr()));
                for inner in boundary::handles(parameters[4], (parameters[4] != NULL).into()) {
                    self.add_nodes(inner, body, 0..body.len());
                }
                node
            }
            Job::WaitForEvent(event) => add!(cuGraphAddEventWaitNode(self.events[*event])),
            Job::RecordEvent(event) => add!(cuGraphAddEventRecordNode(self.events[*event])),
        }
    }

    fn child(&mut self, body: &[Node]) -> u64 {
        let child = make!(self, cuGraphCreate(0));
        self.add_nodes(child, body, 0..body.len());
        child
    }

    /// Forks a stream for each branch, using the program's own streams for as long as they last.
    fn capture(&mut self, graph: &Graph) -> u64 {
        let mut own: Vec<_> =
            self.streams.iter().copied().filter(|stream| *stream != LEGACY).collect();
        let mut borrowed = Vec::new();
        let events: Vec<_> =
            (0..=graph.nodes.len()).map(|_| make!(self, cuEventCreate(DISABLE_TIMING))).collect();
        let (origin, start) = (own.remove(0), events[graph.nodes.len()]);
        cu!(self, cuStreamBeginCapture_v2(origin, 0));
        cu!(self, cuEventRecord(start, origin));
        let mut lanes = vec![Lane { stream: origin, last: None }];
        for &index in &graph.creation {
            let Node { job, after } = &graph.nodes[index];
            let lane = lanes.iter().position(|lane| lane.last == after.first().copied());
            let lane = lane.unwrap_or_else(|| {
                let stream = own.pop().unwrap_or_else(|| {
                    borrowed.push(make!(self, cuStreamCreate(NON_BLOCKING)));
                    borrowed[borrowed.len() - 1]
                });
                let fork = after.first().map_or(start, |first| events[*first]);
                cu!(self, cuStreamWaitEvent(stream, fork, 0));
                lanes.push(Lane { stream, last: None });
                lanes.len() - 1
            });
            let stream = lanes[lane].stream;
            for earlier in after.iter().skip(1) {
                cu!(self, cuStreamWaitEvent(stream, events[*earlier], 0));
            }
            self.capture_job(stream, job);
            cu!(self, cuEventRecord(events[index], stream));
            lanes[lane].last = Some(index);
        }
        for last in lanes[1..].iter().filter_map(|lane| lane.last) {
            cu!(self, cuStreamWaitEvent(origin, events[last], 0));
        }
        let mut handle = NULL;
        cu!(self, cuStreamEndCapture(origin, &raw mut handle));
        events.into_iter().for_each(|event| cu!(self, cuEventDestroy_v2(event)));
        borrowed.into_iter().for_each(|stream| cu!(self, cuStreamDestroy_v2(stream)));
        handle
    }

    fn capture_job(&mut self, stream: u64, job: &Job) {
        match *job {
            Job::Work(work) => self.enqueue(work, stream),
            Job::Allocate(buffer) => {
                self.addresses[buffer] =
                    make!(self, cuMemAllocAsync(self.program.sizes[buffer], stream));
            }
            Job::Free(buffer) => cu!(self, cuMemFreeAsync(self.addresses[buffer], stream)),
            Job::WaitForEvent(event) => {
                cu!(self, cuStreamWaitEvent(stream, self.events[event], EXTERNAL))
            }
            Job::RecordEvent(event) => {
                cu!(self, cuEventRecordWithFlags(self.events[event], stream, EXTERNAL))
            }
            // No stream call makes these, so they are added to the graph under capture.
            Job::Empty | Job::Child(_) | Job::Conditional(_) => {
                const REPLACE: u32 = 1;
                let mut info = [0u64; 5];
                let [status, id, graph, list, count] = info.each_mut().map(std::ptr::from_mut);
                cu!(self, cuStreamGetCaptureInfo_v2(stream, status, id, graph, list, count));
                let [_, _, graph, list, count] = info;
                let node = self.add_node(graph, &boundary::handles(list, count), job);
                cu!(self, cuStreamUpdateCaptureDependencies(stream, &raw const node, 1, REPLACE));
            }
        }
    }

    /// An executable's nodes go by the handles of its first graph, whatever updates came since.
    pub(super) fn patch(&mut self, exec: usize, node: usize, graph: usize) {
        let job = &self.program.graphs[graph].nodes[node].job;
        let (node, exec, context) =
            (self.graphs[&exec].nodes[node], self.execs[&exec], self.device.context);
        match job {
            Job::Work(work) => self.with_parameters(*work, |parameters| match parameters {
                Parameters::Kernel(kernel) => {
                    cu!(self, cuGraphExecKernelNodeSetParams_v2(exec, node, kernel))
                }
                Parameters::Copy(copy) => {
                    cu!(self, cuGraphExecMemcpyNodeSetParams(exec, node, copy, context))
                }
                Parameters::Memset(memset) => {
                    cu!(self, cuGraphExecMemsetNodeSetParams(exec, node, memset, context))
                }
                Parameters::Host(host) => cu!(self, cuGraphExecHostNodeSetParams(exec, node, host)),
            }),
            Job::Child(body) => {
                let child = self.child(body);
                cu!(self, cuGraphExecChildGraphNodeSetParams(exec, node, child));
                cu!(self, cuGraphDestroy(child));
            }
            _ => unreachable!("only work and child graphs are patched"),
        }
    }
}
