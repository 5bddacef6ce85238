//! What any followed call is about, worked out from its table and the types of its arguments.

use std::sync::atomic::Ordering::Relaxed;

use graphwarden_core::event::{CaptureMode, ObjectKind};

use super::arguments::PointerList;
use super::callback::{HostFunction, StreamCallback};
use super::cuda::*;
use super::nodes::AnyNode;
use super::table::{CallNumber, Hook};
use crate::repair::replaced;

/// What a call does to the graph that it names, and to a capture.
#[derive(Clone, Copy, PartialEq)]
pub enum Nature {
    Other,
    /// Gives a stream work, of which a capture makes a node.
    Work,
    /// Changes a graph or an executable.
    Edit,
    /// The capture modes forbid it.
    Forbidden,
    /// They may, but CUDA lists no such calls and this one is not known to be among them.
    Doubtful,
    /// Ends an object's life, and is otherwise `Doubtful`.
    Destroy,
    /// Ends an object's life and is `Forbidden`. It has a place in a stream, so it cannot wait.
    Free,
    /// Ends an object's life and is `Forbidden`. The object is its only parameter.
    Postponable,
    /// Conflicts with every capture in its context, in any mode.
    DeviceWait,
}

impl Nature {
    #[inline]
    pub fn may_be_forbidden(self) -> bool {
        !matches!(self, Self::Other | Self::Work | Self::Edit)
    }

    pub fn is_forbidden(self) -> bool {
        matches!(self, Self::Forbidden | Self::Free | Self::Postponable | Self::DeviceWait)
    }

    #[inline]
    pub fn releases(self) -> bool {
        matches!(self, Self::Destroy | Self::Free | Self::Postponable)
    }
}

pub struct About {
    hook: &'static Hook,
    /// The function that the hook forwards to.
    target: usize,
    pub nature: Nature,
    /// What the null stream means in the ABI that was called.
    pub default_stream: StreamHandle,
    pub stream: Option<StreamHandle>,
    pub exec: Option<ExecHandle>,
    pub graphs: [Option<GraphHandle>; 2],
    pub nodes: [Option<NodeHandle>; 2],
    /// The first handle other than a stream, or an address that is the first parameter.
    pub object: (ObjectKind, u64),
    at_first_parameter: bool,
}

impl About {
    #[inline(always)]
    pub(super) fn new(
        hook: &'static Hook,
        target: usize,
        nature: Nature,
        per_thread: bool,
    ) -> Self {
        Self {
            hook,
            target,
            nature,
            default_stream: if per_thread {
                StreamHandle::PER_THREAD
            } else {
                StreamHandle::LEGACY
            },
            stream: None,
            exec: None,
            graphs: [None; 2],
            nodes: [None; 2],
            object: (ObjectKind::NONE, 0),
            at_first_parameter: true,
        }
    }

    #[inline(always)]
    pub(super) fn with(mut self, argument: &impl Argument) -> Self {
        argument.describe(&mut self);
        Self { at_first_parameter: false, ..self }
    }

    #[inline(always)]
    fn name(&mut self, kind: ObjectKind, value: u64) {
        if self.object.0 == ObjectKind::NONE {
            self.object = (kind, value);
        }
    }

    #[inline(always)]
    pub fn call(&self) -> CallNumber {
        CallNumber(self.hook.number.load(Relaxed))
    }

    #[inline(always)]
    pub fn launches_kernel(&self) -> bool {
        self.nature == Nature::Work && self.object.0 == ObjectKind::FUNCTION
    }

    /// Whether the call can leave a stream with something that ends only after a later call: work,
    /// or a wait for a value, a semaphore or an event.
    #[inline(always)]
    pub fn submits_to_stream(&self) -> bool {
        self.nature == Nature::Work || (self.nature == Nature::Other && self.stream.is_some())
    }

    /// Of a graph, and not of an executable.
    #[inline(always)]
    pub fn edits_node(&self) -> bool {
        self.nature == Nature::Edit && self.nodes[0].is_some() && self.exec.is_none()
    }

    /// Zero if the call has none.
    #[inline(always)]
    pub fn stream_handle(&self) -> u64 {
        self.stream.map_or(0, |stream| if stream.0 == 0 { self.default_stream } else { stream }.0)
    }

    /// The call in a form that any thread can make later, if it has one.
    pub fn for_later(&self) -> Option<Later> {
        (self.nature == Nature::Postponable).then(|| Later {
            // SAFETY: every function in that table takes one parameter of 64 bits.
            function: unsafe {
                std::mem::transmute::<usize, extern "C" fn(u64) -> Status>(self.target)
            },
            object: self.object,
        })
    }
}

pub struct Later {
    function: extern "C" fn(u64) -> Status,
    pub object: (ObjectKind, u64),
}

impl Later {
    pub fn call(self) -> Status {
        (self.function)(self.object.1)
    }
}

pub(super) trait Argument {
    #[inline(always)]
    fn describe(&self, _: &mut About) {}

    /// What the driver is given for it. `exec` is the executable among the arguments before it.
    #[inline(always)]
    fn translated(self, _exec: &mut Option<ExecHandle>) -> Self
    where
        Self: Sized,
    {
        self
    }
}

impl Argument for ExecHandle {
    #[inline(always)]
    fn describe(&self, about: &mut About) {
        about.exec = Some(*self);
        about.name(ObjectKind::EXEC, self.0)
    }

    #[inline(always)]
    fn translated(self, exec: &mut Option<ExecHandle>) -> Self {
        replaced::exec(*exec.insert(self))
    }
}

impl Argument for NodeHandle {
    #[inline(always)]
    fn describe(&self, about: &mut About) {
        about.nodes[usize::from(about.nodes[0].is_some())] = Some(*self);
        about.name(ObjectKind::NODE, self.0)
    }

    #[inline(always)]
    fn translated(self, exec: &mut Option<ExecHandle>) -> Self {
        exec.map_or(self, |exec| replaced::node(exec, self))
    }
}

macro_rules! arguments {
    ($($type:ty $(: |$value:ident, $about:ident| $body:expr)?;)*) => {$(
        impl Argument for $type {$(
            #[inline(always)]
            fn describe(&self, $about: &mut About) {
                let $value = *self;
                $body;
            }
        )?}
    )*};
}

arguments! {
    StreamHandle: |stream, about| about.stream = Some(stream);
    Option<&LaunchConfig>: |config, about| about.stream = config.map(|config| config.stream);
    GraphHandle: |graph, about| {
        about.graphs[usize::from(about.graphs[0].is_some())] = Some(graph);
        about.name(ObjectKind::GRAPH, graph.0)
    };
    EventHandle: |event, about| about.name(ObjectKind::EVENT, event.0);
    FunctionHandle: |function, about| about.name(ObjectKind::FUNCTION, function.0);
    ContextHandle: |context, about| about.name(ObjectKind::CONTEXT, context.0);
    ModuleHandle: |module, about| about.name(ObjectKind::MODULE, module.0);
    u64: |address, about| if about.at_first_parameter {
        about.name(ObjectKind::ADDRESS, address)
    };
    u8; u16; u32; usize; Opaque; CaptureMode; Device; Location; IpcHandle; PointerList;
    Option<HostFunction>; Option<StreamCallback>; Option<&AnyNode>; Option<&Copy2D>; Option<&Copy3D>;
    Option<&KernelNode>; Option<&KernelNodeV1>; Option<&MemsetNode>;
}

impl<T> Argument for Out<T> {}
impl<T> Argument for Array<T> {}
