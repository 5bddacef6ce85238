//! The way from the Python package's checks to the report.

use std::collections::BTreeSet;

use graphwarden_daemon::finding::{Evidence, Severity};
use serde_json::{Value, json};

use crate::support::{Launch, ReportExt, Sandbox, TESTS, Watched};

const FAILED: i32 = 66;
const LINE: [&str; 3] = ["python3", "sends_findings.py", "sent"];
const CAUSES: [(&str, &[&str]); 5] = [
    (
        "frozen-value",
        &["warm-up", "eager", "variable", "branch", "optimizer", "cpu-tensor", "state"],
    ),
    ("capture-differs", &["missing", "extra", "branches", "hook"]),
    ("input-not-updated", &["rebound", "partial"]),
    ("output-overwritten", &["kept"]),
    ("replay-differs", &["value", "shape", "address", "sequence"]),
];

fn finding(line: u32, changes: Value) -> String {
    let frames = json!([
        {"file": "/v/site-packages/torch/optim/adam.py", "line": 7, "function": "adam"},
        {"file": "/a/train.py", "line": line, "function": "step"},
    ]);
    let roles = ["operation", "capture", "replay", "eager", "changed", "now"];
    let mut finding = json!({
        "id": "frozen-value", "cause": "variable", "subject": "schedule.scale", "captured": "0.25", "now": "0.75",
        "inferred": true, "sites": roles.map(|role| json!({"role": role, "frames": frames})),
    });
    finding.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    finding.to_string()
}

fn sending(lines: &[String]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(LINE[1], std::fs::read(format!("{TESTS}/programs/{}", LINE[1])).unwrap());
    sandbox.write("sent", lines.join("\n"));
    sandbox
}

#[test]
fn every_cause_has_its_own_summary_with_the_values_and_the_frames() {
    let causes = CAUSES.iter().flat_map(|(id, causes)| causes.iter().map(move |it| (id, it)));
    let sent = causes.map(|(id, cause)| {
        finding(38, json!({"id": id, "cause": cause, "inferred": *id != "replay-differs"}))
    });
    let sandbox = sending(&Vec::from_iter(sent));
    let report = sandbox.watch(&["--record", "sent.gwr"], &LINE).report;
    assert!(report.coverage.complete, "{:?}", report.coverage);
    for (id, causes) in CAUSES {
        assert_eq!(report.all(id).len(), causes.len(), "{id}");
        for found in report.all(id) {
            let expected = match id {
                "replay-differs" => (Severity::Error, Evidence::Proven),
                _ => (Severity::Warning, Evidence::Inferred),
            };
            assert_eq!((found.severity, found.evidence), expected);
            let has = |text| found.summary.contains(text);
            assert!(
                has("schedule.scale") && (id == "output-overwritten" || has("0.25") && has("0.75")),
                "{found:?}"
            );
            assert_eq!(BTreeSet::from_iter(found.operations.iter().map(|it| &it.what)).len(), 6);
            assert_eq!(
                found.operations[0].frames,
                ["adam (torch/optim/adam.py:7)", "step (/a/train.py:38)"]
            );
        }
    }
    assert_eq!(sandbox.report("sent.gwr").findings, report.findings);
}

#[test]
fn lines_and_subjects_tell_findings_apart_and_values_do_not() {
    let sent =
        [(1, json!({})), (1, json!({"now": "9"})), (2, json!({})), (2, json!({"subject": "bias"}))];
    let report =
        sending(&sent.map(|(line, changes)| finding(line, changes))).watch(&[], &LINE).report;
    let mut counts = Vec::from_iter(report.findings.iter().map(|it| it.count));
    counts.sort();
    assert_eq!(counts, [1, 1, 2]);
}

#[test]
fn a_baseline_knows_a_finding_whose_values_have_changed() {
    let sandbox = sending(&[finding(1, json!({"now": "'train'"}))]);
    sandbox.run(&["--json", "known.json"], &LINE).ran().ok();
    let gate = ["--fail-on", "warning", "--baseline", "known.json"];
    sandbox.write("sent", finding(1, json!({"now": "-inf"})));
    sandbox.run(&gate, &LINE).ran().ok();
    sandbox.write("sent", finding(1, json!({"subject": "bias"})));
    sandbox.run(&gate, &LINE).ran().exited(FAILED);
}

#[test]
fn long_and_odd_text_is_cut_and_stays_text() {
    let long = |line| {
        finding(line, json!({"captured": "é".repeat(20_000), "subject": "\u{1b}[2J<b>{}\n"}))
    };
    let mut sent = Vec::from_iter((1..=8).map(long));
    sent.push(finding(9, json!({})).replace("/a/train", r"/a/\udcff"));
    let Watched { ran, report } = sending(&sent).watch(&[], &LINE);
    assert!(report.coverage.complete && report.findings.len() == 9, "{report:?}");
    assert!(report.findings.iter().all(|it| it.summary.chars().count() < 400));
    assert!(ran.stderr.contains("<b>{}") && !ran.stderr.contains('\x1b'), "{ran:?}");
}

#[test]
fn what_cannot_be_read_or_checked_is_a_gap_that_fails_a_gate() {
    let unreadable = "could not be read";
    for (sent, expected) in [
        ("{\"id\": ".into(), unreadable),
        ("[".repeat(50_000), unreadable),
        (finding(1, json!({"cause": "kept"})), unreadable),
        (finding(1, json!({"id": "crash"})), unreadable),
        (finding(1, json!({"now": "9".repeat(1 << 20)})), unreadable),
        ("gap PyTorch 9 is unknown".into(), ": PyTorch 9 is unknown."),
        (format!("gap {}", "x".repeat(1 << 20)), "xxx."),
    ] {
        let sandbox = sending(&[sent, finding(2, json!({}))]);
        let report = sandbox.watch(&[], &LINE).report;
        assert_eq!(report.only("frozen-value").count, 1);
        let gaps = &report.coverage.gaps;
        assert!(
            matches!(&gaps[..], [gap] if gap.contains(expected) && gap.len() < 1000),
            "{gaps:?}"
        );
        sandbox.run(&["--fail-on", "error"], &LINE).ran().exited(FAILED);
    }
}

#[test]
fn before_cuinit_nothing_is_sent() {
    let sandbox = sending(&[finding(1, json!({})), "gap no".into()]);
    let report = sandbox.watch(&[], &[&LINE[..], &["uninitialised"]].concat()).report;
    assert!(report.findings.is_empty() && report.processes.is_empty(), "{report:?}");
}

#[test]
fn a_gap_from_before_cuinit_is_told_once_the_program_uses_cuda() {
    let script = "import ctypes; ctypes.CDLL(None).graphwarden_python_gap(b'too old'); \
        ctypes.CDLL('libcuda.so.1').cuInit(0)";
    let report = sending(&[]).watch(&[], &["python3", "-c", script]).report;
    assert!(report.coverage.gaps.iter().any(|gap| gap.contains("too old")), "{report:?}");
}

#[test]
fn the_pytest_plugin_fails_the_test_that_sent_it() {
    let sandbox = sending(&[finding(38, json!({}))]);
    if !sandbox.can("python3 -c 'import pytest'") {
        return;
    }
    let tests = "import ctypes, sends_findings\n\
        def test_before(): ctypes.CDLL('libcuda.so.1').cuInit(0)\n\
        def test_sends(): sends_findings.send_all('sent')\n\
        def test_after(): pass\n";
    sandbox.write("test_it.py", tests);
    let pytest = ["python3", "-m", "pytest", "-p", "graphwarden.pytest_plugin"];
    let ran = sandbox.run(&["--fail-on", "warning"], &pytest).ran().exited(1);
    let words =
        ["1 failed, 2 passed", "test_sends: warning frozen-value", "at step (/a/train.py:38)"];
    assert!(words.iter().all(|it| ran.stdout.contains(it)), "{}", ran.stdout);
}
