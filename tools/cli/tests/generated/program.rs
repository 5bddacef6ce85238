//! A CUDA program as data. Streams, events, buffers, graphs and executables are small numbers.

use std::fmt;

pub type Stream = usize;
pub type Buffer = usize;

/// The one plain allocation. It starts as zeros, and what it holds at the end is the result.
pub const RESULTS: Buffer = 0;
pub const RESULT_SLOTS: usize = 128;
/// The words of any other buffer that a program touches.
pub const SLOTS: usize = 4;
pub const EVENTS: usize = 6;
pub const MOST_STEPS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StreamKind {
    Legacy,
    PerThread,
    Blocking,
    NonBlocking,
}

/// A 32-bit word of memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cell {
    pub buffer: Buffer,
    pub slot: usize,
}

/// How the pointers reach the driver.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Via {
    /// A copy or a memset, and not a kernel.
    Driver,
    Arguments,
    Extra,
    Struct,
    MangledKernel,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Fill { to: Cell, value: u32, via: Via },
    Copy { from: Cell, to: Cell, via: Via },
    Spin { nanoseconds: u64 },
    HostFunction,
}

#[derive(Clone, Debug)]
pub enum Job {
    Work(Work),
    Empty,
    Allocate(Buffer),
    Free(Buffer),
    Child(Vec<Node>),
    /// The body of a conditional node whose condition holds.
    Conditional(Vec<Node>),
    /// Every other node of the graph comes after this one.
    WaitForEvent(usize),
    /// Every other node of the graph comes before this one.
    RecordEvent(usize),
}

#[derive(Clone, Debug)]
pub struct Node {
    pub job: Job,
    /// Earlier nodes of the same list.
    pub after: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// The order in which the driver is given the nodes.
    pub creation: Vec<usize>,
    pub captured: bool,
}

/// What the host waits for. Polling is a loop of queries.
#[derive(Clone, Copy, Debug)]
pub enum HostWait {
    Stream {
        stream: Stream,
        poll: bool,
    },
    Event {
        event: usize,
        poll: bool,
    },
    /// A blocking copy to the host, on a default stream.
    ReadBack {
        stream: Stream,
    },
    Context,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Allocate {
        stream: Stream,
        buffer: Buffer,
        own_pool: bool,
    },
    Free {
        stream: Stream,
        buffer: Buffer,
    },
    Run {
        stream: Stream,
        work: Work,
    },
    Record {
        stream: Stream,
        event: usize,
    },
    Wait {
        stream: Stream,
        event: usize,
    },
    /// Writes a flag that belongs to this step alone.
    Signal {
        stream: Stream,
    },
    Await {
        stream: Stream,
        signal: usize,
    },
    Host(HostWait),
    Instantiate {
        exec: usize,
        graph: usize,
    },
    Update {
        exec: usize,
        graph: usize,
    },
    /// Changes one node, after which the executable holds what `graph` describes.
    Patch {
        exec: usize,
        node: usize,
        graph: usize,
    },
    /// An update to a graph with one node too many, which the driver refuses.
    MismatchedUpdate {
        exec: usize,
        graph: usize,
    },
    /// The program adds an edge to a graph that it has instantiated, and does not use it again.
    LateEdge {
        graph: usize,
        from: usize,
        to: usize,
    },
    /// `graph` is what the executable holds at this point.
    Launch {
        stream: Stream,
        exec: usize,
        graph: usize,
    },
    Destroy {
        exec: usize,
    },
}

#[derive(Default)]
pub struct Program {
    /// Whether calls go through the `_ptsz` entry points.
    pub per_thread_abi: bool,
    pub streams: Vec<StreamKind>,
    /// The bytes of each buffer.
    pub sizes: Vec<u64>,
    pub graphs: Vec<Graph>,
    pub steps: Vec<Step>,
}

impl Program {
    /// Includes a buffer's first and last words, so that its bounds matter.
    pub fn offset(&self, cell: Cell) -> u64 {
        let bytes = self.sizes[cell.buffer];
        match cell.buffer {
            RESULTS => 4 * cell.slot as u64,
            _ => [0, 4, bytes / 2, bytes - 4][cell.slot],
        }
    }
}

impl Step {
    /// The stream that the step adds an operation to.
    pub fn stream(&self) -> Option<Stream> {
        match *self {
            Step::Allocate { stream, .. }
            | Step::Free { stream, .. }
            | Step::Run { stream, .. }
            | Step::Record { stream, .. }
            | Step::Wait { stream, .. }
            | Step::Signal { stream }
            | Step::Await { stream, .. }
            | Step::Launch { stream, .. }
            | Step::Host(HostWait::ReadBack { stream }) => Some(stream),
            _ => None,
        }
    }
}

impl Graph {
    pub fn awaited_event(&self) -> Option<usize> {
        match self.nodes.first()?.job {
            Job::WaitForEvent(event) => Some(event),
            _ => None,
        }
    }

    pub fn recorded_event(&self) -> Option<usize> {
        match self.nodes.last()?.job {
            Job::RecordEvent(event) => Some(event),
            _ => None,
        }
    }
}

impl fmt::Debug for Cell {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "buffer{}[{}]", self.buffer, self.slot)
    }
}

impl fmt::Display for Program {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "streams {:?}, per-thread ABI {}", self.streams, self.per_thread_abi)?;
        writeln!(out, "buffer sizes {:?}", self.sizes)?;
        for (index, Graph { nodes, creation, captured }) in self.graphs.iter().enumerate() {
            let made = if *captured { "captured" } else { "built" };
            writeln!(out, "graph {index}, {made} in the order {creation:?}")?;
            list_nodes(out, nodes, 4)?;
        }
        let mut steps = self.steps.iter().enumerate();
        steps.try_for_each(|(index, step)| writeln!(out, "step {index}: {step:?}"))
    }
}

fn list_nodes(out: &mut fmt::Formatter, nodes: &[Node], indent: usize) -> fmt::Result {
    for (index, Node { job, after }) in nodes.iter().enumerate() {
        write!(out, "{:indent$}node {index} after {after:?}: ", "")?;
        match job {
            Job::Child(body) | Job::Conditional(body) => {
                let is_child = matches!(job, Job::Child(_));
                writeln!(out, "{}", if is_child { "Child" } else { "Conditional" })?;
                list_nodes(out, body, indent + 4)?;
            }
            _ => writeln!(out, "{job:?}")?,
        }
    }
    Ok(())
}
