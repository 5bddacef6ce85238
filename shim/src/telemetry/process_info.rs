//! The events that describe the process. Each is sent once, and again to each new daemon.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use graphwarden_core::event::{Body, Event, Labelled, Payload};
use graphwarden_core::label::{self, Label};
use graphwarden_core::wire::Frame;

use super::EventWriter;
use crate::sys::{command_line, lock, os, python};

const MOST_STORED: usize = 256;

/// The process's start comes first.
static SENT: Mutex<Vec<Event>> = Mutex::new(Vec::new());
/// The hash of the process title at the latest label.
static TITLE_HASH: AtomicU64 = AtomicU64::new(0);
/// Read at the first label, because launchers, and workers themselves, set them after the process began.
static RANKS: OnceLock<[u32; 4]> = OnceLock::new();

pub fn has_rank() -> bool {
    RANKS.get().is_some_and(|&[rank, local_rank, ..]| rank != 0 || local_rank != 0)
}

/// Sends an event that stays true, unless it has been sent.
pub fn send_once(out: &mut EventWriter, payload: impl Payload, text: &[u8]) {
    let (event, mut sent) = (Event::new(os::now(), payload, text), lock(&SENT));
    if !sent.iter().any(|known| (known.body, &known.data) == (event.body, &event.data)) {
        out.push(&Frame::of(&event));
        if sent.len() < MOST_STORED {
            sent.push(event);
        }
    }
}

/// Sends the process's command line or title, and its rank. A later label replaces this one.
pub fn label(out: &mut EventWriter) {
    let variable = |name: &str| std::env::var_os(name);
    let read = |variables| label::rank(variables, variable).map_or(0, |rank| rank.wrapping_add(1));
    let [rank, local_rank, ranks, job] = *RANKS.get_or_init(|| {
        let ranks = label::rank(&label::RANKS, variable).unwrap_or(0);
        [read(&label::RANK), read(&label::LOCAL_RANK), ranks, label::job(variable)]
    });
    // Held throughout, so that the label which is sent last was also read last.
    let mut sent = lock(&SENT);
    TITLE_HASH.store(command_line::title_hash(), Relaxed);
    let Label { command, is_title, .. } = command_line::label();
    let labelled = Labelled {
        rank,
        local_rank,
        is_python: python::is_present().into(),
        lacks_python_frames: python::lacks_frames().into(),
        is_title: is_title.into(),
        ranks,
        job,
    };
    let event = Event::new(os::now(), labelled, &command);
    out.push(&Frame::of(&event));
    sent.retain(|known| !matches!(known.body, Body::Labelled(_)));
    sent.push(event);
}

/// A worker may take its title after `cuInit`, as vLLM's do once they know their rank.
#[inline(never)]
pub fn update_label(out: &mut EventWriter) {
    if command_line::title_hash() != TITLE_HASH.load(Relaxed) {
        label(out);
    }
}

/// The process's start comes first.
pub fn all_sent() -> Vec<Event> {
    lock(&SENT).clone()
}
