//! Each thing that a user can get wrong has one clear message, and costs them nothing.

use std::fs;

use graphwarden_daemon::Report;

use crate::support::{Launch, ReportExt, Sandbox, recording};

const TROUBLE: i32 = 2;

#[test]
fn a_command_that_cannot_start_leaves_output_files_as_they_were() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("kept"), "precious").unwrap();
    for (command, code) in [("no-such-command", 127), ("./kept", 126)] {
        for options in
            [["--json", "kept", "--record", "new"], ["--json", "new", "--record", "kept"]]
        {
            sandbox.run(&options, &[command]).ran().complained(code, &[command]);
            assert_eq!(fs::read_to_string(sandbox.path("kept")).unwrap(), "precious");
            assert!(!sandbox.path("new").exists());
        }
    }
}

#[test]
fn an_unwritable_path_is_refused_before_any_work() {
    let sandbox = Sandbox::new();
    // Permissions would not stop root.
    for path in ["no/such/folder", "cache"] {
        for option in ["--json", "--record"] {
            sandbox.run(&[option, path], &["echo", "ran"]).ran().complained(TROUBLE, &[path]);
        }
        for line in [&["kernels", "check", "--sim", "--json"][..], &["daemon", "--record"]] {
            sandbox.graphwarden(line).arg(path).ran().complained(TROUBLE, &[path]);
        }
    }
    assert!(!sandbox.socket().exists());
}

#[test]
fn one_file_cannot_be_both_outputs() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run(&["--json", "out", "--record", "./out"], &["echo", "ran"]).ran();
    ran.complained(TROUBLE, &["--json", "--record"]);
    assert!(!sandbox.path("out").exists());
}

#[test]
fn a_full_disk_costs_neither_the_run_nor_its_report() {
    let sandbox = Sandbox::new();
    sandbox.compile("race");
    for option in ["--json", "--record"] {
        let ran = sandbox.run(&[option, "/dev/full"], &["./race"]).ran().exited(TROUBLE);
        assert_eq!(ran.stdout, "right\n");
        assert!(ran.stderr.contains("alloc-not-ordered"), "{ran:?}");
        assert_eq!(ran.stderr.matches("/dev/full").count(), 1, "{ran:?}");
    }
}

#[test]
fn an_unknown_name_is_answered_with_the_known_ones() {
    let sandbox = Sandbox::new();
    let ran = sandbox.graphwarden(&["kernels", "run", "aloc-race", "--sim"]).ran();
    ran.complained(TROUBLE, &["aloc-race", "alloc-race"]);
    let ran = sandbox.run(&[], &["echo", "ran"]).env("GRAPHWARDEN_REPAIR", "egdes").ran();
    ran.complained(TROUBLE, &["egdes", "edges"]);
    let ran = sandbox.run(&["--repair", "egdes"], &["echo", "ran"]).ran().exited(TROUBLE);
    assert!(ran.stdout.is_empty() && ran.stderr.contains("edges"), "{ran:?}");
}

#[test]
fn asking_with_no_daemon_says_how_to_start_one() {
    let sandbox = Sandbox::new();
    for verb in ["status", "report"] {
        let ran = sandbox.graphwarden(&[verb]).ran();
        ran.complained(TROUBLE, &["daemon.sock", "graphwarden daemon"]);
    }
}

#[test]
fn a_file_that_is_no_recording_of_ours_is_named_for_what_it_is() {
    let sandbox = Sandbox::new();
    let mut newer = fs::read(recording("pytorch")).unwrap();
    newer[8..12].copy_from_slice(&999u32.to_le_bytes());
    for (contents, word) in
        [(&b""[..], "empty"), (b"{\"schema\": 1}", "not a graphwarden recording"), (&newer, "999")]
    {
        fs::write(sandbox.path("bad.gwr"), contents).unwrap();
        for format in ["text", "json"] {
            let ran = sandbox.graphwarden(&["report", "--format", format, "bad.gwr"]).ran();
            ran.complained(TROUBLE, &["bad.gwr", word]);
        }
    }
    for path in ["missing.gwr", "cache"] {
        sandbox.graphwarden(&["report", path]).ran().complained(TROUBLE, &[path]);
    }
}

#[test]
fn a_cut_off_or_damaged_recording_gives_what_it_holds_and_says_so_once() {
    let sandbox = Sandbox::new();
    let whole = fs::read(recording("cudart-legacy-alloc-race")).unwrap();
    let at = whole.len() * 3 / 4;
    let mut damaged = whole.clone();
    damaged[at] ^= 1;
    for (contents, word) in [(&whole[..at], "cut off"), (&damaged, "damaged")] {
        fs::write(sandbox.path("part.gwr"), contents).unwrap();
        let ran = sandbox.graphwarden(&["report", "--format", "json", "part.gwr"]).ran().ok();
        assert!(ran.stderr.lines().count() == 1 && ran.stderr.contains(word), "{ran:?}");
        let report: Report = ran.json();
        assert!(!report.coverage.complete);
        assert!((1..200).contains(&report.only("alloc-not-ordered").count));

        let ran = sandbox.graphwarden(&["report", "part.gwr"]).ran().ok();
        assert_eq!((ran.stdout.matches(word).count(), &*ran.stderr), (1, ""));
        assert!(ran.stdout.contains("alloc-not-ordered"), "{ran:?}");
    }
}
