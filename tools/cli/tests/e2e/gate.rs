//! Budgets, suppressions, baselines and the settings file.

use graphwarden_daemon::Report;

use crate::support::{Launch, Ran, ReportExt, Sandbox, recording};

const FAILED: i32 = 66;

fn judge(sandbox: &Sandbox, name: &str, options: &[&str]) -> Ran {
    sandbox
        .graphwarden(&[&["report", &recording(name), "--format", "json"], options].concat())
        .ran()
}

#[test]
fn each_budget_fails_just_past_its_figure_and_says_why() {
    let sandbox = Sandbox::new();
    // It makes a graph in each round, and one before them.
    let pile =
        [env!("CARGO_BIN_EXE_graphwarden"), "kernels", "run", "graph-pile", "--rounds", "30"];
    sandbox.watch(&["--record", "pile.gwr"], &pile);
    for (file, flag, [within, past], why) in [
        (
            recording("llama-storm"),
            "--max-resets",
            ["191", "190"],
            "191 resets, over the budget of 190",
        ),
        (
            recording("llama-storm"),
            "--min-replay-share",
            ["38%", "0.39"],
            "38.2% of the steps replayed, under the budget of 39%",
        ),
        (
            "pile.gwr".into(),
            "--max-live-graphs",
            ["31", "30"],
            "31 live graphs, over the budget of 30",
        ),
    ] {
        let judge = |budget| {
            sandbox.graphwarden(&["report", &file, "--format", "json", flag, budget]).ran()
        };
        assert!(judge(within).ok().json::<Report>().gate.unwrap().passed);
        assert_eq!(judge(past).exited(FAILED).json::<Report>().gate.unwrap().failures, [why]);
    }
}

#[test]
fn a_budget_alone_fails_a_run_that_was_not_seen_or_lost_events() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run(&["--max-resets", "5"], &["true"]).ran().exited(FAILED);
    assert!(
        ran.stderr.contains("No CUDA call") && ran.stderr.contains("The gate failed"),
        "{ran:?}"
    );

    // With no daemon to empty it, the ring overflows.
    sandbox.compile("client");
    let mut client = crate::service::client(&sandbox, &[]);
    crate::service::tell(&mut client, "replay 8000", 1);
    let _daemon = sandbox.daemon(&[]);
    sandbox.await_report(|report| report.coverage.dropped > 0);
    let ran = sandbox.graphwarden(&["report", "--max-resets", "5"]).ran().exited(FAILED);
    assert!(ran.stdout.contains("had to drop"), "{ran:?}");
}

#[test]
fn suppressions_match_by_id_kernel_and_frame_and_count_their_hits() {
    let sandbox = Sandbox::new();
    sandbox.compile("race");
    sandbox.watch(&["--record", "race.gwr"], &["sh", "-c", "./race && ./race"]);
    for (rule, hits) in [
        ("alloc-not-ordered", 2),
        ("free-not-ordered", 0),
        ("alloc-not-ordered kernel gw_c*y", 2),
        ("alloc-not-ordered kernel gw_spin", 0),
        ("* frame begin_race", 2),
        ("* frame gw_copy", 0),
    ] {
        sandbox.write("known", format!("crash\n{rule}\n"));
        let options = [
            "report",
            "race.gwr",
            "--format",
            "json",
            "--fail-on",
            "error",
            "--suppressions",
            "known",
        ];
        let report: Report =
            sandbox.graphwarden(&options).ran().exited(if hits == 0 { FAILED } else { 0 }).json();
        let tallies = Vec::from_iter(report.suppressions.iter().map(|it| (it.line, it.hits)));
        assert_eq!(
            (tallies, report.alarms().is_empty()),
            (vec![(1, 0), (2, hits)], hits > 0),
            "{rule}"
        );
    }
    sandbox.write("known", "alloc-not-ordered");
    let ran =
        sandbox.run(&["--fail-on", "error", "--suppressions", "known"], &["./race"]).ran().ok();
    assert!(ran.stderr.contains("line 1 (alloc-not-ordered): 1 hit."), "{ran:?}");
}

#[test]
fn against_a_baseline_only_new_findings_fail() {
    let sandbox = Sandbox::new();
    let against = |name, old: &str, code| {
        let options = ["--baseline", old, "--fail-on", "warning"];
        judge(&sandbox, name, &options).exited(code).json::<Report>().baseline.unwrap()
    };
    let worse = against("llama-storm", &recording("llama-healthy"), FAILED);
    assert_eq!((worse.new.len(), worse.gone.len()), (2, 0));
    let better = against("llama-healthy", &recording("llama-storm"), 0);
    assert_eq!((better.new.len(), better.gone.len(), better.totals.resets), (0, 2, 191));
    sandbox.write("old.json", judge(&sandbox, "llama-storm", &[]).ok().stdout);
    let same = against("llama-storm", "old.json", 0);
    assert!(same.new.is_empty() && same.gone.is_empty() && !same.latencies.is_empty());
    assert!(same.latencies.iter().all(|it| (it.p50_us / it.before_p50_us - 1.0).abs() < 1e-9));
}

#[test]
fn a_known_fault_is_new_in_a_second_place_or_once_it_is_not_repaired() {
    let sandbox = Sandbox::new();
    sandbox.compile("race");
    sandbox.compile("blocks");
    let judge = |options: &[&str], line: &[&str]| {
        sandbox
            .run(&[options, &["--baseline", "old.gwr", "--fail-on", "error"]].concat(), line)
            .ran()
    };
    sandbox.watch(&["--record", "old.gwr"], &["./race"]);
    judge(&[], &["./race"]).ok();
    judge(&["--observe"], &["./race"]).exited(FAILED);

    sandbox.watch(&["--record", "old.gwr"], &["./blocks", "dropped", "sized"]);
    judge(&[], &["./blocks", "dropped_twice", "sized"]).exited(FAILED);
    sandbox.write("known", "stale-pointer frame legacy");
    let ran = sandbox
        .run(
            &["--suppressions", "known", "--fail-on", "error"],
            &["./blocks", "dropped_twice", "sized"],
        )
        .ran();
    assert!(ran.exited(FAILED).stderr.contains("1 hit."));
}

/// Each fault of `sites.c`, and the options of its two builds: with and without line numbers.
fn each_fault_and_build(check: impl Fn(&Sandbox, &str)) {
    let sandbox = Sandbox::new();
    for lines in ["-g", "-g0"] {
        sandbox.cc("old", &["sites"], &["-lcuda", lines]);
        sandbox.cc("new", &["sites"], &["-lcuda", lines, "-DEDITED"]);
        ["race", "capture"].into_iter().for_each(|fault| check(&sandbox, fault));
    }
}

#[test]
fn a_fault_is_new_in_another_function_and_not_where_it_has_only_moved() {
    each_fault_and_build(|sandbox, fault| {
        sandbox.watch(&["--record", "old.gwr"], &["./old", fault, "load"]);
        std::fs::rename(sandbox.path("watched.json"), sandbox.path("old.json")).unwrap();
        for (functions, expected) in
            [(&["load", "load"][..], (0, 0)), (&["load", "save"], (1, 0)), (&["save"], (1, 1))]
        {
            sandbox.watch(&["--record", "new.gwr"], &[&["./new", fault], functions].concat());
            for old in ["old.gwr", "old.json"] {
                let line = [
                    "report",
                    "new.gwr",
                    "--format",
                    "json",
                    "--fail-on",
                    "error",
                    "--baseline",
                    old,
                ];
                let code = if expected.0 == 0 { 0 } else { FAILED };
                let report: Report = sandbox.graphwarden(&line).ran().exited(code).json();
                let baseline = report.baseline.unwrap();
                assert_eq!(
                    (baseline.new.len(), baseline.gone.len()),
                    expected,
                    "{fault} in {functions:?}"
                );
                assert!(
                    baseline
                        .new
                        .iter()
                        .all(|&at| format!("{:?}", report.findings[at]).contains("\"save ("))
                );
            }
        }
    });
}

#[test]
fn a_suppression_of_one_call_site_leaves_the_others_in_any_process() {
    each_fault_and_build(|sandbox, fault| {
        sandbox.write("known", "* frame load (");
        let script = format!("./old {fault} load save && ./old {fault} save load load");
        let report = sandbox.watch(&["--suppressions", "known"], &["sh", "-c", &script]).report;
        let [left] = &report.findings[..] else { panic!("{:#?}", report.findings) };
        assert_eq!((report.suppressions[0].hits, left.count, left.processes.len()), (3, 2, 2));
    });
}

#[test]
fn a_json_report_of_the_first_release_serves_as_a_baseline() {
    const NAME: &str = "cudart-per-thread-free-race";
    let options = ["--fail-on", "warning", "--baseline", &recording(NAME).replace(".gwr", ".json")];
    let report: Report = judge(&Sandbox::new(), NAME, &options).ok().json();
    assert_eq!(report.alarms(), ["free-not-ordered"]);
    assert_eq!(report.baseline.unwrap().gone, []);
}

#[test]
fn a_json_report_reads_the_same_however_it_was_saved() {
    let sandbox = Sandbox::new();
    let json = judge(&sandbox, "llama-storm", &[]).ok().stdout;
    let utf16 = format!("\u{feff}\r\n{json}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [format!("\u{feff}{json}"), format!("\n \r\n\t{json}\n\n")];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        sandbox.write("old.json", bytes);
        judge(&sandbox, "llama-storm", &["--baseline", "old.json", "--fail-on", "warning"]).ok();
        assert_eq!(sandbox.report("old.json").totals.resets, 191);
    }
}

#[test]
fn a_gate_does_not_pass_on_what_it_could_not_judge() {
    let sandbox = Sandbox::new();
    sandbox.compile("client");
    let outlives = "mkfifo in out; (exec ./client <>in >out & echo $! > pid); read line < out";
    let ran = sandbox.run(&["--fail-on", "error"], &["sh", "-c", outlives]).ran();
    sandbox.command("sh", &["-c", "kill $(cat pid)"]).ran().ok();
    assert!(ran.exited(FAILED).stderr.contains("outlived"));

    sandbox.write("old.json", judge(&sandbox, "llama-storm", &[]).ok().stdout);
    sandbox
        .graphwarden(&["report", "old.json", "--threshold", "slow=9"])
        .ran()
        .complained(2, &["recording"]);
    sandbox.write("empty", "# fail-on = error\n");
    sandbox.run(&["--settings", "empty"], &["true"]).ran().complained(2, &["sets nothing"]);
}

#[test]
fn another_run_of_the_same_fault_is_nothing_new() {
    let sandbox = Sandbox::new();
    let storm = |rounds| {
        [env!("CARGO_BIN_EXE_graphwarden"), "kernels", "run", "cache-storm", "--rounds", rounds]
    };
    sandbox.watch(&["--record", "old.gwr"], &storm("200"));
    let report = sandbox.watch(&["--baseline", "old.gwr"], &storm("260")).report;
    let storm =
        report.findings.iter().position(|it| it.id.to_string() == "warmup-reset-storm").unwrap();
    assert!(!report.baseline.unwrap().new.contains(&storm));
}

#[test]
fn typed_files_read_the_same_from_any_editor() {
    let sandbox = Sandbox::new();
    let texts = [
        (
            "ci/settings",
            "fail-on = warning\nmax-resets = 100 # for now\nslow = 2\nsuppressions = known\n",
        ),
        ("ci/known", "# Upstream's.\nlatency-collapse kernel rms_norm\n"),
    ];
    let styles: [fn(&str) -> Vec<u8>; 5] = [
        |text| text.into(),
        |text| format!("\u{feff}\r\n \t\r\n{}", text.replace('\n', " \r\n\r\n")).into(),
        |text| text.to_uppercase().replace("KNOWN", "known").replace('-', "_").trim_end().into(),
        |text| text.replace('\n', "\r").into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for style in styles {
        texts.iter().for_each(|(name, text)| sandbox.write(name, style(text)));
        let report: Report =
            judge(&sandbox, "llama-storm", &["--settings", "ci/settings"]).exited(FAILED).json();
        assert_eq!(
            (report.thresholds.slow, &*report.suppressions[0].rule),
            (2.0, "latency-collapse kernel rms_norm")
        );
        assert_eq!(
            report.gate.unwrap().failures,
            ["warning warmup-reset-storm", "191 resets, over the budget of 100"]
        );
    }
    judge(
        &sandbox,
        "llama-storm",
        &["--settings", "ci/settings", "--fail-on", "error", "--max-resets", "200"],
    )
    .ok();
}

#[test]
fn a_typo_gets_its_line_and_the_nearest_name_before_the_command_starts() {
    let sandbox = Sandbox::new();
    for (flag, text, words) in [
        ("--settings", "\r\nmax-restes = 3", [":2", "\"max-restes\"", "\"max-resets\""]),
        ("--settings", "fail-on = warnig", [":1", "\"warnig\"", "\"warning\""]),
        ("--settings", "repair = locks, hazzards", [":1", "\"hazzards\"", "\"hazards\""]),
        ("--settings", "slow = 2\nSlow = 3", [":2", "slow", "line 1"]),
        ("--settings", "max-resets = ten", [":1", "\"ten\"", "whole number"]),
        ("--settings", "min-replay-share = 90", [":1", "\"90\"", "90%"]),
        ("--settings", "\n\nallocators", [":3", "allocators", "NAME = VALUE"]),
        ("--suppressions", "crash\nstale-pointr", [":2", "\"stale-pointr\"", "\"stale-pointer\""]),
        ("--suppressions", "crash kernal x", [":1", "\"kernal\"", "\"kernel\""]),
        ("--suppressions", "crash frame", [":1", "frame", "pattern"]),
    ] {
        sandbox.write("typed", text);
        sandbox.run(&[flag, "typed"], &["echo", "started"]).ran().complained(2, &words);
    }
}

#[test]
fn a_settings_file_chooses_the_repairs_and_a_flag_wins() {
    let sandbox = Sandbox::new();
    sandbox.compile("race");
    sandbox.write("settings", "observe = yes");
    assert_eq!(sandbox.watch(&["--settings", "settings"], &["./race"]).ran.stdout, "wrong\n");
    assert_eq!(
        sandbox.watch(&["--settings", "settings", "--repair", "edges"], &["./race"]).ran.stdout,
        "right\n"
    );
}
