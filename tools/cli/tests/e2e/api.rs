//! The socket's requests, as `docs/reference/daemon.md` gives them.

use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use crate::service::{client, tell, with_client};
use crate::support::{Launch, Sandbox, eventually};

const MANUAL: &str = include_str!("../../../../docs/reference/daemon.md");

fn ask(sandbox: &Sandbox, request: Value) -> Value {
    let answer = sandbox.ask(format!("{request}\n"));
    assert_eq!(answer["schema"], 1, "{answer}");
    answer
}

/// Gives its first line too.
fn subscribe(sandbox: &Sandbox) -> (Value, impl Iterator<Item = Value> + use<>) {
    let mut daemon = UnixStream::connect(sandbox.socket()).unwrap();
    daemon.write_all(b"{\"request\":\"subscribe\"}\n").unwrap();
    daemon.shutdown(Shutdown::Write).unwrap();
    let mut lines =
        BufReader::new(daemon).lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap());
    (lines.next().unwrap(), lines)
}

#[test]
fn each_request_is_answered_for_all_processes_or_one() {
    let sandbox = with_client();
    let _daemon = sandbox.daemon(&[]);
    let [mut steady, mut racing] = [(); 2].map(|()| client(&sandbox, &[]));
    tell(&mut steady, "replay 30", 1);
    tell(&mut racing, "race", 1);
    let list = |name: &str, pid: Option<u32>| {
        ask(&sandbox, json!({"schema": 1, "request": name, "pid": pid}))[name]
            .as_array()
            .unwrap()
            .clone()
    };
    assert_eq!(
        Vec::from_iter(list("processes", None).iter().map(|it| it["pid"].clone())),
        [steady.pid(), racing.pid()]
    );
    assert_eq!(list("findings", Some(racing.pid()))[0]["id"], "alloc-not-ordered");
    assert_eq!((list("findings", None).len(), list("findings", Some(steady.pid())).len()), (1, 0));
    let keys = list("keys", Some(steady.pid()));
    assert_eq!(
        (keys.len(), &keys[0]["steps"], &keys[0]["replayed_steps"]),
        (1, &json!(30), &json!(29))
    );
    let histograms = list("histograms", Some(steady.pid()));
    let replayed = histograms.iter().find(|it| it["mode"] == "replayed").unwrap()["buckets"]
        .as_array()
        .unwrap();
    assert_eq!(replayed.iter().map(|bucket| bucket["steps"].as_u64().unwrap()).sum::<u64>(), 29);
    let p50 = keys[0]["variants"][0]["replayed"]["p50_us"].as_f64();
    assert!(replayed.iter().any(|it| it["from_us"].as_f64() <= p50 && p50 <= it["to_us"].as_f64()));
    assert!(
        ask(&sandbox, json!({"schema": 2, "request": "status"}))["error"]
            .as_str()
            .unwrap()
            .contains("speaks 1")
    );
}

#[test]
fn a_subscriber_gets_new_findings_with_their_process_and_no_old_ones() {
    let sandbox = with_client();
    let _daemon = sandbox.daemon(&[]);
    let mut early = client(&sandbox, &[]);
    tell(&mut early, "race", 1);
    sandbox.await_report(|report| {
        report.findings.iter().any(|it| !it.operations[1].frames.is_empty())
    });
    let (first, mut news) = subscribe(&sandbox);
    assert_eq!(first, json!({"schema": 1, "subscribed": true}));
    let mut late = client(&sandbox, &[("RANK", "5")]);
    tell(&mut late, "race", 1);
    let news = news.next().unwrap();
    assert_eq!(
        (&news["process"]["rank"], &news["finding"]["id"]),
        (&json!(5), &json!("alloc-not-ordered"))
    );
}

/// Runs this many processes with a race each, and waits until the daemon has seen them end.
fn race(sandbox: &Sandbox, processes: usize) {
    let script = format!("for i in $(seq {processes}); do ./race; done");
    sandbox.preloaded(&["sh", "-c", &script]).ran().ok();
    eventually("their ends", || {
        sandbox.status().processes.iter().all(|it| !it.running).then_some(())
    });
    // A new subscription makes the daemon hand out all that has come up.
    assert_eq!(subscribe(sandbox).0["subscribed"], true);
}

#[test]
fn a_paused_subscriber_gets_every_finding_or_is_told_why_not() {
    const RACES: usize = 150;
    let sandbox = Sandbox::new();
    sandbox.compile("race");
    let daemon = sandbox.daemon(&[]);
    let [(_, resumed), (_, left_waiting)] = [(); 2].map(|()| subscribe(&sandbox));
    race(&sandbox, RACES);
    // Longer than a client that asks a question may take.
    std::thread::sleep(std::time::Duration::from_secs(6));
    assert_eq!(resumed.take(RACES).filter(|line| line["finding"].is_object()).count(), RACES);

    daemon.terminate().ok();
    let lines = Vec::from_iter(left_waiting);
    let findings = lines.iter().filter(|line| line["finding"].is_object()).count();
    let is_told = lines.last().unwrap()["error"].as_str().is_some_and(|it| it.contains("stopped"));
    assert!(findings == RACES || is_told, "{findings} and then {:?}", lines.last());
}

#[test]
fn a_subscriber_that_falls_too_far_behind_gets_what_was_kept_and_then_an_error() {
    let sandbox = Sandbox::new();
    sandbox.compile("race");
    let _daemon = sandbox.daemon(&[]);
    let (_, lines) = subscribe(&sandbox);
    race(&sandbox, 1300);
    let mut lines = Vec::from_iter(lines);
    assert!(lines.pop().unwrap()["error"].as_str().unwrap().contains("faster than they were read"));
    assert!(lines.len() > 1024 && lines.iter().all(|line| line["finding"].is_object()));
}

#[test]
fn subscribers_past_the_limit_are_refused_until_one_leaves() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon(&[]);
    let mut subscribers = Vec::from_iter((0..32).map(|_| subscribe(&sandbox)));
    assert!(subscribers.iter().all(|(first, _)| first["subscribed"] == true));
    assert!(subscribe(&sandbox).0["error"].as_str().unwrap().contains("32 subscribers"));
    subscribers.pop();
    eventually("a free place", || subscribe(&sandbox).0.get("subscribed").cloned());
    daemon.terminate().ok();
}

#[test]
fn the_manuals_examples_work() {
    let sandbox = with_client();
    if !sandbox.can("command -v socat && command -v python3") {
        return;
    }
    let _daemon = sandbox.daemon(&[]);
    let mut client = client(&sandbox, &[]);
    tell(&mut client, "race", 1);
    let socat = MANUAL.lines().find(|line| line.contains("| socat")).unwrap();
    let python = MANUAL.split_once("```python\n").unwrap().1.split_once("```").unwrap().0;
    assert!(python.lines().filter(|line| !line.is_empty()).count() <= 5);
    for (program, script) in [("sh", socat), ("python3", python)] {
        let shown = sandbox.command(program, &["-c", script]).ran().ok().stdout;
        assert!(shown.contains("alloc-not-ordered"), "{shown}");
    }
}
