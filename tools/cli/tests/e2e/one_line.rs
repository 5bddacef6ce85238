//! `graphwarden.verify` on a mock of CuPy. `python/tests` has PyTorch's side.

use crate::frameworks::{program, with_files};
use crate::python::pythons;
use crate::support::{ReportExt, Sandbox, Watched};

fn sandbox() -> Sandbox {
    with_files(&[("site-packages/cupy.py", "mock_cupy_graphs"), ("verified.py", "verified")])
}

/// The mock has no memory hooks to follow.
fn watch(sandbox: &Sandbox, flags: &[&str], python: &str, change: &[&str]) -> Watched {
    let line = ["env", "GRAPHWARDEN_ALLOCATORS=off", python, "verified.py"];
    sandbox.watch(flags, &[&line, change].concat())
}

#[test]
fn a_healthy_graph_is_checked_ever_more_rarely_and_gets_nothing() {
    let sandbox = sandbox();
    for python in pythons(&sandbox) {
        for flags in [&[][..], &["--verify"]] {
            let Watched { ran, report } = watch(&sandbox, flags, &python, &[]);
            let calls: u32 = ran.stdout.trim().parse().expect(&ran.stderr);
            assert!((8..20).contains(&calls), "{calls}");
            assert!(report.findings.is_empty() && report.coverage.gaps.is_empty(), "{report:?}");
        }
    }
}

#[test]
fn the_first_difference_is_told_at_its_line_and_the_results_stay() {
    let (sandbox, source) = (sandbox(), program("verified"));
    let cases = [
        ("factor=0.25", "scale", ["cupy_scale's argument 2", "0.5 in the graph, 0.25 now"]),
        ("length=9", "scale", ["another shape", "(8,) in the graph, (9,) now"]),
        ("x=cupy.ndarray()", "scale", ["cupy_scale's argument 1", "another address"]),
        ("count=-4", "total", ["cub::sum's argument 2", "3 in the graph, -4 now"]),
        ("fills=True", "fill", ["a memset's target", "another address"]),
        ("waits=True", "wait", ["other operations", "waits for the GPU"]),
    ];
    for python in pythons(&sandbox) {
        for (change, mark, words) in cases {
            let Watched { ran, report } = watch(&sandbox, &[], &python, &[change]);
            assert!(ran.stdout.trim().parse::<u32>().expect(&ran.stderr) <= 5, "{change}");
            assert_eq!(report.brief(), ["error replay-differs x1"], "{change}");
            assert_eq!(report.coverage.gaps, [""; 0], "{change}");
            let line =
                1 + source.lines().position(|it| it.ends_with(&format!("# {mark}"))).unwrap();
            let finding = format!("{:?}", report.findings[0]);
            assert!(words.iter().all(|it| finding.contains(it)), "{finding}");
            assert!(finding.contains(&format!("verified.py:{line}")), "{line}: {finding}");
        }
    }
}

#[test]
fn a_new_graph_with_the_same_handle_is_not_checked() {
    let sandbox = sandbox();
    for python in pythons(&sandbox) {
        let Watched { ran, report } = watch(&sandbox, &[], &python, &["recaptures=True"]);
        assert_eq!((ran.stdout.as_str(), report.findings), ("4\n", vec![]), "{}", ran.stderr);
    }
}

#[test]
fn a_step_that_raises_is_a_gap() {
    let sandbox = sandbox();
    for python in pythons(&sandbox) {
        let Watched { ran, report } = watch(&sandbox, &[], &python, &["x=None"]);
        assert_eq!((ran.stdout.as_str(), report.findings), ("4\n", vec![]), "{}", ran.stderr);
        assert!(report.coverage.gaps[0].contains("AttributeError"), "{:?}", report.coverage);
    }
}
