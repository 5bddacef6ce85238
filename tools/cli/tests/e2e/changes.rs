//! The first difference at a reset, a recapture and a refused update, from a live program.

use graphwarden_core::event::Body;
use graphwarden_core::recording;
use graphwarden_core::trace::{Line, Trace};
use graphwarden_daemon::finding::churn::{Change, ChangeEvent, Level};

use crate::support::Sandbox;

/// What `changes.c` is told to change, and the level, kernel and words that the report must give.
const CASES: [(&str, Level, &str, &str); 12] = [
    ("nothing", Level::Nothing, "", "the same kernels, geometry and arguments; launch attributes"),
    ("kernel", Level::Kernels, "gw_copy_s", "operation 3 took the place of kernel gw_copy"),
    ("more", Level::Kernels, "gw_spin", "operation 6 is new; 5 launches instead of 4"),
    ("fewer", Level::Kernels, "gw_copy", "operation 5 is gone; 3 launches instead of 4"),
    ("grid", Level::Geometry, "gw_copy", "grid of operation 3 went from 1×1×1 to 1×4×1"),
    ("block", Level::Geometry, "gw_copy", "block of operation 3 went from 64×1×1 to 128×1×1"),
    ("shared", Level::Geometry, "gw_copy", "memory of operation 3 went from 0 bytes to 128 bytes"),
    ("size", Level::Geometry, "", "operation 2 (a memset) went from 256 bytes to 4 bytes"),
    ("count", Level::Arguments, "gw_copy", "argument 3 of operation 3 went from 64 to 63"),
    ("pointer", Level::Arguments, "gw_copy", "argument 2 of operation 3 went from 0x"),
    (
        "address",
        Level::Arguments,
        "takes_struct",
        "address at byte 16 of argument 1 of operation 4",
    ),
    ("struct", Level::Arguments, "takes_struct", "argument 1 of operation 4, a struct of 24 bytes"),
];
const EDGE: (&str, Level, &str, &str) =
    ("edge", Level::Edges, "gw_copy", "from operation 1 (kernel gw_copy) to operation 3 is new");

fn assert_named(how: &str, event: ChangeEvent, cases: &[(&str, Level, &str, &str)]) -> Change {
    let sandbox = Sandbox::new();
    sandbox.compile("changes");
    let changes = cases.iter().map(|&(what, level, kernel, words)| {
        let watched = sandbox.watch(&["--argument-values", "--full"], &["./changes", how, what]);
        let all = watched.report.processes[0].keys.iter().flat_map(|key| &key.changes);
        let [change] = Vec::from_iter(all)[..] else { panic!("{what}: {:#?}", watched.report) };
        let found = (change.event, change.count, change.level, change.kernel.as_deref());
        assert_eq!(found, (event, 1, level, Some(kernel).filter(|k| !k.is_empty())), "{what}");
        assert!(change.what.contains(words), "{what}: {change:?}");
        let text = Vec::from_iter(watched.ran.stderr.split_whitespace()).join(" ");
        assert!(text.contains(words), "{what}: {text}");
        change.clone()
    });
    Vec::from_iter(changes).remove(0)
}

#[test]
fn a_reset_names_what_differs_from_the_graph_before_it() {
    assert_named("reset", ChangeEvent::Reset, &CASES);
}

#[test]
fn a_recapture_names_what_differs_from_the_graph_before_it() {
    assert_named("recapture", ChangeEvent::Recapture, &[&CASES[..], &[EDGE]].concat());
}

#[test]
fn a_refused_update_names_what_differs_and_the_drivers_reason() {
    let node = ("node", Level::Kernels, "", "operation 6 (a node) is new");
    let change = assert_named("update", ChangeEvent::RefusedUpdate, &[EDGE, CASES[2], node]);
    assert!(change.what.ends_with("the driver said that the topology changed"), "{change:?}");
}

#[test]
fn a_step_that_is_split_otherwise_is_compared_by_its_traces() {
    let sandbox = Sandbox::new();
    sandbox.compile("changes");
    for (what, level) in [("nothing", Level::Nothing), ("count", Level::Arguments)] {
        let report = sandbox.watch(&[], &["./changes", "pieces", what]).report;
        let all = report.processes[0].keys.iter().flat_map(|key| &key.changes);
        assert_eq!(Vec::from_iter(all.map(|change| change.level)), [level], "{report:#?}");
    }
}

#[test]
fn a_recording_holds_no_value_from_inside_a_struct() {
    let sandbox = Sandbox::new();
    sandbox.compile("changes");
    sandbox.watch(&["--argument-values", "--record", "run.gwr"], &["./changes", "reset", "struct"]);
    let mut lines = Vec::new();
    let file = std::fs::File::open(sandbox.path("run.gwr")).unwrap();
    let collect = |_, event: graphwarden_core::event::Event| {
        if let Body::Traced(_) = event.body {
            lines.extend_from_slice(Trace::from_bytes(&event.data).unwrap().lines());
        }
    };
    recording::read(file, collect).unwrap();
    let of_structs = lines.iter().filter_map(|line| match line {
        Line::Address { offset, .. } => Some(*offset),
        _ => None,
    });
    assert_eq!(Vec::from_iter(of_structs), [16, 16], "only the address, in graph and eager");
    assert!(!format!("{lines:x?}").contains("5ec2e7aa"));
}
