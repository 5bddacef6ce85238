//! The codes for what a report does not cover.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

super::codes::codes! {
    /// Why the shim sees less than everything.
    GapKind {
        /// The driver handed out an unknown version of the entry point named in the text.
        UNKNOWN_ENTRY_POINT = 0,
        /// The driver cannot describe kernel parameters.
        NO_PARAMETER_INFO = 1,
        /// The shim failed and passes calls through.
        STOPPED = 2,
        /// A graph, or some of its nodes, could not be read.
        UNREADABLE_GRAPH = 3,
        /// The process's earlier events went to another daemon.
        REJOINED = 4,
        /// They are in an earlier file. Written by the collector.
        CONTINUED = 5,
        /// The rings kept holding what no shim writes. Written by the collector.
        GARBLED = 6,
        /// A graph has a node of a type that the shim does not know. The text is its number.
        UNKNOWN_NODE = 7,
        /// The framework's version is one whose allocator cannot be followed. The text names the allocator.
        UNKNOWN_ALLOCATOR = 8,
        /// A check of the Python package's could not be made. The text says why.
        PYTHON_CHECK = 16,
        /// The collector had no address space left for a process's rings, and wrote this.
        UNMAPPED_RINGS = 32,
        /// Of the whole command, and not of the event's process: some process was not followed. The
        /// text is the report's sentence. Written by `run`.
        NOT_FOLLOWED = 33,
    }
}
