//! Graphs that lack an edge from an allocation node or to a free node.
//!
//! They rest on an allocation node being given the address that a free node upstream of it gave
//! up. Each differs from its twin by that one edge.

use super::rig::{FLOATS, Rig, WINDOW};
use crate::Error;
use crate::driver::{Graph, GraphSlot, Node, Span, Spot};
use crate::outcome::Tally;

/// Floats between the start of a block and the part that is used.
const INTERIOR: usize = 64;

/// How the kernel that fills a new block names it.
#[derive(Clone, Copy)]
pub enum Filler {
    Kernel,
    InChildGraph,
    InConditionalBody,
    /// By a pointer into the block, inside a struct argument.
    Packed,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Made {
    Once,
    /// A new graph updates the executable before each launch.
    EveryRound,
}

/// Without the edge, the block is filled before its previous owner's last write, which wins.
pub fn alloc_node(rig: &Rig, filler: Filler, made: Made) -> Result<Tally, Error> {
    let Rig { gpu, kernels, .. } = *rig;
    let offset = if matches!(filler, Filler::Packed) { INTERIOR } else { 0 };
    replay(rig, made, |slot| {
        let graph = Graph::new(gpu)?;
        let (node, old) = graph.after(&[]).allocate(gpu, offset + FLOATS)?;
        let node = kernels.spin(&graph.after(&[node]), WINDOW)?;
        let node = kernels.copy_s(&graph.after(&[node]), rig.foreign(), old.span())?;
        let node = graph.after(&[node]).free(old)?;
        let (allocated, block) = graph.after(&[node]).allocate(gpu, offset + FLOATS)?;

        let part = block.span().part(offset, FLOATS);
        let edge = rig.fixed.then_some(allocated);
        let filled = fill(rig, filler, &graph.after(edge.as_slice()), part)?;
        let read = kernels.copy(&graph.after(&[allocated, filled]), part, rig.result())?;
        graph.after(&[read]).free(block)?;
        slot.hold(&graph)
    })
}

fn fill<'graph>(
    rig: &Rig,
    filler: Filler,
    spot: &Spot<'graph>,
    out: Span<f32>,
) -> Result<Node<'graph>, Error> {
    match filler {
        Filler::Kernel => rig.kernels.copy(spot, rig.input(), out),
        Filler::Packed => rig.kernels.copy_packed(spot, rig.input(), out),
        Filler::InChildGraph => {
            let child = Graph::new(rig.gpu)?;
            rig.kernels.copy(&child.after(&[]), rig.input(), out)?;
            spot.child(&child)
        }
        Filler::InConditionalBody => {
            let (node, body) = spot.conditional(rig.gpu)?;
            rig.kernels.copy(&body, rig.input(), out)?;
            Ok(node)
        }
    }
}

/// The forked stream is joined after the free, so the block's next owner overwrites it before the
/// fork has read it.
pub fn free_node(rig: &Rig, made: Made) -> Result<Tally, Error> {
    let Rig { kernels, main, side, .. } = rig;
    replay(rig, made, |slot| {
        slot.capture(main, || {
            let block = main.allocate(FLOATS)?;
            kernels.copy(main, rig.input(), block.span())?;
            rig.order(main, side)?;
            kernels.spin(side, WINDOW)?;
            kernels.copy(side, block.span(), rig.result())?;

            if rig.fixed {
                rig.order(side, main)?;
            }
            main.free(block)?;
            let next = main.allocate(FLOATS)?;
            kernels.copy_s(main, rig.foreign(), next.span())?;
            main.free(next)?;
            rig.order(side, main)
        })
    })
}

fn replay(
    rig: &Rig,
    made: Made,
    make: impl Fn(&mut GraphSlot) -> Result<(), Error>,
) -> Result<Tally, Error> {
    let mut slot = GraphSlot::new(rig.gpu);
    rig.replay(|turn| {
        if turn.number == 0 || made == Made::EveryRound {
            make(&mut slot)?;
        }
        slot.launch(&rig.main)
    })
}
