//! PyTorch's and CuPy's allocators, on mocks that have what the shim uses of each.

use std::fs;

use graphwarden_daemon::Report;

use crate::crashes::with;
use crate::python::pythons;
use crate::support::{Launch, ReportExt, Sandbox, TESTS, Watched};

const STALE: [&str; 1] = ["error stale-pointer x1"];
const LIBRARY: [&str; 2] = ["-shared", "-fPIC"];

pub fn program(name: &str) -> String {
    fs::read_to_string(format!("{TESTS}/programs/{name}.py")).unwrap()
}

/// `files` are the paths that programs get, and their names in `tests/programs`.
pub fn with_files(files: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.cc("libfor_mocks.so", &["for_mocks"], &[&LIBRARY[..], &["-lcuda"]].concat());
    for (path, name) in files.iter().chain(&[("mock_driver.py", "mock_driver")]) {
        sandbox.write(path, program(name));
    }
    sandbox
}

fn with_torch() -> Sandbox {
    let sandbox = with_files(&[
        ("torch/__init__.py", "mock_torch"),
        ("torch/_inductor/cudagraph_trees.py", "mock_inductor"),
        ("new_tensor.py", "new_tensor"),
        ("tensor_table.py", "tensor_table"),
        ("cases.py", "torch_cases"),
    ]);
    sandbox.cc("libc10_cuda-renamed.so", &["mock_c10"], &LIBRARY);
    compile_host_allocator(&sandbox, &[]);
    sandbox
}

fn compile_host_allocator(sandbox: &Sandbox, flags: &[&str]) {
    let mut compiler = sandbox.command("c++", &LIBRARY);
    compiler.args(flags).args(["-Wall", "-Werror", "-o", "libtorch_cpu.so"]);
    compiler.arg(format!("{TESTS}/programs/mock_host_allocator.cpp"));
    compiler.arg("-L").arg(&sandbox.sim).arg("-lcuda").ran().ok();
}

fn with_cupy() -> Sandbox {
    with_files(&[
        ("cupy/__init__.py", "mock_cupy"),
        ("cupy/cuda/memory_hook.py", "mock_memory_hook"),
        ("threads.py", "cupy_threads"),
    ])
}

fn case(sandbox: &Sandbox, python: &str, name: &str) -> Watched {
    sandbox.watch(&[], &[python, "cases.py", name])
}

fn is_blind(report: &Report) -> bool {
    report.coverage.blind_spots.iter().any(|it| it.contains("own allocator"))
}

#[track_caller]
fn assert_only_gap(report: &Report, allocator: &str) {
    let gaps = &report.coverage.gaps;
    assert!(gaps.len() == 1 && gaps[0].contains(allocator), "{gaps:?}");
    assert_eq!(report.findings, []);
}

#[test]
fn pytorch_is_followed_unless_that_is_turned_off() {
    let sandbox = with_torch();
    for python in pythons(&sandbox) {
        let report = case(&sandbox, &python, "dropped_input").report;
        assert_eq!(report.brief(), STALE, "{python}");
        assert!(report.coverage.complete && !is_blind(&report), "{:?}", report.coverage);
        let line = [&python, "cases.py", "dropped_input"];
        let off = sandbox.watch(&["--allocators=off"], &line).report;
        assert!(off.findings.is_empty() && is_blind(&off), "{python}: {off:?}");
    }
}

#[test]
fn the_blocks_of_a_long_eager_loop_are_known_and_a_new_one_has_its_line() {
    let sandbox = with_torch();
    case(&sandbox, "python3", "kept_after_a_long_loop").report.assert_healthy();
    let report = case(&sandbox, "python3", "after_a_long_loop").report;
    assert_eq!(report.all("stale-pointer").len(), 2, "{report:#?}");
    let source = program("torch_cases");
    let line = 1 + source.lines().position(|it| it.ends_with("Tensor(1024)")).unwrap();
    let mut frames = report.findings.iter().flat_map(|it| &it.operations).flat_map(|it| &it.frames);
    assert!(frames.any(|it| it.ends_with(&format!("cases.py:{line})"))), "{report:#?}");
}

#[test]
fn pytorch_is_followed_under_a_plain_preload() {
    let sandbox = with_torch();
    let _daemon = sandbox.daemon(&[]);
    sandbox.preloaded(&["python3", "cases.py", "dropped_input"]).ran().ok();
    assert_eq!(sandbox.await_report(|report| !report.findings.is_empty()).brief(), STALE);
}

#[test]
fn the_package_turns_both_frameworks_on_again() {
    let package = format!("PYTHONPATH={TESTS}/../../../python");
    let script = "import graphwarden, runpy, sys; graphwarden.follow_allocators(); \
        runpy.run_path(sys.argv.pop(1))";
    for (sandbox, file) in [(with_torch(), "cases.py"), (with_cupy(), "threads.py")] {
        let line = ["env", &package, "python3", "-B", "-c", script, file, "dropped_input"];
        assert_eq!(sandbox.watch(&["--allocators=off"], &line).report.brief(), STALE, "{file}");
    }
}

#[test]
fn after_cupys_import_the_package_follows_the_calling_thread() {
    let script = "import cupy, graphwarden, mock_driver as driver
graphwarden.follow_allocators(), driver.begin()
block, stream = driver.segment(), driver.stream()
cupy.malloc(block), driver.begin_capture(stream), driver.fill(block, 1, stream)
graph = driver.end_capture(stream)
cupy.free(block), driver.replay(graph, stream)";
    let line = ["env", "GRAPHWARDEN_ALLOCATORS=off", "python3", "-c", script];
    assert_eq!(with_cupy().watch(&[], &line).report.brief(), STALE);
}

#[test]
fn a_block_of_a_private_pool_is_never_stale() {
    let report = case(&with_torch(), "python3", "private_pool").report;
    assert!(report.findings.is_empty() && !is_blind(&report), "{report:?}");
}

#[test]
fn a_missing_record_stream_is_repaired_and_shown_at_its_python_lines() {
    let (sandbox, source) = (with_torch(), program("torch_cases"));
    for python in pythons(&sandbox) {
        let bare = sandbox.bare(&[&python, "cases.py", "missing_record_stream"]).ran().ok();
        let Watched { ran, report } = case(&sandbox, &python, "missing_record_stream");
        assert_eq!([&*bare.stdout, &*ran.stdout], ["2\n", "1\n"], "{python}");
        report.assert_repaired("free-not-ordered", 1);
        let finding = report.only("free-not-ordered");
        assert!(finding.fix.contains("record_stream"), "{finding:?}");
        let marks =
            source.lines().zip(1..).filter_map(|(it, at)| Some((it.split_once("  # ")?.1, at)));
        let marks = Vec::from_iter(marks);
        assert_eq!(marks.len(), finding.operations.len());
        for ((what, line), operation) in marks.into_iter().zip(&finding.operations) {
            let is_there =
                operation.frames.iter().any(|it| it.ends_with(&format!("cases.py:{line})")));
            assert!(operation.what.starts_with(what) && is_there, "{python}: {operation:?}");
        }
    }
    case(&sandbox, "python3", "waited_before_the_free").report.assert_healthy();
}

#[test]
fn a_new_tensor_at_a_graphs_address_is_judged_by_its_call_site_unless_inductor_checks_it() {
    let sandbox = with_torch();
    for python in pythons(&sandbox) {
        for (arguments, expected) in [
            ("same_site 512 512", &["note stale-pointer x1"][..]),
            // PyTorch leaves the rest of a free block attached if it is 1 MiB or less.
            ("same_site 2097152 2621440", &["note stale-pointer x1"]),
            ("same_site 512 1024", &STALE),
            ("other_site 512 512", &["warning stale-pointer x1"]),
            ("other_cell 512 512", &["warning stale-pointer x1"]),
            ("inductor 512 512", &[]),
        ] {
            for stream in ["idle", "busy"] {
                let line = [&python, "new_tensor.py", stream].into_iter();
                let line = Vec::from_iter(line.chain(arguments.split(' ')));
                let report = sandbox.watch(&[], &line).report;
                let faults = report.brief().into_iter().filter(|it| !it.contains("starvation"));
                assert_eq!(Vec::from_iter(faults), expected, "{line:?}");
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_graphs_pinned_source_must_not_go_back_to_its_cache() {
    let sandbox = with_torch();
    case(&sandbox, "python3", "pinned_source").report.assert_healthy();
    let report = case(&sandbox, "python3", "dropped_pinned_source").report;
    assert_eq!(report.brief(), ["error host-source-changed x1"]);
}

#[test]
fn an_unknown_version_of_pytorch_is_a_gap() {
    let sandbox = with_torch();
    let flags = [&LIBRARY[..], &["-DUNKNOWN_VERSION"]].concat();
    sandbox.cc("libc10_cuda-renamed.so", &["mock_c10"], &flags);
    assert_only_gap(&case(&sandbox, "python3", "dropped_input").report, "PyTorch's allocator");

    let sandbox = with_torch();
    compile_host_allocator(&sandbox, &["-DgetHostAllocator=renamed"]);
    assert_only_gap(&case(&sandbox, "python3", "private_pool").report, "pinned memory");
}

#[test]
fn cupy_is_followed_in_every_thread_and_the_programs_hooks_work_as_before() {
    let sandbox = with_cupy();
    for python in pythons(&sandbox) {
        let Watched { ran, report } = sandbox.watch(&[], &[&python, "threads.py"]);
        assert_eq!(ran.stdout, "[]\nfree_preprocess\nfree_postprocess\n", "{python}");
        assert_eq!(report.brief(), STALE, "{python}");
        assert!(report.coverage.complete && report.findings[0].fix.contains("array"), "{report:?}");
    }
}

#[test]
fn cupy_without_the_hook_is_a_blind_spot() {
    let sandbox = with_cupy();
    for first in ["GRAPHWARDEN_ALLOCATORS=off", "PYTHONPATH="] {
        let report = sandbox.watch(&[], &["env", first, "python3", "threads.py"]).report;
        assert!(report.findings.is_empty() && is_blind(&report), "{first}: {report:?}");
    }
}

#[test]
fn an_unknown_version_of_cupy_is_a_gap() {
    let sandbox = with_cupy();
    for change in ["MOCK_CUPY=other_signature", "MOCK_CUPY=other_keywords"] {
        let report = sandbox.watch(&[], &["env", change, "python3", "threads.py"]).report;
        assert_only_gap(&report, "CuPy's memory pool");
    }
    sandbox.write("cupy/__init__.py", "");
    let line = ["python3", "-c", "import cupy, mock_driver; mock_driver.begin()"];
    assert_only_gap(&sandbox.watch(&[], &line).report, "CuPy's memory pool");
}

#[test]
fn a_tensor_behind_a_table_has_the_python_lines_of_its_upload_free_and_replay() {
    let sandbox = with_torch();
    for python in pythons(&sandbox) {
        let report =
            |twin| sandbox.watch(&["--verify"], &[&python, "tensor_table.py", twin]).report;
        assert_eq!(report("correct").findings, []);
        let report = report("faulty");
        assert_eq!(report.brief(), ["warning stale-pointer x1"]);
        let finding = report.only("stale-pointer");
        assert!(finding.summary.contains("a tensor was freed whose address is in a table"));
        for (what, line) in [("uploaded", 14), ("was freed", 19), ("was launched", 23)] {
            let (frames, end) = (&with(&finding.operations, what).frames, format!(".py:{line})"));
            assert!(frames.last().unwrap().ends_with(&end), "{finding:#?}");
        }
    }
}
