//! Names come from the watched program. They must not reach a terminal as escapes or new lines.
//! A process title must not bring the command's arguments with it.

use std::fs::File;
use std::os::unix::process::CommandExt;

use graphwarden_core::event::Body;
use graphwarden_core::recording::{self, Writer};

use crate::support::{Launch, ReportExt, Sandbox, eventually, recording};

/// Short enough for a thread's name.
const NAME: &str = "a\x1b[2J\nforged\r\x07";
/// Styles are stripped from output that is not a terminal, which would hide an escape too.
const AS_ON_A_TERMINAL: (&str, &str) = ("CLICOLOR_FORCE", "1");

#[track_caller]
fn assert_only_text(shown: &str) {
    assert!(shown.contains("forged"), "the name is missing from {shown:?}");
    for raw in ["\x1b[2J", "\nforged", "\r", "\x07"] {
        assert!(!shown.contains(raw), "{raw:?} in {shown:?}");
    }
}

#[test]
fn a_threads_name_is_text_in_the_report_and_exact_in_json() {
    let sandbox = Sandbox::new();
    sandbox.compile("race");
    let mut run = sandbox.run(&["--record", "run.gwr"], &["./race", "--name", NAME]);
    assert_only_text(&run.envs([AS_ON_A_TERMINAL]).ran().ok().stderr);
    let report = sandbox.report("run.gwr");
    let thread = report.only("alloc-not-ordered").operations[0].thread.as_ref().unwrap();
    assert!(thread.contains(NAME), "{thread:?}");
}

/// The simulated driver reads names from PTX, which cannot hold these, so recordings are renamed.
#[test]
fn a_kernels_name_is_text_in_every_kind_of_finding() {
    let sandbox = Sandbox::new();
    for name in ["cudart-legacy-alloc-race", "cudart-per-thread-free-race", "llama-storm"] {
        let mut renamed = Writer::new(File::create(sandbox.path("renamed.gwr")).unwrap()).unwrap();
        recording::read(File::open(recording(name)).unwrap(), |process, mut event| {
            if matches!(event.body, Body::KernelNamed(_)) {
                event.data = NAME.into();
            }
            renamed.write(process, &event).unwrap();
        })
        .unwrap();
        renamed.finish().unwrap();
        let mut report = sandbox.graphwarden(&["report", "renamed.gwr", "--full"]);
        assert_only_text(&report.envs([AS_ON_A_TERMINAL]).ran().ok().stdout);
    }
}

#[test]
fn a_programs_name_is_text_in_the_status_table() {
    let sandbox = Sandbox::new();
    sandbox.compile("race");
    let _daemon = sandbox.daemon(&[]);
    sandbox.preloaded(&["./race"]).arg0(NAME).ran().ok();
    assert_only_text(&eventually("the process to show", || {
        let table = sandbox.graphwarden(&["status"]).envs([AS_ON_A_TERMINAL]).ran().ok().stdout;
        table.contains("ended").then_some(table)
    }));
}

#[test]
fn a_commands_name_is_text_in_a_complaint() {
    let ran = Sandbox::new().run(&[], &[NAME]).ran().exited(127);
    assert_only_text(&ran.stderr);
}

#[test]
fn a_worker_is_known_by_its_title_whenever_it_takes_it() {
    let sandbox = Sandbox::new();
    sandbox.compile("titled");
    for (when, title, shown) in [
        ("before", "sglang::scheduler_TP0", "sglang::scheduler_TP0"),
        ("after", "VLLM::EngineCore", "VLLM::EngineCore"),
        ("twice", "VLLM::Worker_TP1", "VLLM::Worker_TP1"),
        ("before", "pool: worker hunter2 --port 80", "pool: worker *"),
        ("before", "./titled before --key hunter2", "titled"),
    ] {
        let line = ["./titled", when, "--key", "hunter2", "and room for the title"];
        let mut run = sandbox.run(&["--record", "run.gwr"], &line);
        let ran = run.env("TITLE", title).ran().ok();
        let label = &sandbox.report("run.gwr").processes[0].status.label;
        assert_eq!([&label.name, &label.command], [shown; 2]);
        let recorded = std::fs::read(sandbox.path("run.gwr")).unwrap();
        let told = ran.stderr + &String::from_utf8_lossy(&recorded);
        assert!(!told.contains("hunter2"), "{title}");
    }
}
