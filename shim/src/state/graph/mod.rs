//! What the shim keeps of each `CUgraph`, from its creation or capture to its destruction.

pub mod additions;
pub mod describe;
mod edits;
pub mod node_table;
pub mod reader;
mod record;
pub mod shadow;
mod table;
pub mod topology;
pub mod trace;
pub mod unloaded;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use graphwarden_core::event::{Origin, ThreadId};

use crate::cuda::{GraphHandle, NodeHandle, StreamHandle, nodes};
use crate::state::kernel;
pub use edits::{edit_times, edited, not_modelled};
pub use record::Record;
use shadow::Shadow;
use table::Locked;

/// Whether a record has been made for a graph that lies inside another. The driver destroys that
/// with its parent, and may give its handle to a new graph.
static HAS_INNER_RECORDS: AtomicBool = AtomicBool::new(false);

/// For a call of `thread`'s that has changed `graph`. If that has no record it may lie inside any other.
#[inline(always)]
pub fn edit(thread: ThreadId, graph: GraphHandle, edit: impl FnOnce(&mut Record)) {
    match table::find(thread, graph).as_mut().map(|(shard, index)| &mut shard.records[*index]) {
        Some(record) if record.handle == graph => edit(record),
        _ => edits::note_unknown(),
    }
}

fn with_record<T>(graph: GraphHandle, work: impl FnOnce(&mut Record) -> T) -> Option<T> {
    let (mut shard, index) = table::find_anywhere(graph)?;
    Some(&mut shard.records[index]).filter(|record| record.handle == graph).map(work)
}

/// Makes a record if there is none, for a graph that is being captured or lies inside another.
fn with_any_record(graph: GraphHandle, work: impl FnOnce(&mut Record)) {
    let (mut shard, index) = table::find_anywhere(graph).unwrap_or_else(|| {
        HAS_INNER_RECORDS.store(true, Relaxed);
        let (mut shard, index) = table::add(ThreadId(0));
        shard.set_handle(graph, index);
        (shard, index)
    });
    work(&mut shard.records[index]);
}

/// Comes before a new graph gets its record.
#[inline]
fn forget_former(graph: GraphHandle) {
    if HAS_INNER_RECORDS.load(Relaxed) || additions::any() {
        forget(ThreadId(0), graph);
    }
}

#[inline]
fn register(mut shard: Locked, index: usize, graph: GraphHandle) {
    shard.records[index].handle = graph;
    if let Some(former) = shard.set_handle(graph, index) {
        shard.release(former);
    }
}

pub fn created(graph: GraphHandle, built: Origin) {
    forget_former(graph);
    let (mut shard, index) = table::add(built.thread);
    shard.records[index].built = built;
    shard.records[index].note_edit();
    register(shard, index, graph);
}

pub fn cloned(clone: GraphHandle, original: GraphHandle, built: Origin) {
    let copy = with_record(original, |original| original.cloned());
    created(clone, built);
    edit(built.thread, clone, |record| match copy {
        Some(copy) => *record = Record { handle: clone, ..copy },
        None => record.give_up_shadow("a clone of an unknown graph"),
    });
}

/// The record of a graph that is being captured.
pub struct Capturing {
    thread: ThreadId,
    index: usize,
    capture: u32,
}

impl Capturing {
    #[inline]
    pub fn begin(thread: ThreadId, capture: u32, stream: StreamHandle) -> Self {
        let (mut shard, index) = table::add(thread);
        let record = &mut shard.records[index];
        (record.capture, record.captured_on) = (capture, Some(stream));
        Self { thread, index, capture }
    }

    /// `None` once the capture has ended.
    #[inline(always)]
    fn lock(&self) -> Option<Locked> {
        Some(table::shard_of(self.thread))
            .filter(|it| it.records[self.index].capture == self.capture)
    }

    #[inline(always)]
    pub fn edit<T>(&self, edit: impl FnOnce(&mut Record) -> T) -> Option<T> {
        self.lock().map(|mut shard| edit(&mut shard.records[self.index]))
    }

    /// The capture has made `graph`. Gives the number of its nodes.
    pub fn end(&self, graph: GraphHandle, built: Origin) -> usize {
        let count = nodes::count(graph);
        // Conditional nodes may have been added to it meanwhile.
        let early = HAS_INNER_RECORDS.load(Relaxed).then(|| table::find_anywhere(graph)).flatten();
        let bodies =
            early.map(|(mut shard, index)| std::mem::take(&mut shard.records[index].bodies));
        forget_former(graph);
        if let Some(mut shard) = self.lock() {
            let record = &mut shard.records[self.index];
            (record.capture, record.built) = (0, built);
            record.note_edit();
            if let Some(bodies) = bodies {
                record.bodies = bodies;
            }
            if count != Some(record.shadow.top_level) {
                record.give_up_shadow("a captured call that is not modelled");
            }
            register(shard, self.index, graph);
        }
        count.unwrap_or(0)
    }

    /// The capture has made no graph of its own.
    pub fn discard(&self) {
        if let Some(mut shard) = self.lock() {
            shard.release(self.index);
        }
    }
}

/// A capture has ended that added to a graph of the program's.
pub fn captured_into(graph: GraphHandle, built: Origin) {
    with_any_record(graph, |record| {
        if record.handle != graph {
            (record.handle, record.built) = (graph, built);
        }
        record.give_up_shadow("a capture into an existing graph");
        record.note_edit();
    });
}

/// The driver has copied `child` into a new node of `parent`.
#[inline]
pub fn child_added(
    thread: ThreadId,
    parent: GraphHandle,
    node: NodeHandle,
    after: &[NodeHandle],
    child: GraphHandle,
) {
    let mut own = table::shard_of(thread);
    if let Some(indices) = own.index_of(child).zip(own.index_of(parent))
        && let Ok([from, to]) = own.records.get_disjoint_mut(indices.into())
        && (from.handle, to.handle) == (child, parent)
    {
        return to.child_added(node, after, Some(from));
    }
    drop(own);
    let copy = with_record(child, |child| child.cloned());
    edit(thread, parent, |parent| parent.child_added(node, after, copy.as_ref()));
}

/// Lends a graph's shadow, with where the graph was made. Otherwise says why it has none.
#[inline]
pub fn with_shadow<T>(
    thread: ThreadId,
    graph: GraphHandle,
    read: impl FnOnce(&Shadow, Origin) -> T,
) -> Result<T, &'static str> {
    let count = (graph.0 != 0).then(|| nodes::count(graph)).flatten();
    let (shard, index) = table::find(thread, graph).ok_or("an unknown graph")?;
    let record = &shard.records[index];
    match record.complete_shadow()? {
        _ if additions::of(graph).is_some() => Err("a repair has left nodes or edges in it"),
        shadow if count != Some(shadow.top_level) => Err("a call that has no hook"),
        shadow => Ok(read(shadow, record.built)),
    }
}

pub fn built(graph: GraphHandle) -> Origin {
    with_record(graph, |record| record.built).unwrap_or_default()
}

pub fn captured_on(graph: GraphHandle) -> Option<StreamHandle> {
    with_record(graph, |record| record.captured_on)?
}

/// The graphs that the driver has made for a conditional node.
pub fn set_bodies(graph: GraphHandle, node: NodeHandle, bodies: Vec<GraphHandle>) {
    with_any_record(graph, |record| {
        record.give_up_shadow("a conditional node");
        record.bodies.insert(node, bodies);
    });
}

pub fn bodies(graph: GraphHandle, node: NodeHandle) -> Option<Vec<GraphHandle>> {
    let (shard, index) = table::find_anywhere(graph)?;
    shard.records[index].bodies.get(&node).cloned()
}

/// `parent` has taken `child` over, and edits of the child now change it.
pub fn child_moved(parent: GraphHandle) {
    HAS_INNER_RECORDS.store(true, Relaxed);
    not_modelled(Some(parent), "a child graph that was moved");
    unloaded::node_replaced(Some(parent), None);
}

/// The program has set a kernel node's cluster.
pub fn set_cluster(graph: Option<GraphHandle>, node: NodeHandle, blocks: [u32; 3]) {
    kernel::note_cluster(blocks);
    let set = |record: &mut Record| {
        record.indices.find(node).map(|index| record.shadow.set_cluster(index, blocks))
    };
    if kernel::has_clusters() && graph.and_then(|graph| with_record(graph, set)?).is_none() {
        not_modelled(graph, "a cluster for a captured or cloned node");
    }
}

/// Lends the nodes that the hooks have seen the graph get, in their order. It may have others.
pub fn with_nodes<T>(graph: GraphHandle, read: impl FnOnce(&[shadow::Node]) -> T) -> Option<T> {
    with_record(graph, |record| read(&record.shadow.nodes))
}

/// Forgets a graph, and the conditional bodies that go with it.
pub fn forget(thread: ThreadId, graph: GraphHandle) {
    additions::forget(graph);
    let Some((mut shard, index)) = table::find(thread, graph) else { return };
    let bodies = &mut shard.records[index].bodies;
    let bodies = (!bodies.is_empty()).then(|| std::mem::take(bodies));
    shard.remove(graph);
    shard.release(index);
    drop(shard);
    if let Some(bodies) = bodies {
        bodies.into_values().flatten().for_each(|body| forget(thread, body));
    }
}
