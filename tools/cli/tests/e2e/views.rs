//! HTML, Markdown, Perfetto and `top`, each in a reader that is not ours.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;

use graphwarden_core::event::{Body, Event, KeyNamed, StepNamed};
use graphwarden_core::recording::{self, Writer};
use serde_json::Value;

use crate::service::with_client;
use crate::support::{Launch, Sandbox, TESTS, eventually, recording};

const GRAPHWARDEN: &str = env!("CARGO_BIN_EXE_graphwarden");
const NAME: &str = "<img src=x>\"'`|```\n# forged\x1b[2J</svg><script>&amp;";
/// As every view spells it.
const SHOWN: &str = "<img src=x>\"'`|```\\n# forged\\u{1b}[2J</svg><script>&amp;";

/// A copy of a recording in which the program, its threads, kernels, frames, keys and steps have `NAME`.
fn rename(sandbox: &Sandbox, from: &str) {
    let mut renamed = Writer::new(File::create(sandbox.path("renamed.gwr")).unwrap()).unwrap();
    recording::read(File::open(sandbox.path(from)).unwrap(), |process, mut event| {
        use Body::{KernelNamed, Labelled, ProcessStarted, StackNamed, StreamSeen, ThreadNamed};
        if let KernelNamed(_) | ThreadNamed(_) | ProcessStarted(_) | Labelled(_) | StackNamed(_) =
            event.body
        {
            event.data = NAME.into();
        }
        renamed.write(process, &event).unwrap();
        if let StreamSeen(seen) = event.body {
            let (stream, reserved) = (seen.stream, 0);
            for body in [
                Body::from(KeyNamed { stream, reserved }),
                StepNamed { stream, reserved, position: 0 }.into(),
            ] {
                renamed.write(process, &Event::new(event.time, body, NAME.as_bytes())).unwrap();
            }
        }
    })
    .unwrap();
    renamed.finish().unwrap();
}

fn with_repaired_graph() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox
        .run(
            &["--record", "nodes.gwr"],
            &[GRAPHWARDEN, "kernels", "run", "alloc-node", "--rounds", "3"],
        )
        .ran()
        .ok();
    sandbox
}

/// What a script finds in the report once Chromium has laid it out. The report allows no script, so
/// it is looked at from a page round it.
fn inspect(sandbox: &Sandbox, file: &str, width: u32) -> Value {
    sandbox.write(
        "report.html",
        sandbox.graphwarden(&["report", file, "--format", "html"]).ran().ok().stdout,
    );
    sandbox.write("outer.html", r#"<iframe src="report.html" width="WIDTH" onload="
        const page = this.contentDocument, all = query => [...page.querySelectorAll(query)];
        const drawn = query => all(query).filter(it => it.getBoundingClientRect().width > 0).length;
        document.body.textContent = encodeURIComponent(JSON.stringify({
            first: page.body.firstElementChild.innerText, text: page.body.textContent,
            tags: [...new Set(all('*').map(it => it.localName))],
            links: all('[src], [href]').map(it => it.getAttribute('src') ?? it.getAttribute('href')),
            colours: [...new Set(all('.over-time circle').map(it => getComputedStyle(it).fill))],
            points: drawn('.over-time circle'), episodes: drawn('rect.shade'), bars: drawn('.histogram rect'),
            nodes: drawn('.graph .node'), inserted: all('.graph .inserted').length,
            overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
        }))"></iframe>"#.replace("WIDTH", &width.to_string()));
    let options = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--allow-file-access-from-files",
    ];
    let dom = sandbox
        .command("chromium", &options)
        .arg("--dump-dom")
        .arg(sandbox.path("outer.html"))
        .ran()
        .ok()
        .stdout;
    let mut pieces =
        dom.split_once("<body>").unwrap().1.split_once("</body>").unwrap().0.trim().split('%');
    let mut bytes = Vec::from(pieces.next().unwrap());
    for piece in pieces {
        bytes.push(u8::from_str_radix(&piece[..2], 16).unwrap());
        bytes.extend(piece[2..].bytes());
    }
    serde_json::from_slice(&bytes).unwrap()
}

#[test]
fn the_storms_page_has_its_verdict_first_and_every_step_drawn_on_a_laptop_and_a_phone() {
    [1200, 390].into_iter().for_each(assert_storms_page);
}

fn assert_storms_page(width: u32) {
    let sandbox = Sandbox::new();
    if !sandbox.can("command -v chromium") {
        return;
    }
    let (page, report) = (
        inspect(&sandbox, &recording("llama-storm"), width),
        sandbox.report(&recording("llama-storm")),
    );
    let first = page["first"].as_str().unwrap();
    assert!(first.starts_with("2 warnings") && first.contains("warmup-reset-storm"), "{first}");
    assert_eq!((&page["points"], &page["episodes"]), (&report.totals.steps().into(), &2.into()));
    assert_eq!((page["colours"].as_array().unwrap().len(), &page["overflows"]), (3, &false.into()));
    assert!(page["bars"].as_u64() > Some(50), "{}", page["bars"]);
    assert!(
        page["links"]
            .as_array()
            .unwrap()
            .iter()
            .all(|link| link.as_str().unwrap().starts_with('#'))
    );
}

#[test]
fn a_page_draws_the_inserted_edge_and_keeps_names_text() {
    let sandbox = with_repaired_graph();
    if !sandbox.can("command -v chromium") {
        return;
    }
    let plain = inspect(&sandbox, "nodes.gwr", 1200);
    assert!(plain["nodes"].as_u64() >= Some(2) && plain["inserted"].as_u64() >= Some(1), "{plain}");
    assert!(plain["text"].as_str().unwrap().contains("to build"), "the inventory in {plain}");
    for file in ["nodes.gwr".into(), recording("llama-storm")] {
        rename(&sandbox, &file);
        let page = inspect(&sandbox, "renamed.gwr", 1200);
        assert!(page["text"].as_str().unwrap().matches(SHOWN).count() >= 3, "{}", page["text"]);
        assert!(page["tags"].as_array().unwrap().iter().all(|tag| tag != "img" && tag != "script"));
        assert!(!fs::read(sandbox.path("report.html")).unwrap().contains(&0x1b));
    }
}

#[test]
fn markdown_renders_names_as_code() {
    let sandbox = with_repaired_graph();
    if !sandbox.can("command -v cmark-gfm") {
        return;
    }
    for (file, findings) in [("nodes.gwr".into(), 1), (recording("llama-storm"), 2)] {
        rename(&sandbox, &file);
        sandbox.write(
            "report.md",
            sandbox
                .graphwarden(&["report", "renamed.gwr", "--format", "markdown"])
                .ran()
                .ok()
                .stdout,
        );
        let html = sandbox
            .command("cmark-gfm", &["--unsafe", "-e", "table", "report.md"])
            .ran()
            .ok()
            .stdout;
        assert!(html.contains("&lt;img src=x&gt;"), "{html}");
        assert!(["<img", "<script", "<h1", "\x1b"].iter().all(|raw| !html.contains(raw)), "{html}");
        assert_eq!(
            (html.matches("<h3>").count(), html.matches("<td>").count()),
            (findings, 6),
            "{html}"
        );
    }
}

#[test]
fn perfettos_own_definitions_read_every_step_and_episode() {
    let sandbox = Sandbox::new();
    if !sandbox.can("python3 -c 'import perfetto.protos.perfetto.trace.perfetto_trace_pb2'") {
        return;
    }
    rename(&sandbox, &recording("llama-storm"));
    let script = r#""$0" export renamed.gwr --format perfetto > trace && python3 "$1/read_perfetto.py" trace"#;
    let slices: Vec<Value> =
        sandbox.command("sh", &["-c", script, GRAPHWARDEN, TESTS]).ran().ok().json();
    let named = |start: &str| {
        Vec::from_iter(slices.iter().filter(|it| it["name"].as_str().unwrap().starts_with(start)))
    };
    let report = sandbox.report("renamed.gwr");
    let totals = report.totals;
    let counts = ["eager ", "captured ", "replayed ", "update", "warmup-reset-storm"]
        .map(|start| named(start).len() as u64);
    assert_eq!(
        counts,
        [totals.eager_steps, totals.captured_steps, totals.replayed_steps, totals.updates, 1]
    );
    assert_eq!(
        slices.iter().filter(|it| it["notes"]["reset"] == "yes").count() as u64,
        totals.resets
    );
    // The draft model's replays take a millisecond, and the target's two and a half.
    assert!(
        named("replayed ")
            .iter()
            .all(|it| (900_000..3_500_000).contains(&it["duration"].as_u64().unwrap()))
    );
    let step = named("replayed ")[0];
    assert!(
        [&step["process"], &step["track"], &step["notes"]["first kernel"]]
            .iter()
            .all(|it| it.as_str().unwrap().contains(SHOWN))
    );
}

#[test]
fn a_slice_has_the_kernel_and_the_line_of_its_call() {
    let sandbox = Sandbox::new();
    if !sandbox.can("python3 -c 'import perfetto.protos.perfetto.trace.perfetto_trace_pb2'") {
        return;
    }
    sandbox.compile("race");
    sandbox.run(&["--record", "run.gwr"], &["./race"]).ran().ok();
    let script =
        r#""$0" export run.gwr --format perfetto > trace && python3 "$1/read_perfetto.py" trace"#;
    let slices: Vec<Value> =
        sandbox.command("sh", &["-c", script, GRAPHWARDEN, TESTS]).ran().ok().json();
    let notes = &slices.iter().find(|it| it["name"] == "edge inserted").unwrap()["notes"];
    let line = notes["line"].as_str().unwrap();
    assert!(notes["kernel"] == "gw_copy" && line.starts_with("begin_race ("), "{notes}");
}

#[test]
fn top_shows_live_rates_in_a_terminal_keeps_names_text_and_leaves_on_q() {
    let sandbox = with_client();
    let _daemon = sandbox.daemon(&[]);
    sandbox.graphwarden(&["top"]).ran().complained(2, &["terminal"]);
    if !sandbox.can("command -v tmux") {
        return;
    }
    let mut client = sandbox.preloaded(&["./client"]).arg0("a\x1b[2J\nb").start();
    client.feed("race\nbusy\n");
    client.await_output("done 1");
    let tmux = |arguments: &[&str]| {
        sandbox.command("tmux", &[&["-u", "-S", "tmux.sock"], arguments].concat())
    };
    // In the foreground, so that it ends with the test.
    let _server = tmux(&["-D"]).start();
    let script = format!("{GRAPHWARDEN} top; echo left with $?; cat");
    eventually("tmux", || sandbox.path("tmux.sock").exists().then_some(()));
    tmux(&["-N", "new-session", "-d", "-x", "120", "-y", "24", &script]).ran().ok();
    let screen = |wanted: &[&str]| {
        eventually(&wanted.join(", "), || {
            let screen = tmux(&["capture-pane", "-p"]).ran().ok().stdout;
            wanted.iter().all(|text| screen.contains(text)).then_some(screen)
        })
    };
    screen(&["1 process running", r"a\u{1b}[2J\nb", "100%", "█", "error[alloc-not-ordered]"]);
    screen(&["1 error", "1. alloc-not-ordered"]);
    tmux(&["resize-window", "-x", "12", "-y", "3"]).ran().ok();
    tmux(&["send-keys", "Down", "Up"]).ran().ok();
    tmux(&["resize-window", "-x", "120", "-y", "24"]).ran().ok();
    screen(&["resets/s", "findings"]);
    tmux(&["send-keys", "q"]).ran().ok();
    assert!(!screen(&["left with 0"]).contains("resets/s"));
}
