//! The functions by which graphwarden's own Python package tells what its checks have found. They
//! are not in `graphwarden.h`, since the package always comes with its shim.

use std::ffi::c_char;
use std::sync::OnceLock;

use graphwarden_core::event::{GapKind, PythonFinding};
use graphwarden_core::wire::MAX_TEXT;

use super::api::c_string;
use super::entry::with_thread;
use crate::sys::phase;
use crate::telemetry::EventWriter;

const LONGEST_REASON: usize = 512;

static EARLY_GAP: OnceLock<Vec<u8>> = OnceLock::new();

/// The daemon parses the JSON, so nothing in it can harm the program.
#[unsafe(no_mangle)]
unsafe extern "C" fn graphwarden_python_finding(json: *const c_char) {
    // SAFETY: the package passes a C string.
    let Some(json) = (unsafe { c_string(json, PythonFinding::MOST_BYTES) }) else { return };
    with_thread(|thread| {
        let total = json.len() as u32;
        for (piece, offset) in json.chunks(MAX_TEXT).zip((0..).step_by(MAX_TEXT)) {
            thread.out.emit_named(&PythonFinding { offset, total }, piece);
        }
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn graphwarden_python_gap(reason: *const c_char) {
    // SAFETY: the package passes a C string.
    let reason = unsafe { c_string(reason, LONGEST_REASON) }.unwrap_or_default();
    if phase::is_idle() {
        EARLY_GAP.get_or_init(|| reason.into());
    }
    with_thread(|thread| thread.out.gap(GapKind::PYTHON_CHECK, reason));
}

/// At `cuInit`. PyTorch is imported, and so found to be unknown, before that.
pub fn report_early_gap(out: &mut EventWriter) {
    EARLY_GAP.get().inspect(|reason| out.gap(GapKind::PYTHON_CHECK, reason));
}
