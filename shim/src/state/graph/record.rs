//! All that the shim keeps of one `CUgraph`: its shadow, and what the driver cannot be asked.

use graphwarden_core::event::{Origin, StreamId};
use graphwarden_core::hash::WordMap;

use super::edits;
use super::shadow::{NodeIndices, Shadow};
use super::unloaded::Modules;
use crate::cuda::{GraphHandle, NodeHandle, StreamHandle};
use crate::state::memory::allocations;

/// Each captured node looks through all of a capture's open branches.
const MOST_BRANCHES: usize = 256;
const TOO_MANY_BRANCHES: &str = "a capture with very many branches";

#[derive(Default)]
pub struct Record {
    /// Null while it is being captured, and in a record that holds only `bodies`.
    pub(super) handle: GraphHandle,
    /// The number of the capture that is making it, or zero.
    pub(super) capture: u32,
    pub(super) captured_on: Option<StreamHandle>,
    pub(super) built: Origin,
    pub shadow: Shadow,
    pub indices: NodeIndices,
    /// Why the shadow may differ from the driver's graph.
    pub(super) not_modelled: Option<&'static str>,
    /// [`edits::unknown`] when it was begun.
    pub(super) unknown_edits: u64,
    pub(super) edited: edits::Edited,
    pub(super) modules: Modules,
    /// During its capture, the nodes that each stream's next node depends on.
    pub(super) branches: Vec<(StreamId, u32)>,
    pub(super) bodies: WordMap<NodeHandle, Vec<GraphHandle>>,
}

impl Record {
    /// The shadow, or why there is none.
    pub fn complete_shadow(&self) -> Result<&Shadow, &'static str> {
        match self.not_modelled {
            Some(reason) => Err(reason),
            None if self.unknown_edits != edits::unknown() => Err("an edit of an unknown graph"),
            None => Ok(&self.shadow),
        }
    }

    pub fn give_up_shadow(&mut self, reason: &'static str) {
        self.not_modelled.get_or_insert(reason);
    }

    /// The program has added the node with this index and handle.
    #[inline]
    pub fn node_added(&mut self, index: u32, handle: NodeHandle, dependencies: &[NodeHandle]) {
        dependencies.iter().for_each(|&from| self.add_edge(from, Some(index)));
        self.indices.add(handle, index);
    }

    #[inline]
    pub fn add_edge(&mut self, from: NodeHandle, to: Option<u32>) {
        match self.indices.find(from).zip(to) {
            Some((from, to)) => self.shadow.add_edge(from, to),
            None => self.give_up_shadow("an edge of a captured or cloned node"),
        }
    }

    /// A node has just been given addresses.
    #[inline]
    pub fn note_edit(&mut self) {
        self.edited.at = allocations::changes();
    }

    /// `stream` has captured the node with this index.
    #[inline]
    pub fn node_captured(&mut self, stream: StreamId, index: u32) {
        if self.branches.len() >= MOST_BRANCHES {
            return self.give_up_shadow(TOO_MANY_BRANCHES);
        }
        let Self { shadow, branches, .. } = self;
        branches.retain(|&(of, from)| {
            if of == stream {
                shadow.add_edge(from, index);
            }
            of != stream
        });
        branches.push((stream, index));
    }

    /// What an event that is recorded on `stream` stands for.
    pub fn ends_of(&self, stream: StreamId) -> Vec<u32> {
        self.branches.iter().filter(|(of, _)| *of == stream).map(|(_, node)| *node).collect()
    }

    /// `stream` waits for such an event.
    pub fn join(&mut self, stream: StreamId, ends: &[u32]) {
        for &node in ends {
            if self.branches.len() >= MOST_BRANCHES {
                return self.give_up_shadow(TOO_MANY_BRANCHES);
            } else if !self.branches.contains(&(stream, node)) {
                self.branches.push((stream, node));
            }
        }
    }

    /// The driver has copied `child`, if that is known, into a new node.
    #[inline]
    pub(super) fn child_added(
        &mut self,
        node: NodeHandle,
        after: &[NodeHandle],
        child: Option<&Self>,
    ) {
        self.edited
            .children
            .push(child.map_or(edits::Edited::UNKNOWN, |child| child.edited.clone()));
        child.inspect(|child| self.modules.add_child(child));
        match child.ok_or("an unknown child graph").and_then(Self::complete_shadow) {
            Ok(shadow) => {
                let index = self.shadow.add_child(shadow);
                self.node_added(index, node, after);
            }
            Err(reason) => self.give_up_shadow(reason),
        }
    }

    /// What a clone of its graph has. That has the addresses that the original was given.
    pub(super) fn cloned(&self) -> Self {
        let shadow = self.complete_shadow();
        Self {
            built: self.built,
            shadow: shadow.cloned().unwrap_or_default(),
            not_modelled: shadow.err(),
            unknown_edits: self.unknown_edits,
            edited: self.edited.clone(),
            modules: Modules::of_clone(self),
            ..Self::default()
        }
    }

    /// Keeps its memory for another graph, unless that is large.
    pub(super) fn reset(&mut self) {
        if !self.shadow.is_worth_keeping() {
            *self = Self::default();
        }
        (self.handle, self.capture, self.built, self.not_modelled) = Default::default();
        self.captured_on = None;
        self.shadow.clear();
        self.indices.clear();
        self.edited.children.clear();
        self.modules.clear();
        self.branches.clear();
        self.bodies.clear();
    }
}
