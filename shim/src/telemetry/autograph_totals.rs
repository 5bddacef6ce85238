//! What `--auto-graph` has done so far, for the report.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use graphwarden_core::event::AutoGraphed;

use super::{EventWriter, run_ends};

pub struct Totals {
    pub launches: AtomicU64,
    pub graph_launches: AtomicU64,
    pub built: AtomicU64,
    pub patches: AtomicU64,
    pub spilled: AtomicU64,
    pub deadlines: AtomicU64,
    pub rests: AtomicU64,
    pub probes: AtomicU64,
    pub saved: AtomicI64,
}

pub static TOTALS: Totals = Totals {
    launches: AtomicU64::new(0),
    graph_launches: AtomicU64::new(0),
    built: AtomicU64::new(0),
    patches: AtomicU64::new(0),
    spilled: AtomicU64::new(0),
    deadlines: AtomicU64::new(0),
    rests: AtomicU64::new(0),
    probes: AtomicU64::new(0),
    saved: AtomicI64::new(0),
};

/// `reason` is why the mode has been turned off, if it has.
pub fn send(out: &mut EventWriter, reason: &str) {
    let event = AutoGraphed {
        launches: TOTALS.launches.load(Relaxed),
        graph_launches: TOTALS.graph_launches.load(Relaxed),
        built: TOTALS.built.load(Relaxed),
        patches: TOTALS.patches.load(Relaxed),
        spilled: TOTALS.spilled.load(Relaxed),
        deadlines: TOTALS.deadlines.load(Relaxed),
        rests: TOTALS.rests.load(Relaxed),
        probes: TOTALS.probes.load(Relaxed),
        saved: TOTALS.saved.load(Relaxed),
    };
    out.emit_named(&event, reason.as_bytes());
    if run_ends::are_due() {
        run_ends::send(out);
    }
}
