//! Keeps the process attached to a daemon, which may come late, go, and come again.

use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use graphwarden_core::event::{Event, Gap, GapKind};
use graphwarden_core::settings;
use graphwarden_core::wire::Frame;

use crate::boundary::entry::shielded;
use crate::boundary::{fault, link, os};
use crate::thread::Out;
use crate::{introductions, listings, origin, sabotage, session};

/// The pause doubles while a daemon keeps refusing, as one does that is full.
const PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(30)];
/// How often, and how long, an introduction waits for room in its ring.
const PATIENCE: (u32, Duration) = (500, Duration::from_millis(10));
const STACK_BYTES: usize = 256 << 10;

pub struct Attachment {
    path: PathBuf,
    /// Anyone could take a path in `/tmp` first, or once its daemon has left. So a daemon of
    /// another user is trusted only at a path that was given, and only that user from then on.
    trusted: Option<u32>,
    has_attached: bool,
}

impl Attachment {
    pub fn new(given: Option<&PathBuf>) -> Self {
        Self {
            path: given.cloned().unwrap_or_else(|| settings::default_socket(os::user_id())),
            trusted: given.is_none().then(os::user_id),
            has_attached: false,
        }
    }

    pub fn connect(&mut self) -> Option<()> {
        let user = link::connect(&self.path)?;
        let is_trusted = *self.trusted.get_or_insert(user) == user || user == os::user_id();
        is_trusted.then_some(()).or_else(|| {
            link::hang_up();
            None
        })
    }

    /// Comes after a connection has been made.
    pub fn hand_over(&mut self) {
        if link::hand_over().is_none() {
            return link::hang_up();
        }
        if !std::mem::replace(&mut self.has_attached, true) {
            fault::watch();
        }
    }

    /// Starts the thread that does the rest. Without it there is just no later daemon. It keeps
    /// `out`, since a ring that it took later might be full.
    pub fn keep(self, out: Out) {
        let thread = thread::Builder::new().name("graphwarden".into()).stack_size(STACK_BYTES);
        let _ = os::with_signals_blocked(|| thread.spawn(move || shielded(|| self.watch(out))));
    }

    fn watch(mut self, mut out: Out) {
        let (mut is_attached, mut pause) = (self.has_attached, PAUSES[0]);
        while session::is_on() && link::has_file() {
            if is_attached {
                let was_refused = link::await_hang_up();
                link::hang_up();
                pause = if was_refused { PAUSES[1].min(2 * pause) } else { PAUSES[0] };
            }
            thread::sleep(pause);
            sabotage::point("attachment");
            is_attached = link::has_file() && self.connect().is_some();
            if is_attached {
                self.rejoin(&mut out);
            }
        }
    }

    /// Tells a new daemon what the process said of itself when there was another, or none.
    fn rejoin(&mut self, out: &mut Out) {
        origin::forget_sent();
        listings::forget_sent();
        let mut events = introductions::all();
        let gap = Gap { kind: GapKind::REJOINED, reserved: 0 };
        events.extend(self.has_attached.then(|| Event::new(os::now(), gap, b"")));
        let mut events = events.iter().map(Frame::of).peekable();
        let mut send = || {
            while let Some(frame) = events.next_if(|frame| out.can_spare(8 * frame.words())) {
                out.push(&frame);
            }
            events.peek().is_none()
        };
        // As much as fits goes first, so that the events that have been waiting find their names.
        send();
        self.hand_over();
        for _ in 0..PATIENCE.0 {
            if send() {
                break;
            }
            thread::sleep(PATIENCE.1);
        }
    }
}
