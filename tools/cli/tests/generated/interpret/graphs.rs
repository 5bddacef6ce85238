//! Builds and captures graphs.

use super::objects::Built;
use super::work::Parameters;
use super::{DISABLE_TIMING, Machine, NON_BLOCKING, NULL, ON_DEVICE, boundary};
use crate::program::{Graph, Job, Node, Step, StreamKind};

const EXTERNAL: u32 = 1;

/// A stream in a capture, and the node that it ends with.
struct Lane {
    stream: u64,
    last: Option<usize>,
}

impl Machine<'_> {
    /// Makes the graph when it is first asked for.
    pub(super) fn graph(&self, index: usize) -> Built {
        let graph = &self.program.graphs[index];
        if let Some(built) = self.objects().graphs.get(&graph.object) {
            return built.clone();
        }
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
        let built = Built { handle, nodes };
        self.objects().graphs.insert(graph.object, built.clone());
        built
    }

    fn add_nodes(&self, graph: u64, nodes: &[Node], creation: impl Iterator<Item = usize>) {
        let mut handles = vec![NULL; nodes.len()];
        for index in creation {
            let after: Vec<_> =
                nodes[index].after.iter().map(|earlier| handles[*earlier]).collect();
            handles[index] = self.add_node(graph, &after, &nodes[index].job);
        }
    }

    pub(super) fn add_node(&self, graph: u64, after: &[u64], job: &Job) -> u64 {
        let (list, count, context) = (after.as_ptr(), after.len(), self.current().handle);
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
                self.set_base(*buffer, parameters[14]);
                node
            }
            Job::Free(buffer) => add!(cuGraphAddMemFreeNode(self.base(*buffer))),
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
            Job::WaitForEvent(event) => add!(cuGraphAddEventWaitNode(self.event(*event))),
            Job::RecordEvent(event) => add!(cuGraphAddEventRecordNode(self.event(*event))),
        }
    }

    pub(super) fn child(&self, body: &[Node]) -> u64 {
        let child = make!(self, cuGraphCreate(0));
        self.add_nodes(child, body, 0..body.len());
        child
    }

    /// Forks a stream for each branch, using the program's own streams for as long as they last.
    fn capture(&self, graph: &Graph) -> u64 {
        const GLOBAL: u32 = 0;
        const THREAD_LOCAL: u32 = 1;
        let streams = self.program.streams.iter().enumerate();
        let usable = streams.filter(|(_, stream)| {
            stream.context == graph.context && stream.kind != StreamKind::Legacy
        });
        let mut own: Vec<_> = usable.map(|(index, _)| self.stream(index)).collect();
        // Another thread's wait would break a global capture.
        let has_waiter =
            self.program.steps.iter().any(|step| matches!(step, Step::BackgroundWait { .. }));
        let mut borrowed = Vec::new();
        let events: Vec<_> =
            (0..=graph.nodes.len()).map(|_| make!(self, cuEventCreate(DISABLE_TIMING))).collect();
        let (origin, start) = (own.remove(0), events[graph.nodes.len()]);
        cu!(self, cuStreamBeginCapture_v2(origin, if has_waiter { THREAD_LOCAL } else { GLOBAL }));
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

    fn capture_job(&self, stream: u64, job: &Job) {
        match *job {
            Job::Work(work) => self.enqueue(work, stream),
            Job::Allocate(buffer) => {
                self.set_base(
                    buffer,
                    make!(self, cuMemAllocAsync(self.program.sizes[buffer], stream)),
                );
            }
            Job::Free(buffer) => cu!(self, cuMemFreeAsync(self.base(buffer), stream)),
            Job::WaitForEvent(event) => {
                cu!(self, cuStreamWaitEvent(stream, self.event(event), EXTERNAL))
            }
            Job::RecordEvent(event) => {
                cu!(self, cuEventRecordWithFlags(self.event(event), stream, EXTERNAL))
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
}
