//! Graphs in which two nodes with no path between them write one buffer.

use super::rig::{FOREIGN_VALUE, Rig, WINDOW};
use crate::Error;
use crate::driver::GraphSlot;
use crate::outcome::Tally;

pub fn copies(rig: &Rig) -> Result<Tally, Error> {
    overwrite(
        rig,
        || rig.main.memset(rig.result(), FOREIGN_VALUE),
        || rig.side.copy(rig.input(), rig.result()),
    )
}

pub fn mangled_kernels(rig: &Rig) -> Result<Tally, Error> {
    overwrite(
        rig,
        || rig.kernels.copy_mangled(&rig.main, rig.foreign(), rig.result()),
        || rig.kernels.copy_mangled(&rig.side, rig.input(), rig.result()),
    )
}

/// Nothing outside these kernels tells that they write.
pub fn opaque_kernels(rig: &Rig) -> Result<Tally, Error> {
    overwrite(
        rig,
        || rig.kernels.copy(&rig.main, rig.foreign(), rig.result()),
        || rig.kernels.copy(&rig.side, rig.input(), rig.result()),
    )
}

/// Captures `first` on `main` and then `second` on `side`. Unordered, the first runs last and wins.
fn overwrite(
    rig: &Rig,
    first: impl FnOnce() -> Result<(), Error>,
    second: impl FnOnce() -> Result<(), Error>,
) -> Result<Tally, Error> {
    let Rig { kernels, main, side, .. } = rig;
    let mut graph = GraphSlot::new(rig.gpu);
    graph.capture(main, || {
        rig.order(main, side)?;
        kernels.spin(main, WINDOW)?;
        first()?;
        if rig.fixed {
            rig.order(main, side)?;
        }
        second()?;
        rig.order(side, main)
    })?;
    rig.replay(|_| graph.launch(main))
}
