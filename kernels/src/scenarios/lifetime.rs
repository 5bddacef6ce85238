//! Graphs that outlive the memory they name, and memory that outlives its graph's launch.

use super::rig::{FLOATS, Rig};
use crate::Error;
use crate::driver::{Buffer, GraphSlot, Pinned, Reservation, Span, Staging};
use crate::outcome::Tally;

/// `CUDA_ERROR_INVALID_VALUE`, the answer to a launch whose graph's allocation is still live.
const LAUNCH_REFUSED: u32 = 1;

/// The graph's buffer is freed and goes to another owner, whose data the graph then reads.
pub fn stale_stream_ordered(rig: &Rig) -> Result<Tally, Error> {
    let Rig { kernels, main, .. } = rig;
    let mut graph = GraphSlot::new(rig.gpu);
    let first = main.allocate(FLOATS)?;
    kernels.copy(main, rig.foreign(), first.span())?;
    graph.capture(main, || kernels.copy(main, first.span(), rig.result()))?;
    graph.launch(main)?;

    main.free(first)?;
    let other_owner = main.allocate(FLOATS)?;
    kernels.copy(main, rig.foreign(), other_owner.span())?;
    let second = main.allocate(FLOATS)?;
    if rig.fixed {
        graph.capture(main, || kernels.copy(main, second.span(), rig.result()))?;
    }
    let tally = rig.replay(|_| {
        kernels.copy(main, rig.input(), second.span())?;
        graph.launch(main)
    })?;
    main.free(other_owner)?;
    main.free(second)?;
    Ok(tally)
}

pub fn stale_plain(rig: &Rig) -> Result<Tally, Error> {
    replace_untouched(
        rig,
        Buffer::new(rig.gpu, FLOATS)?,
        Buffer::new(rig.gpu, FLOATS)?,
        Buffer::span,
    )
}

pub fn stale_pinned(rig: &Rig) -> Result<Tally, Error> {
    replace_untouched(
        rig,
        Pinned::new(rig.gpu, FLOATS)?,
        Pinned::new(rig.gpu, FLOATS)?,
        Pinned::start,
    )
}

pub fn stale_unmapped(rig: &Rig) -> Result<Tally, Error> {
    let (first, second) = (Reservation::new(rig.gpu, FLOATS)?, Reservation::new(rig.gpu, FLOATS)?);
    replace_untouched(rig, first.map()?, second.map()?, |mapping| mapping.span())
}

/// Frees `first` under a graph that names it. The twin then points the graph at `second`.
///
/// Nothing promises that such an address is mapped again, and a fault would end the context. So the
/// kernel that names it copies no element, and another kernel makes the result.
fn replace_untouched<Memory>(
    rig: &Rig,
    first: Memory,
    second: Memory,
    span: impl Fn(&Memory) -> Span<f32>,
) -> Result<Tally, Error> {
    let Rig { kernels, main, .. } = rig;
    let work = |memory: &Memory| {
        kernels.copy(main, span(memory).part(0, 0), rig.result())?;
        kernels.copy(main, rig.input(), rig.result())
    };
    let mut graph = GraphSlot::new(rig.gpu);
    graph.capture(main, || work(&first))?;
    graph.launch(main)?;
    main.synchronize()?;

    drop(first);
    if rig.fixed {
        graph.capture(main, || work(&second))?;
    }
    rig.replay(|_| graph.launch(main))
}

/// Other physical memory takes the place of the graph's, as when a server sleeps and wakes.
pub fn remapped(rig: &Rig) -> Result<Tally, Error> {
    let Rig { kernels, main, .. } = rig;
    let range = Reservation::new(rig.gpu, FLOATS)?;
    let first = range.map()?;
    let mut graph = GraphSlot::new(rig.gpu);
    graph.capture(main, || kernels.copy(main, first.span(), rig.result()))?;
    kernels.copy(main, rig.foreign(), first.span())?;
    graph.launch(main)?;
    main.synchronize()?;

    drop(first);
    let second = range.map()?;
    rig.replay(|_| {
        kernels.copy(main, rig.input(), second.span())?;
        graph.launch(main)
    })
}

/// The data stays right only because this source, unlike a temporary vector, is kept up to date.
pub fn pageable_copy(rig: &Rig) -> Result<Tally, Error> {
    let Rig { gpu, ref main, .. } = *rig;
    let mut source =
        if rig.fixed { Staging::pinned(gpu, FLOATS)? } else { Staging::pageable(gpu, FLOATS) };
    let mut graph = GraphSlot::new(gpu);
    graph.capture(main, || main.send(&source, rig.result()))?;
    rig.replay(|turn| {
        source.fill(turn.value);
        graph.launch(main)
    })
}

/// The driver refuses every launch after the first, so the result stays as that one left it.
pub fn graph_leak(rig: &Rig) -> Result<Tally, Error> {
    let Rig { kernels, main, .. } = rig;
    let mut graph = GraphSlot::new(rig.gpu);
    let block = graph.capture(main, || {
        let block = main.allocate(FLOATS)?;
        kernels.copy(main, rig.input(), block.span())?;
        kernels.copy(main, block.span(), rig.result())?;
        Ok(block)
    })?;
    rig.replay(|_| match graph.launch(main) {
        Ok(()) if rig.fixed => main.free(block.again()),
        Err(Error::Call { code: LAUNCH_REFUSED, .. }) => Ok(()),
        other => other,
    })
}
