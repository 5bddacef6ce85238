//! The sentences on what a report does not cover.

use graphwarden_core::event::GapKind;

use crate::units::count;

pub const NO_CALLS: &str = "No CUDA call was seen, so nothing was checked.";
pub const FORGOTTEN: &str =
    "Ended processes with errors or warnings have been forgotten, for later ones.";
pub const MEMORY_LIMIT: &str = "A process's analysis reached its memory limit and started afresh, so keys and names are missing.";
pub const NO_ALLOCATOR_BLOCKS: &str = "Memory that a framework's own allocator frees and reuses was not checked for races \
    and stale pointers. Only PyTorch's and CuPy's are followed, unless that is turned off, and CuPy's only with \
    graphwarden's folder on PYTHONPATH. Any other can report its blocks through graphwarden.h.";
pub const NO_PYTHON_FRAMES: &str = "Findings have no Python lines for this interpreter. Frames are read from \
    CPython 3.10 to 3.14, except free-threaded and Py_TRACE_REFS builds.";
pub const UNREADABLE_FINDING: &str = "The Python package sent a finding that could not be read. It may be of another version than this graphwarden.";

pub fn too_many_processes(limit: usize) -> String {
    format!("There were over {limit} processes, and some are left out.")
}

pub fn dropped(events: u64) -> String {
    let lost = count(events, "event");
    format!("The shim had to drop {lost}, so counts are too low. Repairs were not affected.")
}

fn python_check(reason: &str) -> String {
    match reason.trim().trim_end_matches('.') {
        "" => "A check for wrong results could not be made.".into(),
        reason => {
            format!("A check for wrong results could not be made: {}.", reason.replace('\n', " "))
        }
    }
}

/// For a `Gap` event, with its text.
pub fn of_event(kind: GapKind, text: &str) -> String {
    match kind {
        GapKind::UNKNOWN_ENTRY_POINT => {
            format!("The driver has a version of {text} that graphwarden does not know; calls to it were not seen.")
        }
        GapKind::NO_PARAMETER_INFO => {
            "Drivers before CUDA 12.4 do not describe kernel arguments, so kernels' uses of memory were not checked."
                .into()
        }
        GapKind::STOPPED => "The shim failed and stopped; later calls were neither seen nor repaired.".into(),
        GapKind::UNREADABLE_GRAPH => "The driver would not describe part of a graph, which was not checked.".into(),
        GapKind::UNKNOWN_NODE => format!("A graph has a node of type {text}, which graphwarden does not know and did not check."),
        GapKind::UNKNOWN_ALLOCATOR => format!(
            "This version of {text} cannot be followed, so its blocks were not checked for races and stale \
             pointers. To run without that check, set GRAPHWARDEN_ALLOCATORS=off."
        ),
        GapKind::PYTHON_CHECK => python_check(text),
        GapKind::REJOINED => "A process was attached to another daemon before, which got its earlier events.".into(),
        GapKind::CONTINUED => "This recording continues an earlier file, which has the earlier events.".into(),
        GapKind::GARBLED => "A process wrote over its shared memory, and was no longer followed.".into(),
        GapKind::UNMAPPED_RINGS => "graphwarden ran out of address space (`ulimit -v`), and could not read some threads' events.".into(),
        GapKind(other) => format!("The shim reported a limit (number {other}) that this version cannot explain."),
    }
}
