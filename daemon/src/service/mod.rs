//! The live side: a Unix socket on which shims attach and people ask.

mod acceptor;
pub mod api;
mod binary;
pub mod client;
mod client_limit;
mod collector;
mod connection;
mod driver_call;
mod exit;
mod files;
mod frames;
mod http;
mod imports;
#[allow(unsafe_code)]
mod mapping;
mod metrics;
mod pace;
#[allow(unsafe_code)]
mod peer;
pub mod recorder;
pub mod rings;
mod sink;
pub mod socket;
mod source;
mod symbols;
mod unwind;

use std::io;
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use graphwarden_core::event::{Event, Gap, GapKind};
use graphwarden_core::recording::ProcessKey;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::Report;
use crate::analysis::Alert;
use crate::thresholds::Thresholds;
pub use api::Request;
use collector::Collector;
pub use exit::Reaped;
use recorder::Recorder;
use sink::Sink;
use socket::Socket;

#[derive(Default)]
pub struct Options {
    /// Where to write a recording, or why that cannot be done.
    pub recording: Option<io::Result<Recorder>>,
    /// How many ended processes to remember; all of them if `None`.
    pub keep_ended: Option<usize>,
    pub thresholds: Thresholds,
    /// Gets alerts and a failure of the recording, for as long as it has room. Subscribers get alerts
    /// only where there is one.
    pub notice_tx: Option<SyncSender<Notice>>,
    /// Without one there are no verdicts.
    pub judge: Option<Box<api::Judge>>,
    /// Where to serve `/metrics`.
    pub metrics: Option<Arc<TcpListener>>,
    /// For a caller that waits for a child of its own, and fills this in before it finishes.
    pub child: Option<Arc<OnceLock<Reaped>>>,
}

pub enum Notice {
    Alert(Box<Alert>),
    RecordingFailed(String),
}

pub struct Outcome {
    pub report: Report,
    /// Why the recording stops short, if it does. The analysis goes on without it.
    pub recording: io::Result<()>,
}

/// All has been collected, and the report and the recording are still open.
pub struct Stopped {
    sink: Sink,
    /// The pid of each process that attached, where [`Options::child`] was given.
    pub followed: Vec<u32>,
}

impl Stopped {
    /// States a gap that belongs to none of the processes that attached.
    pub fn add_gap(&mut self, gap: &str) {
        let event = Event::new(0, Gap { kind: GapKind::NOT_FOLLOWED, reserved: 0 }, gap.as_bytes());
        self.sink.deliver(ProcessKey(u32::MAX), &event);
    }

    pub fn finish(self) -> Outcome {
        let Sink { analysis, recording, .. } = self.sink;
        let recording = recording.and_then(|recorder| recorder.map_or(Ok(()), Recorder::finish));
        Outcome { report: analysis.finish(), recording }
    }
}

pub struct Service {
    stop: UnixStream,
    servers: Vec<JoinHandle<()>>,
    collector: JoinHandle<Stopped>,
}

impl Service {
    pub fn start(socket: Socket, mut options: Options) -> io::Result<Self> {
        // Each process takes a descriptor or more. With too few, some wait for others to end.
        let _ = getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard.min(1 << 16), hard));
        let (stop, stopped) = UnixStream::pair()?;
        // Unlike crossbeam's, this receiver does not spin and yield each time before it sleeps.
        let (message_tx, message_rx) = mpsc::channel();
        let named = |name: &str| thread::Builder::new().name(name.into());
        let mut servers = Vec::new();
        if let Some(listener) = options.metrics.clone() {
            listener.set_nonblocking(true)?;
            let (stopped, message_tx) = (stopped.try_clone()?, message_tx.clone());
            servers.push(
                named("metrics")
                    .spawn(move || http::serve_all(&listener, &stopped, &message_tx))?,
            );
        }
        let judge = options.judge.take();
        let collector = Collector::new(options)?;
        let collector = named("collector").spawn(move || collector.run(&message_rx))?;
        servers.push(named("socket").spawn(move || {
            connection::serve_all(&socket, &stopped, &message_tx, judge.as_deref())
        })?);
        Ok(Self { stop, servers, collector })
    }

    /// Whether its collector has failed, so that it can no longer do its work.
    pub fn has_failed(&self) -> bool {
        self.collector.is_finished()
    }

    pub fn finish(self) -> Outcome {
        self.stop().finish()
    }

    /// Takes in every process that has connected, however briefly.
    pub fn stop(self) -> Stopped {
        drop(self.stop);
        let outcome = self
            .servers
            .into_iter()
            .try_for_each(JoinHandle::join)
            .and_then(|()| self.collector.join());
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
