//! What `--auto-graph` has done so far, for the report.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};

use graphwarden_core::event::AutoGraphed;

use super::{EventWriter, run_ends};

/// The worker writes it at every launch, so it shares its cache lines with nothing.
#[repr(align(128))]
pub struct Totals {
    pub by_worker: AtomicU64,
    /// Those of them with which it kept up with the program.
    pub offloaded: AtomicU64,
    pub reused_captures: AtomicU64,
    pub launches: AtomicU64,
    pub graph_launches: AtomicU64,
    pub built: AtomicU64,
    pub patches: AtomicU64,
    pub spilled: AtomicU64,
    pub deadlines: AtomicU64,
    pub back_offs: AtomicU64,
    pub probes: AtomicU64,
    pub saved: AtomicI64,
    pub saved_margin: AtomicU64,
}

pub static TOTALS: Totals = Totals {
    by_worker: AtomicU64::new(0),
    offloaded: AtomicU64::new(0),
    reused_captures: AtomicU64::new(0),
    launches: AtomicU64::new(0),
    graph_launches: AtomicU64::new(0),
    built: AtomicU64::new(0),
    patches: AtomicU64::new(0),
    spilled: AtomicU64::new(0),
    deadlines: AtomicU64::new(0),
    back_offs: AtomicU64::new(0),
    probes: AtomicU64::new(0),
    saved: AtomicI64::new(0),
    saved_margin: AtomicU64::new(0),
};

static IS_DUE: AtomicBool = AtomicBool::new(false);

pub fn make_due() {
    IS_DUE.store(true, Relaxed);
}

pub fn is_due() -> bool {
    IS_DUE.load(Relaxed)
}

/// `reason` is why the mode has been turned off, if it has.
pub fn send(out: &mut EventWriter, reason: &str) {
    let event = AutoGraphed {
        launches: TOTALS.launches.load(Relaxed),
        graph_launches: TOTALS.graph_launches.load(Relaxed),
        built: TOTALS.built.load(Relaxed),
        patches: TOTALS.patches.load(Relaxed),
        spilled: TOTALS.spilled.load(Relaxed),
        deadlines: TOTALS.deadlines.load(Relaxed),
        rests: TOTALS.back_offs.load(Relaxed),
        probes: TOTALS.probes.load(Relaxed),
        saved: TOTALS.saved.load(Relaxed),
        worker_launches: TOTALS.by_worker.load(Relaxed),
        reused_captures: TOTALS.reused_captures.load(Relaxed),
        saved_margin: TOTALS.saved_margin.load(Relaxed),
    };
    IS_DUE.store(false, Relaxed);
    out.emit_named(&event, reason.as_bytes());
    if run_ends::are_due() {
        run_ends::send(out);
    }
}
