//! Tables of pointers that the host has uploaded. A graph whose kernel gets one also names the blocks
//! that it points to.

mod block;
mod scan;
mod tables;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use graphwarden_core::event::{Origin, Reference, StalePointer};
use graphwarden_core::graph::Memory::{Ordered, Own, Pinned, Plain, Small};
use graphwarden_core::graph::{Access, Node, Role};
use graphwarden_core::trace::may_be_address;

use crate::checks::graph_faults;
use crate::cuda::{KernelNodeV1, MemoryType, NodeHandle, Transfer};
use crate::instrument::lines;
use crate::state::exec::Version;
use crate::state::flags;
use crate::state::kernel::Kernel;
use crate::state::memory::User;
use crate::state::stream::Stream;
use crate::sys::lock;
use crate::telemetry::{EventWriter, origin};
use scan::NodeSources;
use tables::Tables;

/// Of a graph's copies from the host, this many are read at each launch.
const MOST_SOURCES: usize = 64;

static TABLES: Mutex<Tables> = Mutex::new(Tables::new());
/// Taken after `TABLES`.
static SOURCES: Mutex<NodeSources> = Mutex::new(NodeSources::new());

/// After an eager copy.
#[cold]
pub fn copied(out: &EventWriter, stream: &Arc<Stream>, transfer: Transfer) {
    let Transfer { to, from, bytes, dense } = transfer;
    if !dense || to.place == MemoryType::Host {
        scan::exclude_if_pinned(to.address);
        return overwritten(to.address, dense.then_some(bytes));
    }
    if from.place != MemoryType::Host {
        return lock(&TABLES).copy(from.address, to.address, bytes);
    }
    let mut entries = scan::entries(from.address, bytes, || origin::of_every_call(out));
    // A host function may have yet to fill the source.
    if !entries.is_empty() && flags::may_be_held_back(stream) {
        entries.clear();
    }
    lock(&TABLES).upload(to.address, bytes, entries);
}

/// After a copy has been captured. The blocks that its source points to may be gone by the first launch.
#[cold]
pub fn captured(out: &EventWriter, Transfer { to, from, bytes, dense }: Transfer) {
    if dense && from.place == MemoryType::Host && to.place != MemoryType::Host {
        lock(&SOURCES).entries(from.address, bytes, || origin::of_every_call(out));
    }
}

/// After any other eager write. `bytes` is `None` where its extent is not known.
#[cold]
pub fn overwritten(address: u64, bytes: Option<u64>) {
    lock(&TABLES).overwrite(address, bytes);
}

/// After an eager launch.
#[cold]
pub fn launched(kernel: &Kernel, launch: &KernelNodeV1) {
    let tables = &mut *lock(&TABLES);
    if !tables.is_empty() {
        let mut accesses = Vec::new();
        kernel.describe(launch, may_be_address, &mut accesses);
        tables.give_to(kernel.id, &accesses);
    }
}

/// After an instantiation or an update, for the copy nodes that were not captured.
#[cold]
pub fn built(version: &Version) {
    version.with_analysis(|analysis| {
        let uploads = analysis.graph.nodes.iter().filter_map(|node| Some((node, upload(node)?)));
        for (node, [from, _]) in uploads.take(MOST_SOURCES) {
            lock(&SOURCES).entries(from.address, from.bytes, || line_of(node, version));
        }
    });
}

/// Follows the graph's nodes in order, and reports the freed blocks that its kernels reach.
#[cold]
pub fn before_launch(out: &mut EventWriter, stream: &Arc<Stream>, version: &Version) {
    let is_held_back = flags::may_be_held_back(stream);
    let dangling = version.with_analysis(|analysis| {
        let (nodes, tables) = (&analysis.graph.nodes, &mut *lock(&TABLES));
        let awaits_host = |node: &Node| {
            matches!(node.role, Role::HostFunction | Role::ValueOrSemaphore | Role::WaitEvent(_))
        };
        let mut sources_left =
            if is_held_back || nodes.iter().any(awaits_host) { 0 } else { MOST_SOURCES };
        let mut dangling = Vec::new();
        for node in nodes {
            match (node.role, &node.accesses[..], upload(node).filter(|_| sources_left > 0)) {
                (_, _, Some([from, to])) => {
                    sources_left -= 1;
                    let line = || line_of(node, version);
                    let entries = lock(&SOURCES).entries(from.address, from.bytes, line);
                    tables.upload(to.address, to.bytes, entries);
                }
                (Role::Kernel(op), accesses, _) => {
                    let outputs = accesses.iter().filter(|it| it.memory == Pinned && it.writes);
                    outputs.for_each(|it| scan::exclude_if_pinned(it.address));
                    tables.give_to(op.kernel, accesses);
                    let user = User::new(&node.role, Reference::INFERRED, version.exec);
                    dangling.extend(tables.dangling(accesses).into_iter().map(|it| (user, it)));
                }
                (Role::Copy(Some(_)), [from, to], _) if to.bytes != 0 => {
                    tables.copy(from.address, to.address, to.bytes);
                }
                (_, accesses, _) => {
                    for written in accesses.iter().filter(|it| it.writes) {
                        scan::exclude_if_pinned(written.address);
                        tables
                            .overwrite(written.address, Some(written.bytes).filter(|&it| it != 0));
                    }
                }
            }
        }
        // A later kernel may have shown that an earlier one is there to fill the table.
        dangling.retain(|(_, it)| !it.is_in_doubt());
        dangling
    });
    let untold = dangling.into_iter().filter(|(_, it)| !it.entry.is_told.swap(true, Relaxed));
    let mut untold = Vec::from_iter(untold);
    untold.sort_by_key(|(_, it)| it.stale.allocation.base);
    untold.dedup_by_key(|(_, it)| it.stale.allocation.base);
    if untold.is_empty() {
        return;
    }
    let launched = origin::FINDINGS.origin_on_credit(out);
    for (user, found) in untold.into_iter().take(graph_faults::MOST_NAMED) {
        let (stale, uploaded) = ((found.entry.address, user, found.stale), found.entry.uploaded);
        origin::send(out, [version.built.stack, uploaded.stack]);
        let event = graph_faults::stale_pointer(out, version, stream, launched, stale);
        out.emit(&StalePointer { table_entry: found.place, uploaded, ..event });
    }
}

/// The source and the destination of a dense copy from the host to the device.
fn upload(node: &Node) -> Option<[Access; 2]> {
    match (node.role, &node.accesses[..]) {
        (Role::Copy(None), &[from, to])
            if to.bytes != 0 && matches!(to.memory, Ordered | Own | Plain | Small) =>
        {
            Some([from, to])
        }
        _ => None,
    }
}

fn line_of(node: &Node, version: &Version) -> Origin {
    lines::of(NodeHandle(node.handle)).map_or(version.built, |line| line.origin)
}
