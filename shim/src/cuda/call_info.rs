//! What any followed call is about, worked out from its table and the types of its arguments.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use graphwarden_core::event::ObjectKind;

use super::{ExecHandle, GraphHandle, NodeHandle, Status, StreamHandle};

/// Stands for a hooked call within one run of one process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CallNumber(pub u16);

static NAMES: OnceLock<Vec<&'static [u8]>> = OnceLock::new();

impl CallNumber {
    pub const LIMIT: usize = 512;

    /// In the order of their numbers.
    pub fn set_names(names: impl Iterator<Item = &'static [u8]>) {
        NAMES.get_or_init(|| names.collect());
    }

    /// As the program's source spells it.
    pub fn name(self) -> &'static [u8] {
        NAMES.get().and_then(|names| names.get(usize::from(self.0))).map_or(b"", |name| name)
    }
}

/// What a call does to the graph that it names, and to a capture.
#[derive(Clone, Copy, PartialEq)]
pub enum CallClass {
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

impl CallClass {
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

pub struct CallInfo {
    number: &'static AtomicU16,
    /// The function that the hook forwards to.
    target: usize,
    pub class: CallClass,
    /// What the null stream means in the ABI that was called.
    pub default_stream: StreamHandle,
    pub stream: Option<StreamHandle>,
    pub exec: Option<ExecHandle>,
    pub graphs: [Option<GraphHandle>; 2],
    pub nodes: [Option<NodeHandle>; 2],
    /// The first handle other than a stream, or an address that is the first parameter.
    pub object: (ObjectKind, u64),
    pub at_first_parameter: bool,
    /// Its handler sees to `--auto-graph`'s held launches, as a kernel launch's does.
    pub flushes_itself: bool,
}

impl CallInfo {
    #[inline(always)]
    pub fn new(
        number: &'static AtomicU16,
        target: usize,
        class: CallClass,
        [per_thread, flushes_itself]: [bool; 2],
    ) -> Self {
        Self {
            number,
            target,
            class,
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
            flushes_itself,
        }
    }

    #[inline(always)]
    pub fn name(&mut self, kind: ObjectKind, value: u64) {
        if self.object.0 == ObjectKind::NONE {
            self.object = (kind, value);
        }
    }

    #[inline(always)]
    pub fn call(&self) -> CallNumber {
        CallNumber(self.number.load(Relaxed))
    }

    /// Whether all that it does is ask about an event, wait for it or destroy it.
    #[inline(always)]
    pub fn is_about_event(&self) -> bool {
        self.object.0 == ObjectKind::EVENT && self.class.may_be_forbidden()
    }

    /// Whether it changes a graph, or a node of an executable.
    #[inline(always)]
    pub fn edits_nodes(&self) -> bool {
        self.class == CallClass::Edit
            && (self.nodes[0].is_some() || (self.graphs[0].is_some() && self.exec.is_none()))
    }

    #[inline(always)]
    pub fn launches_kernel(&self) -> bool {
        self.class == CallClass::Work && self.object.0 == ObjectKind::FUNCTION
    }

    /// Whether the call can leave a stream with something that ends only after a later call: work,
    /// or a wait for a value, a semaphore or an event.
    #[inline(always)]
    pub fn submits_to_stream(&self) -> bool {
        self.class == CallClass::Work || (self.class == CallClass::Other && self.stream.is_some())
    }

    /// Zero if the call has none.
    #[inline(always)]
    pub fn stream_handle(&self) -> u64 {
        self.stream.map_or(0, |stream| if stream.0 == 0 { self.default_stream } else { stream }.0)
    }

    /// The call in a form that any thread can make later, if it has one.
    pub fn for_later(&self) -> Option<Later> {
        (self.class == CallClass::Postponable).then(|| Later {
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
