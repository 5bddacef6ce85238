//! A graph as SVG, in rows by depth. Of a large one only its ends and the inserted edges are drawn.

use std::collections::{BTreeMap, BTreeSet};

use graphwarden_daemon::analysis::drawings::Picture;
use graphwarden_daemon::units::count;
use maud::{Markup, html};

use super::text;
use crate::view::names;

const MAX_NODES: usize = 32;
const MAX_INSERTED: usize = 8;
/// Of a large graph, how many nodes are drawn at each end.
const ENDS: usize = 4;
const LABEL_CHARS: usize = 30;
/// A node's box, and the distance from one to the next.
const BOX: [usize; 2] = [220, 24];
const PITCH: [usize; 2] = [250, 50];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Own,
    /// Through nodes that are not drawn, or into a child graph.
    Skipping,
    Inserted,
}

/// The nodes to draw by their numbers, with those on other streams after the graph's own.
struct Sketch {
    labels: BTreeMap<usize, String>,
    edges: BTreeSet<(usize, usize, Kind)>,
}

fn all_edges(picture: &Picture) -> Vec<(usize, usize, Kind)> {
    let kind = |inserted| if inserted == 0 { Kind::Own } else { Kind::Inserted };
    let own = picture.edges.iter().map(|it| (it.from as usize, it.to as usize, kind(it.inserted)));
    let holders = picture.nodes.iter().enumerate().filter(|(at, node)| node.end as usize > at + 1);
    let inward = holders.map(|(at, _)| (at, at + 1, Kind::Skipping));
    let outside = picture.outside.iter().zip(picture.nodes.len()..).map(|(edge, other)| {
        let node = edge.node as usize;
        if edge.inbound { (other, node, Kind::Inserted) } else { (node, other, Kind::Inserted) }
    });
    own.chain(inward).chain(outside).collect()
}

impl Sketch {
    fn new(picture: &Picture) -> Self {
        let (edges, nodes) = (all_edges(picture), picture.nodes.len());
        let inserted = edges.iter().filter(|edge| edge.2 == Kind::Inserted).take(MAX_INSERTED);
        let is_kept = |at: &usize| nodes <= MAX_NODES || !(ENDS..nodes - ENDS).contains(at);
        let kept = (0..nodes).filter(is_kept).chain(inserted.flat_map(|edge| [edge.0, edge.1]));
        let label = |at: usize| match picture.nodes.get(at) {
            Some(node) => Some((at, format!("{at}: {}", names::sentence(&node.label)))),
            None => Some((at, picture.outside.get(at - nodes)?.label.clone())),
        };
        let labels = BTreeMap::from_iter(kept.filter_map(label));
        let mut onward = BTreeMap::<_, Vec<_>>::new();
        edges
            .into_iter()
            .for_each(|(from, to, kind)| onward.entry(from).or_default().push((to, kind)));
        let mut edges = BTreeSet::new();
        for &from in labels.keys() {
            let (mut open, mut seen) =
                (onward.get(&from).cloned().unwrap_or_default(), BTreeSet::new());
            while let Some((to, kind)) = open.pop() {
                if labels.contains_key(&to) {
                    edges.insert((from, to, kind));
                } else if seen.insert(to) {
                    open.extend(
                        onward
                            .get(&to)
                            .into_iter()
                            .flatten()
                            .map(|&(next, _)| (next, Kind::Skipping)),
                    );
                }
            }
        }
        Self { labels, edges }
    }

    /// Each node's column and row.
    fn places(&self) -> BTreeMap<usize, [usize; 2]> {
        let mut rows = BTreeMap::from_iter(self.labels.keys().map(|&at| (at, 0)));
        // As often as the longest path can need. A damaged recording may hold a cycle.
        for _ in 0..rows.len() {
            for (from, to, _) in &self.edges {
                rows.insert(*to, rows[to].max(rows[from] + 1).min(self.labels.len()));
            }
        }
        let mut filled = BTreeMap::<usize, usize>::new();
        let place = |(at, row)| {
            let taken = filled.entry(row).or_default();
            *taken += 1;
            (at, [*taken - 1, row])
        };
        rows.into_iter().map(place).collect()
    }
}

/// An edge that passes a row goes round its boxes, on the left.
fn curve([x1, y1]: [usize; 2], [x2, y2]: [usize; 2]) -> String {
    let [width, height] = BOX;
    if y2 == y1 + PITCH[1] {
        let (x1, x2, y1) = (x1 + width / 2, x2 + width / 2, y1 + height);
        format!("M{x1} {y1}C{x1} {0} {x2} {0} {x2} {y2}", (y1 + y2) / 2)
    } else {
        let (y1, y2) = (y1 + height / 2, y2 + height / 2);
        format!("M{x1} {y1}C{} {y1} {} {y2} {x2} {y2}", x1 - 36, x2 - 36)
    }
}

pub fn section(picture: &Picture, is_first: bool) -> Markup {
    let sketch = Sketch::new(picture);
    let corner = |(at, [column, row]): (usize, [usize; 2])| {
        (at, [40 + column * PITCH[0], 6 + row * PITCH[1]])
    };
    let corners = BTreeMap::from_iter(sketch.places().into_iter().map(corner));
    let [width, height] =
        [0, 1].map(|axis| corners.values().map(|at| at[axis] + BOX[axis] + 6).fold(1, usize::max));
    let inserted = all_edges(picture).iter().filter(|edge| edge.2 == Kind::Inserted).count();
    let arrow = format!("arrow-{}-{}", picture.pid, picture.graph);
    html! {
        details.card open[is_first || picture.is_repaired()] {
            summary {
                b { "graph " (picture.graph) " of process " (picture.pid) } ": "
                (count(picture.nodes.len() as u64, "node")) ", " (count(inserted as u64, "inserted edge"))
            }
            figure {
                svg.graph width=(width) viewBox={ "0 0 " (width) " " (height) } role="img" aria-label="the graph's nodes and edges" {
                    marker id=(arrow) viewBox="0 0 8 8" refX="8" refY="4" markerWidth="8" markerHeight="8" markerUnits="userSpaceOnUse" orient="auto" {
                        path d="M0 0L8 4L0 8z" {}
                    }
                    @for (from, to, kind) in &sketch.edges {
                        path.edge.skipping[*kind == Kind::Skipping].inserted[*kind == Kind::Inserted]
                            d=(curve(corners[from], corners[to])) marker-end={ "url(#" (arrow) ")" } {}
                    }
                    @for (at, label) in &sketch.labels {
                        @let ([x, y], label) = (corners[at], text(label));
                        g.node {
                            title { (label) }
                            rect x=(x) y=(y) width=(BOX[0]) height=(BOX[1]) rx=(if picture.nodes.get(*at).is_some_and(|it| it.is_work) { 3 } else { 12 }) {}
                            text x=(x + 10) y=(y + 16) {
                                (String::from_iter(label.chars().take(LABEL_CHARS)))
                                @if label.chars().count() > LABEL_CHARS { "…" }
                            }
                        }
                    }
                }
                figcaption {
                    @if inserted > 0 { "Red edges are the ones that graphwarden inserted. " }
                    @if picture.nodes.len() > MAX_NODES { "Dotted edges skip nodes; `graphwarden export --format dot` draws them all." }
                }
            }
        }
    }
}
