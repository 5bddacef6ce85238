//! Races between a stream-ordered allocation or free and another stream's use of the block, and
//! correct programs that resemble them.
//!
//! They rest on the pool handing a block that was just freed on a stream to the next allocation of
//! that size on that stream. Each race differs from its twin by one event wait.

use super::rig::{FLOATS, Rig, Turn, WINDOW};
use crate::Error;
use crate::driver::{Block, Flag, Graph, GraphSlot, Pool, Stream};
use crate::outcome::Tally;

const MLX_FLOATS: usize = 32;
const BRANCHES: usize = 6;

/// Unordered, the graph fills the block before its previous owner's last write, which wins.
pub fn alloc_race(rig: &Rig) -> Result<Tally, Error> {
    let Rig { kernels, main, side, .. } = rig;
    let mut graph = GraphSlot::new(rig.gpu);
    rig.repeat(|turn| {
        let block = busy_block(rig, || main.allocate(FLOATS))?;
        graph.capture(side, || kernels.copy_s(side, rig.input(), block.span()))?;
        order_in_twin(rig, turn, main, side)?;
        graph.launch(side)?;
        check_and_free(rig, turn, block)
    })
}

/// The allocation race with no graph, and with a pool of the program's own.
pub fn eager_race(rig: &Rig) -> Result<Tally, Error> {
    let Rig { kernels, main, side, .. } = rig;
    let pool = Pool::new(rig.gpu)?;
    rig.repeat(|turn| {
        let block = busy_block(rig, || pool.allocate(main, FLOATS))?;
        order_in_twin(rig, turn, main, side)?;
        kernels.copy_s(side, rig.input(), block.span())?;
        check_and_free(rig, turn, block)
    })
}

/// Unordered, the block's next owner overwrites it before the graph has read it.
pub fn free_race(rig: &Rig) -> Result<Tally, Error> {
    let Rig { kernels, main, side, .. } = rig;
    let mut graph = GraphSlot::new(rig.gpu);
    rig.repeat(|turn| {
        let block = main.allocate(FLOATS)?;
        kernels.copy_s(main, rig.input(), block.span())?;
        graph.capture(side, || {
            kernels.spin(side, WINDOW)?;
            kernels.copy(side, block.span(), rig.result())
        })?;
        rig.order(main, side)?;
        graph.launch(side)?;

        order_in_twin(rig, turn, side, main)?;
        main.free(block)?;
        let next = main.allocate(FLOATS)?;
        kernels.copy_s(main, rig.foreign(), next.span())?;
        main.free(next)?;
        main.synchronize()?;
        rig.holds(turn, rig.result(), side)
    })
}

/// The allocation race on one stream, where stream order alone makes it correct.
pub fn same_stream(rig: &Rig) -> Result<Tally, Error> {
    let Rig { kernels, main, .. } = rig;
    let mut graph = GraphSlot::new(rig.gpu);
    rig.repeat(|turn| {
        let block = busy_block(rig, || main.allocate(MLX_FLOATS))?;
        graph.capture(main, || kernels.copy_s(main, rig.input(), block.span()))?;
        graph.launch(main)?;
        check_and_free(rig, turn, block)
    })
}

/// [`same_stream`] with parallel kernels that each fill a part of the block.
pub fn branches(rig: &Rig) -> Result<Tally, Error> {
    let mut slot = GraphSlot::new(rig.gpu);
    rig.repeat(|turn| {
        let block = busy_block(rig, || rig.main.allocate(BRANCHES * MLX_FLOATS))?;
        let graph = Graph::new(rig.gpu)?;
        for branch in 0..BRANCHES {
            let part = block.span().part(branch * MLX_FLOATS, MLX_FLOATS);
            rig.kernels.copy_s(&graph.after(&[]), rig.input(), part)?;
        }
        slot.hold(&graph)?;
        slot.launch(&rig.main)?;
        check_and_free(rig, turn, block)
    })
}

/// The eager race made correct by a flag, so that no driver call shows the order.
pub fn flag_order(rig: &Rig) -> Result<Tally, Error> {
    let Rig { kernels, main, side, .. } = rig;
    let flag = Flag::new(rig.gpu)?;
    // Loading a kernel lazily can wait for the device, which a spinning kernel would hold up.
    kernels.signal(main, &flag, 0)?;
    kernels.await_signal(main, &flag, 0)?;
    kernels.copy_s(main, rig.foreign(), rig.result())?;
    rig.repeat(|turn| {
        let block = busy_block(rig, || main.allocate(FLOATS))?;
        kernels.signal(main, &flag, turn.number + 1)?;
        kernels.await_signal(side, &flag, turn.number + 1)?;
        kernels.copy_s(side, rig.input(), block.span())?;
        check_and_free(rig, turn, block)
    })
}

/// A new block on `main`, which its previous owner will write once the window has passed.
fn busy_block(rig: &Rig, allocate: impl Fn() -> Result<Block, Error>) -> Result<Block, Error> {
    let old = allocate()?;
    rig.kernels.spin(&rig.main, WINDOW)?;
    rig.kernels.copy_s(&rig.main, rig.foreign(), old.span())?;
    rig.main.free(old)?;
    allocate()
}

/// The uncounted round is ordered too, since a pool that has yet to grow has nothing mapped.
fn order_in_twin(rig: &Rig, turn: Turn, earlier: &Stream, later: &Stream) -> Result<(), Error> {
    if rig.fixed || turn.number == 0 { rig.order(earlier, later) } else { Ok(()) }
}

fn check_and_free(rig: &Rig, turn: Turn, block: Block) -> Result<bool, Error> {
    rig.side.synchronize()?;
    let right = rig.holds(turn, block.span(), &rig.main)?;
    rig.main.free(block)?;
    Ok(right)
}
