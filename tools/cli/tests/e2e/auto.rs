//! `--auto-graph`, one hazard at a time. `tests/differential` mixes them at random.

use graphwarden_daemon::report::{AutoGraphReport, Totals};

use crate::loader::Wsl;
use crate::support::{Launch, ReportExt, Sandbox, Watched};

const ALWAYS: &[&str] = &["--auto-graph=always"];
const GRAPHWARDEN: &str = env!("CARGO_BIN_EXE_graphwarden");

fn compiled() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile("auto");
    sandbox
}

fn tally(watched: &Watched) -> (Totals, AutoGraphReport) {
    (watched.report.totals, watched.report.processes[0].auto_graph.clone().unwrap())
}

/// Runs a case, in which the mode must stay on.
fn case(sandbox: &Sandbox, name: &str) -> (Totals, AutoGraphReport) {
    let watched = sandbox.watch(ALWAYS, &["./auto", name]);
    watched.report.assert_healthy();
    assert_eq!(tally(&watched).1.off_because, None, "{name}");
    tally(&watched)
}

/// A busy machine can stall the program past the deadline, which sends some launches eagerly.
#[track_caller]
fn assert_mostly_replayed(totals: &Totals) {
    assert!(2 * totals.auto_launches > totals.kernel_launches, "{totals:?}");
}

#[test]
fn it_is_off_unless_asked_for_and_then_replays_what_has_recurred() {
    let sandbox = compiled();
    let plain = sandbox.watch(&[], &["./auto", "steps"]);
    assert_eq!(
        (plain.report.totals.auto_launches, &plain.report.processes[0].auto_graph),
        (0, &None)
    );
    assert!(!plain.ran.stderr.contains("--auto-graph"), "{}", plain.ran.stderr);

    let (totals, auto) = case(&sandbox, "steps");
    assert_mostly_replayed(&totals);
    assert!(totals.auto_launches <= 18 * 24, "it has to recur first: {totals:?}");
    assert!(auto.executables_built <= 3 && totals.auto_patches <= 24, "{totals:?} {auto:?}");
    assert_eq!((totals.graph_launches, totals.instantiations), (0, 0), "those are the program's");
}

#[test]
fn the_time_saved_has_a_margin_once_there_has_been_a_probe() {
    let watched = compiled().watch(&["--auto-graph"], &["./auto", "many_steps"]);
    let (_, auto) = tally(&watched);
    assert!(auto.probes > 0 && auto.saved_margin_ms > 0, "{auto:?}");
    assert!(watched.ran.stderr.contains(", give or take "), "{}", watched.ran.stderr);
}

#[test]
fn a_loop_that_never_waits_is_cut_into_the_same_chunks_in_every_run() {
    let (totals, auto) = case(&compiled(), "never_waits");
    assert_mostly_replayed(&totals);
    assert!(auto.executables_built <= 25, "{totals:?} {auto:?}");
}

#[test]
fn the_report_says_why_runs_ended() {
    let sandbox = compiled();
    let watched = sandbox.watch(ALWAYS, &["./auto", "steps"]);
    let (totals, auto) = tally(&watched);
    assert_eq!(auto.runs_ended_by.values().sum::<u64>(), totals.eager_steps, "{auto:?}");
    assert!(
        watched.ran.stderr.contains("runs of launches were ended by cu"),
        "{}",
        watched.ran.stderr
    );
    let unhooked = case(&sandbox, "by_dlsym").1.runs_ended_by;
    assert!(unhooked.contains_key("cuSimulatedPeek"), "{unhooked:?}");
    assert!(!unhooked.contains_key("another call"), "{unhooked:?}");
}

#[test]
fn an_unknown_entry_point_flushes_however_it_was_got() {
    let sandbox = compiled();
    for name in ["by_dlsym", "by_default_lookup", "by_resolver"] {
        assert_mostly_replayed(&case(&sandbox, name).0);
    }
}

#[test]
fn it_stays_off_and_says_why_where_a_call_could_not_be_seen() {
    let sandbox = compiled();
    sandbox.cc("linked", &["auto"], &["-DLINKED_TO_PEEK", "-lcuda"]);
    sandbox.cc("libpeek.so", &["auto"], &["-DLINKED_TO_PEEK", "-shared", "-fPIC", "-lcuda"]);
    sandbox.cc("libread.so", &["auto"], &["-shared", "-fPIC", "-lcuda"]);
    for (line, reason, replayed_before) in [
        (["./auto", "by_next_in_library"], "looks up cuStreamSynchronize", true),
        (["./auto", "by_deep_binding"], "libread.so is opened with RTLD_DEEPBIND", false),
        (["./linked", "steps"], "the program links directly to cuSimulatedPeek", false),
        (["./auto", "by_library"], "libpeek.so links directly to cuSimulatedPeek", true),
        (["./auto", "by_next_lookup"], "looks up cuSimulatedPeek", false),
    ] {
        let watched = sandbox.watch(ALWAYS, &line);
        let (totals, auto) = tally(&watched);
        assert!(auto.off_because.unwrap().contains(reason), "{line:?}");
        assert_eq!(watched.ran.stderr.matches("--auto-graph is off: ").count(), 1);
        assert_eq!(totals.auto_launches > 0, replayed_before, "{line:?}");
    }
}

#[test]
fn a_host_that_makes_no_call_is_served_by_the_deadline() {
    let (totals, auto) = case(&compiled(), "polling");
    assert_mostly_replayed(&totals);
    assert!(auto.deadline_flushes >= 1);
}

#[test]
fn the_deadline_also_serves_the_launch_that_built_the_graphs() {
    let (_, auto) = case(&compiled(), "polling_after_a_pause");
    assert!(auto.executables_built > 0 && auto.deadline_flushes > 0, "{auto:?}");
}

/// Runs cases that change what the driver does, which they can behind the test loader.
fn redirected<const N: usize>(names: [&str; N]) -> [(Totals, AutoGraphReport); N] {
    let wsl = Wsl::new();
    wsl.0.compile("auto");
    names.map(|name| tally(&wsl.watch("local", ALWAYS, &["./auto", name])))
}

#[test]
fn nothing_is_instantiated_while_another_thread_submits_a_value_wait() {
    let [(_, auto)] = redirected(["beside_a_value_wait"]);
    assert_eq!((auto.executables_built, auto.off_because), (0, None));
}

#[test]
fn the_launches_of_a_refused_graph_go_eagerly() {
    let [(totals, auto)] = redirected(["refused_graphs"]);
    assert!(totals.auto_launches > 0 && auto.spilled_launches > 0, "{totals:?} {auto:?}");
    assert_eq!(auto.off_because, None);
}

#[test]
fn a_refused_launch_gives_its_error_once_at_the_first_wait_that_covers_it() {
    for (_, auto) in redirected([
        "refused_before_stream_wait",
        "refused_before_event_wait",
        "refused_before_context_wait",
        "refused_before_copy",
    ]) {
        assert!(auto.off_because.unwrap().contains("LAUNCH_OUT_OF_RESOURCES"));
    }
}

#[test]
fn once_off_it_frees_its_graphs_and_takes_no_part_in_calls() {
    let [(totals, auto)] = redirected(["stopped"]);
    assert!(totals.auto_launches > 0 && auto.off_because.is_some(), "{totals:?} {auto:?}");
}

#[test]
fn other_threads_bad_launches_forks_and_exit_find_the_queue_flushed() {
    let sandbox = compiled();
    for name in ["other_thread", "bad_launches", "forks", "at_exit"] {
        let (totals, auto) = case(&sandbox, name);
        assert_mostly_replayed(&totals);
        assert!(auto.spilled_launches > 0, "{name}: the tail was queued, and then launched");
    }
}

#[test]
fn recurring_arguments_get_their_own_executables_and_others_are_patched() {
    let sandbox = compiled();
    let (totals, auto) = case(&sandbox, "three_variants");
    assert_mostly_replayed(&totals);
    assert!(
        auto.executables_built <= 8 && 2 * totals.auto_patches < totals.auto_launches,
        "{totals:?} {auto:?}"
    );

    let (totals, auto) = case(&sandbox, "ever_new_arguments");
    assert_mostly_replayed(&totals);
    assert!(auto.executables_built <= 3 && totals.auto_patches == totals.auto_launches, "{auto:?}");
}

#[test]
fn a_new_copy_of_a_kernel_is_launched_once_and_then_patched_in() {
    let (totals, _) = case(&compiled(), "new_copy_every_step");
    assert_mostly_replayed(&totals);
    assert!(
        totals.auto_launches <= 60 * 16,
        "the chunk with its first launch is eager: {totals:?}"
    );
}

#[test]
fn a_per_thread_stream_stays_eager() {
    let (totals, auto) = case(&compiled(), "per_thread_stream");
    assert_eq!((totals.auto_launches, auto.spilled_launches, auto.executables_built), (0, 0, 0));
}

#[test]
fn nothing_is_instantiated_while_any_stream_has_work() {
    let sandbox = compiled();
    for name in ["beside_pending_work", "beside_destroyed_stream"] {
        assert_eq!(case(&sandbox, name).1.executables_built, 0, "{name}");
    }
    assert_mostly_replayed(&case(&sandbox, "beside_forgotten_work").0);
}

#[test]
fn work_that_outgrows_the_cache_still_runs() {
    let (totals, _) = case(&compiled(), "flood");
    assert_eq!(totals.kernel_launches, 1000 * 4 * 56 + 20 * 24);
    assert!(totals.auto_launches > 0);
}

#[test]
fn the_storm_is_marked_repaired_and_its_results_stay_right() {
    let line = [GRAPHWARDEN, "kernels", "run", "cache-storm", "--no-fallback"];
    let watched = Sandbox::new().watch(&[ALWAYS, &["--full"]].concat(), &line);
    let storm = watched.report.only("warmup-reset-storm");
    assert!(storm.repaired && storm.action.starts_with("--auto-graph replayed"), "{storm:#?}");
    assert_mostly_replayed(&watched.report.totals);
    assert!(watched.ran.stderr.contains("auto-graph  "), "{}", watched.ran.stderr);
}

#[test]
fn ordering_repairs_work_as_before() {
    let line = [GRAPHWARDEN, "kernels", "run", "eager-race", "--no-fallback", "--rounds", "20"];
    Sandbox::new().watch(ALWAYS, &line).report.assert_repaired("alloc-not-ordered", 20);
}

#[test]
fn the_variable_turns_it_on_with_no_daemon_and_observe_turns_it_off() {
    const VARIABLE: &str = "GRAPHWARDEN_AUTO_GRAPH";
    let sandbox = compiled();
    sandbox.cc("linked", &["auto"], &["-DLINKED_TO_PEEK", "-lcuda"]);
    let said =
        |line: &[&str], value| sandbox.preloaded(line).env(VARIABLE, value).ran().ok().stderr;
    assert_eq!(said(&["./auto", "polling"], "1"), "");
    assert!(said(&["./linked", "steps"], " On\r").contains("links directly"));
    assert!(
        said(&["./auto", "steps"], "maybe").contains("use on, off or always. Going on without")
    );
    sandbox
        .run(&[], &["true"])
        .env(VARIABLE, "maybe")
        .ran()
        .complained(2, &["use on, off or always"]);

    let observed = sandbox.watch(&["--observe", "--auto-graph"], &["./auto", "steps"]);
    let (totals, auto) = tally(&observed);
    assert!(totals.auto_launches == 0 && auto.off_because.unwrap().contains("--observe"));
}
