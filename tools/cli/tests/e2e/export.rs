//! `export --format dot`. Graphviz reads the output, so these check what would be drawn.

use std::fs::{self, File};

use graphwarden_core::event::Body;
use graphwarden_core::recording::{self, Writer};
use serde_json::Value;

use crate::support::{Launch, Ran, Sandbox, Twins};

fn export(sandbox: &Sandbox, arguments: &[&str]) -> Ran {
    sandbox.graphwarden(&[&["export", "--format", "dot"], arguments].concat()).ran()
}

struct Drawn {
    /// The text of each node.
    nodes: Vec<String>,
    plain_edges: usize,
    /// The text at both ends of each edge that is marked as inserted.
    inserted: Vec<[String; 2]>,
}

/// `None` where Graphviz is not installed.
fn draw(sandbox: &Sandbox, arguments: &[&str]) -> Option<Drawn> {
    fs::write(sandbox.path("graph.dot"), export(sandbox, arguments).ok().stdout).unwrap();
    sandbox.can("command -v dot").then_some(())?;
    let layout: Value = sandbox.command("dot", &["-Tjson", "graph.dot"]).ran().ok().json();
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let text = |item: &Value| {
        String::from_iter(list(&item["_ldraw_"]).iter().filter_map(|step| step["text"].as_str()))
    };
    let objects = list(&layout["objects"]);
    let (inserted, plain): (Vec<_>, Vec<_>) =
        list(&layout["edges"]).into_iter().partition(|edge| text(edge).contains("inserted"));
    let ends = |edge: &Value| {
        ["tail", "head"].map(|end| text(&objects[edge[end].as_u64().unwrap() as usize]))
    };
    Some(Drawn {
        nodes: objects.iter().filter(|object| object["pos"].is_string()).map(text).collect(),
        plain_edges: plain.len(),
        inserted: inserted.iter().map(ends).collect(),
    })
}

impl Drawn {
    fn count(&self, name: &str) -> usize {
        self.nodes.iter().filter(|node| node.ends_with(name)).count()
    }

    #[track_caller]
    fn assert_one_inserted(&self, from: &str, to: &str) {
        let fits = matches!(&self.inserted[..], [[a, b]] if a.contains(from) && b.contains(to));
        assert!(fits, "{:?}", self.inserted);
    }
}

/// A sandbox that holds `faulty.gwr` and `correct.gwr`.
fn recorded(program: &str, case: &'static str) -> Sandbox {
    let twins = Twins::new(program, case);
    twins.fault();
    twins.sandbox
}

#[test]
fn kernels_are_named_and_only_inserted_edges_are_marked() {
    let sandbox = recorded("graph_edges", "plain");
    let Some(faulty) = draw(&sandbox, &["faulty.gwr"]) else { return };
    let counts = ["gw_spin", "gw_copy", "allocate", "free"].map(|name| faulty.count(name));
    assert_eq!((counts, faulty.plain_edges), ([1, 2, 1, 1], 4));
    faulty.assert_one_inserted("allocate", "gw_copy");
    let correct = draw(&sandbox, &["correct.gwr"]).unwrap();
    assert_eq!((correct.plain_edges, correct.inserted.len()), (5, 0));
}

#[test]
fn an_edge_to_a_conditional_body_ends_at_its_holder() {
    let sandbox = recorded("graph_edges", "body_writes");
    let Some(drawn) = draw(&sandbox, &["faulty.gwr"]) else { return };
    assert_eq!(drawn.count("gw_copy"), 2);
    drawn.assert_one_inserted("allocate", "conditional");
}

#[test]
fn edges_between_streams_are_marked() {
    let cases =
        [("explicit_pool", "allocation", "gw_copy"), ("freed_while_read", "gw_copy", "free")];
    for (case, from, to) in cases {
        let Some(drawn) = draw(&recorded("pools", case), &["faulty.gwr"]) else { return };
        drawn.assert_one_inserted(from, to);
    }
}

#[test]
fn one_graph_can_be_chosen_by_its_number() {
    let sandbox = recorded("graph_memory", "three_graphs");
    let Some(all) = draw(&sandbox, &["correct.gwr"]) else { return };
    assert_eq!(all.nodes.len(), 4);
    for (number, nodes) in
        [("1", &["allocate", "memset"][..]), ("2", &["gw_copy"]), ("3", &["free"])]
    {
        let drawn = draw(&sandbox, &["correct.gwr", "--graph", number]).unwrap();
        assert_eq!(drawn.nodes.len(), nodes.len());
        assert!(nodes.iter().all(|name| drawn.count(name) == 1), "{:?}", drawn.nodes);
    }
}

#[test]
fn what_cannot_be_drawn_gets_one_clear_line() {
    let sandbox = recorded("graph_memory", "three_graphs");
    export(&sandbox, &["correct.gwr", "--graph", "9"]).complained(2, &["graph 9", "1, 2, 3"]);
    export(&sandbox, &["absent.gwr"]).complained(2, &["absent.gwr"]);
    export(&sandbox, &["twin.json"]).complained(2, &["twin.json"]);
    let without_graphs = recorded("pools", "freed_unused");
    export(&without_graphs, &["faulty.gwr"]).complained(2, &["faulty.gwr", "no graph"]);
}

/// PTX cannot hold such names, so the recording is renamed.
#[test]
fn a_kernels_name_stays_text() {
    let sandbox = recorded("graph_edges", "plain");
    let long = "\\\"".repeat(60);
    let exact = [r#"a"]; x -> y [label="inserted"#, r"\N\G\l&lt;<b>{|}\", &long];
    for name in exact.into_iter().chain(["a\x1b[2J\n\0\r"]) {
        let mut renamed = Writer::new(File::create(sandbox.path("renamed.gwr")).unwrap()).unwrap();
        recording::read(File::open(sandbox.path("faulty.gwr")).unwrap(), |process, mut event| {
            if matches!(event.body, Body::KernelNamed(_)) {
                event.data = name.into();
            }
            renamed.write(process, &event).unwrap();
        })
        .unwrap();
        renamed.finish().unwrap();
        let Some(drawn) = draw(&sandbox, &["renamed.gwr"]) else { return };
        assert_eq!((drawn.nodes.len(), drawn.plain_edges, drawn.inserted.len()), (5, 4, 1));
        assert!(!drawn.nodes.concat().contains(char::is_control), "{:?}", drawn.nodes);
        if exact.contains(&name) {
            assert_eq!(drawn.count(name), 3, "{:?}", drawn.nodes);
        }
    }
}
