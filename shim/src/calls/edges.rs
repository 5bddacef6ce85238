//! The calls that add and list edges. They must not show that a graph has kept some of the shim's.

use std::collections::HashSet;

use graphwarden_core::graph::Role;

use crate::boundary::cuda::{EdgeData, GraphHandle, NodeHandle, Status};
use crate::boundary::entry::Call;
use crate::boundary::nodes::edges::{self, Answer, Listed};
use crate::boundary::nodes::{self, NodeParameters};
use crate::objects::kept_edges::{self, HandleEdge, KeptEdges};
use crate::sharing::owners;

/// `add` makes the call with other lists.
pub fn add(
    call: Call,
    graph: GraphHandle,
    [from, to]: [&[NodeHandle]; 2],
    data: &[EdgeData],
    add: impl Fn(&[NodeHandle], &[NodeHandle], &[EdgeData]) -> Status,
) -> Option<()> {
    kept_edges::of(graph).filter(|_| !from.is_empty() && from.len() == to.len())?;
    let add_one = |(index, edge @ (from, to)): (usize, HandleEdge)| {
        let kept = kept_edges::of(graph).unwrap_or_default();
        if kept.withheld.contains(&edge) {
            return Status::INVALID_VALUE;
        }
        // The driver refuses an edge that is there already. From now on it is the program's.
        if kept.inserted.contains(&edge) {
            kept_edges::change(graph, |kept| kept.inserted.retain(|&own| own != edge));
        } else if can_be_withheld(edge) && closes_cycle(edge) {
            kept_edges::change(graph, |kept| kept.withheld.push(edge));
        } else {
            return add(&[from], &[to], &[data.get(index).copied().unwrap_or_default()]);
        }
        Status::SUCCESS
    };
    // The driver, too, adds those before the first that it refuses.
    let mut results = from.iter().copied().zip(to.iter().copied()).enumerate().map(add_one);
    call.real.replace(|| results.find(|&it| it != Status::SUCCESS).unwrap_or(Status::SUCCESS))
}

/// Other edges can stand in for one out of a free node or into an allocation node.
fn can_be_withheld((from, to): HandleEdge) -> bool {
    matches!(nodes::parameters(from), Some(NodeParameters::Plain(Role::Free { .. })))
        || matches!(nodes::parameters(to), Some(NodeParameters::Plain(Role::Allocate { .. })))
}

fn closes_cycle((from, to): HandleEdge) -> bool {
    let (mut reached, mut open) = (HashSet::new(), vec![to]);
    while let Some(node) = open.pop() {
        let dependents = edges::out_of(node).into_iter().flatten().map(|((_, to), _)| to);
        open.extend(dependents.filter(|&dependent| reached.insert(dependent)));
    }
    reached.contains(&from)
}

pub fn list(call: Call, graph: GraphHandle, answer: Answer) -> Option<()> {
    answer_with(call, None, answer, || {
        Some(kept_edges::of(graph)?.as_made(edges::of(graph)?, |_| true))
    })
}

pub fn nodes(call: Call, graph: GraphHandle, answer: Answer) -> Option<()> {
    answer_with(call, Some(graph), answer, || None)
}

pub fn roots(call: Call, graph: GraphHandle, answer: Answer) -> Option<()> {
    answer_with(call, Some(graph), answer, || {
        let edges = kept_edges::of(graph)?.as_made(edges::of(graph)?, |_| true);
        let dependents = HashSet::<_>::from_iter(edges.into_iter().map(|((_, to), _)| to));
        let roots = nodes::of(graph)?.into_iter().filter(|node| !dependents.contains(node));
        Some(roots.map(|root| ((root, root), EdgeData::default())).collect())
    })
}

pub fn dependencies(call: Call, node: NodeHandle, answer: Answer) -> Option<()> {
    answer_with(call, owners::of(node), answer, || into(&*kept_edges::at(node)?, node))
}

pub fn dependents(call: Call, node: NodeHandle, answer: Answer) -> Option<()> {
    answer_with(call, owners::of(node), answer, || {
        Some(kept_edges::at(node)?.as_made(edges::out_of(node)?, |edge| edge.0 == node))
    })
}

fn into(kept: &KeptEdges, node: NodeHandle) -> Option<Listed> {
    Some(kept.as_made(edges::into(node)?, |edge| edge.1 == node))
}

/// `as_made` gives the program's own list, where that is not the driver's.
fn answer_with(
    call: Call,
    owner: Option<GraphHandle>,
    answer: Answer,
    as_made: impl FnOnce() -> Option<Listed>,
) -> Option<()> {
    let room = answer.count.get()?;
    call.real.run()?;
    if let Some(edges) = as_made() {
        answer.set(room, &edges);
    }
    let owner = owner?;
    answer.nodes(room).for_each(|node| owners::learn(owner, &[node]));
    Some(())
}
