//! Graphs in Graphviz's language, with the shim's edges marked.

use graphwarden_daemon::analysis::drawings::Picture;

use super::{names, printable};

const INSERTED: &str = r#"[label=" inserted", color=red, fontcolor=red, style=dashed, penwidth=2]"#;
const LABEL_WIDTH: usize = 48;
const LONGEST_LABEL: usize = 6 * LABEL_WIDTH;

pub fn text(pictures: &[Picture]) -> String {
    let mut lines = vec!["digraph graphwarden {".to_owned()];
    lines.extend(
        ["graph", "node", "edge"]
            .map(|kind| format!("  {kind} [fontname=Helvetica, fontsize=11];")),
    );
    for (picture, index) in pictures.iter().zip(0..) {
        draw(picture, index, &mut lines);
    }
    lines.join("\n") + "\n}\n"
}

fn draw(picture: &Picture, index: u32, lines: &mut Vec<String>) {
    let id = |node: u32| format!("g{index}n{node}");
    lines.push(format!("  subgraph cluster_g{index} {{"));
    lines.push(format!(
        "    label={};",
        quoted(&format!("graph {} of process {}", picture.graph, picture.pid))
    ));
    // A node that holds others is drawn in one box with them.
    let mut open = Vec::new();
    for (node, number) in picture.nodes.iter().zip(0..) {
        if node.end > number + 1 {
            lines.push(format!("    subgraph cluster_{} {{ label=\"\"; style=dotted;", id(number)));
            open.push(node.end);
        }
        let (label, shape) = (
            quoted(&format!("{number}: {}", names::sentence(&node.label))),
            if node.is_work { "box" } else { "ellipse" },
        );
        lines.push(format!("    {} [label={label}, shape={shape}];", id(number)));
        while open.pop_if(|end| *end <= number + 1).is_some() {
            lines.push("    }".into());
        }
    }
    lines.extend(open.iter().map(|_| "    }".into()));
    lines.push("  }".into());
    for edge in &picture.edges {
        let style = if edge.inserted == 0 { String::new() } else { format!(" {INSERTED}") };
        lines.push(format!("  {} -> {}{style};", id(edge.from), id(edge.to)));
    }
    for (edge, number) in picture.outside.iter().zip(0..) {
        let (other, node) = (format!("g{index}s{number}"), id(edge.node));
        lines.push(format!("  {other} [label={}];", quoted(&edge.label)));
        let (from, to) = if edge.inbound { (other, node) } else { (node, other) };
        lines.push(format!("  {from} -> {to} {INSERTED};"));
    }
}

/// Graphviz gives meanings to backslashes and to HTML entities inside a label.
fn quoted(text: &str) -> String {
    let mut chars: Vec<_> = printable(text).chars().collect();
    if chars.len() > LONGEST_LABEL {
        chars.splice(LONGEST_LABEL - 1.., ['…']);
    }
    let escape = |line: &[char]| {
        String::from_iter(line).replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;")
    };
    format!("\"{}\"", Vec::from_iter(chars.chunks(LABEL_WIDTH).map(escape)).join(r"\n"))
}
