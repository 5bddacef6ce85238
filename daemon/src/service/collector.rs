//! The one thread that reads rings and owns the analysis.

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use graphwarden_core::recording::ProcessKey;

use super::api::is_picked;
use super::mapping::FileId;
use super::metrics::Metrics;
use super::pace::{self, SHORTEST_PAUSE};
use super::sink::Sink;
use super::source::Source;
use super::symbols::Symbols;
use super::{Notice, Options, Reaped, Stopped};
use crate::analysis::Alert;
use crate::report::threads::ThreadsReport;
use crate::report::{Detail, SCHEMA, Status};
use crate::{Analysis, Report};

/// While a process is attached: how often counters are read, ended processes noticed, alerts sent and
/// the recording flushed.
const UPKEEP: Duration = Duration::from_millis(200);
/// How long the last report waits for one stack's symbols. A crash without them is worth little,
/// and a large library on a busy machine takes many seconds.
pub const SYMBOL_TIMEOUT: Duration = Duration::from_secs(60);
/// How long the last report waits for the rings to be empty.
const BACKLOG_TIMEOUT: Duration = Duration::from_secs(5);
/// Of a daemon. `run` takes all of its command's that it can.
const MAX_PROCESSES: usize = 1024;
const MAX_SUBSCRIBERS: usize = 32;
const MAX_UNREAD_ALERTS: usize = 1024;

pub enum Message {
    Attached(Box<Source>, Sender<io::Result<()>>),
    Status(Sender<Arc<Status>>),
    Report(Detail, Sender<Arc<Report>>),
    /// On the running processes with this pid, and whether all their stacks have been named.
    OfProcess(u32, Sender<(Report, bool)>),
    Threads(Option<u32>, Sender<ThreadsReport>),
    Metrics(Sender<Arc<str>>),
    Subscribe(Sender<io::Result<Subscription>>),
}

pub struct Subscription {
    pub alert_rx: Receiver<Alert>,
    /// Its reference count tells the collector whether the subscriber is still there.
    _alive: Arc<()>,
}

pub fn ask<T>(
    message_tx: &mpsc::Sender<Message>,
    question: impl FnOnce(Sender<T>) -> Message,
) -> io::Result<T> {
    let (answer_tx, answer_rx) = crossbeam_channel::bounded(1);
    let answer = message_tx.send(question(answer_tx)).ok().and_then(|()| answer_rx.recv().ok());
    answer.ok_or_else(|| io::Error::other("the daemon is stopping"))
}

pub struct Collector {
    sink: Sink,
    sources: Vec<(ProcessKey, Box<Source>)>,
    /// The rings of the latest processes that have ended.
    ended: VecDeque<FileId>,
    attached: u32,
    /// The pid of each process that has attached, kept only for `run`.
    followed: Vec<u32>,
    /// When the latest pass over the rings began.
    drained_at: Instant,
    /// When the rings are to be read next, even in the middle of an answer.
    drain_at: Instant,
    keep_ended: Option<usize>,
    notice_tx: Option<SyncSender<Notice>>,
    has_told_of_recording: bool,
    /// One that has fallen behind gets no more, and keeps its place until it has read the rest.
    subscribers: Vec<(Option<Sender<Alert>>, Arc<()>)>,
    metrics: Option<Metrics>,
    child: Option<Arc<OnceLock<Reaped>>>,
}

impl Collector {
    pub fn new(options: Options) -> io::Result<Self> {
        let Options { recording, keep_ended, thresholds, notice_tx, metrics, child, .. } = options;
        let (analysis, recording) = (Analysis::new(thresholds), recording.transpose());
        Ok(Self {
            sink: Sink { analysis, recording, symbols: Symbols::start()? },
            sources: Vec::new(),
            ended: VecDeque::new(),
            attached: 0,
            followed: Vec::new(),
            drained_at: Instant::now(),
            drain_at: Instant::now(),
            keep_ended,
            notice_tx,
            has_told_of_recording: false,
            subscribers: Vec::new(),
            metrics: metrics.map(|_| Metrics::default()),
            child,
        })
    }

    /// Runs until every sender has gone.
    pub fn run(mut self, message_rx: &mpsc::Receiver<Message>) -> Stopped {
        let (mut pause, mut kept_up) = (Some(UPKEEP), Instant::now());
        loop {
            let received = match pause {
                Some(pause) => message_rx.recv_timeout(pause),
                None => message_rx.recv().map_err(RecvTimeoutError::from),
            };
            match received {
                Ok(first) => self
                    .handle([first].into_iter().chain(message_rx.try_iter().take(512)).collect()),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            pause = Some(self.drain());
            if kept_up.elapsed() >= UPKEEP {
                self.keep_up();
                self.send_alerts();
                kept_up = Instant::now();
                // With no process attached, only a message brings new work.
                pause = pause.filter(|_| !self.sources.is_empty());
            }
        }
        let deadline = Instant::now() + BACKLOG_TIMEOUT;
        self.keep_up();
        while self.sources.iter().any(|(_, source)| source.is_behind()) && Instant::now() < deadline
        {
            self.drain();
        }
        self.keep_up();
        self.sink.take_symbols(SYMBOL_TIMEOUT);
        self.keep_up();
        Stopped { sink: self.sink, followed: self.followed }
    }

    /// Makes one pass over all rings, and gives the pause until the next.
    fn drain(&mut self) -> Duration {
        let (began, mut most_bytes, mut is_behind) = (Instant::now(), 0, false);
        for (process, source) in &mut self.sources {
            most_bytes = most_bytes.max(source.drain(|event| self.sink.deliver(*process, event)));
            is_behind |= source.is_behind();
        }
        let interval = began - std::mem::replace(&mut self.drained_at, began);
        let took = began.elapsed();
        // While an answer is being put together, reading rings gets at most half of the time.
        self.drain_at = began + took + took.max(2 * SHORTEST_PAUSE);
        match self.sources.len() {
            0 => UPKEEP,
            _ if is_behind => SHORTEST_PAUSE,
            // The rings that were read first have been filling since the pass began.
            _ => pace::pause_after(most_bytes, interval).saturating_sub(took).max(SHORTEST_PAUSE),
        }
    }

    /// Asks something of each of these processes, and keeps reading the rings meanwhile.
    fn each<T>(
        &mut self,
        keys: Vec<ProcessKey>,
        ask: impl Fn(&mut Analysis, ProcessKey) -> Option<T>,
    ) -> Vec<T> {
        let ask_one = |key| {
            if Instant::now() >= self.drain_at {
                self.drain();
            }
            ask(&mut self.sink.analysis, key)
        };
        keys.into_iter().filter_map(ask_one).collect()
    }

    /// Equal requests in one batch share one answer.
    fn handle(&mut self, mut messages: Vec<Message>) {
        let is_question = |message: &Message| !matches!(message, Message::Attached(..));
        messages
            .sort_by_key(|message| (is_question(message), !matches!(message, Message::Status(_))));
        let (mut status, mut reports, mut metrics, mut is_fresh) =
            (None, [None, None], None, false);
        for message in messages {
            if is_question(&message) && !std::mem::replace(&mut is_fresh, true) {
                self.keep_up();
            }
            // An answer that cannot be sent has nobody waiting for it.
            match message {
                Message::Attached(source, result_tx) => _ = result_tx.send(self.attach(source)),
                Message::Status(status_tx) => {
                    _ = status_tx.send(Arc::clone(status.get_or_insert_with(|| self.status())))
                }
                Message::Report(detail, report_tx) => {
                    let report =
                        reports[detail as usize].get_or_insert_with(|| self.report(detail));
                    let _ = report_tx.send(Arc::clone(report));
                }
                Message::OfProcess(pid, report_tx) => _ = report_tx.send(self.of_process(pid)),
                Message::Threads(pid, threads_tx) => _ = threads_tx.send(self.threads(pid)),
                Message::Metrics(text_tx) => {
                    _ = text_tx.send(Arc::clone(metrics.get_or_insert_with(|| self.metrics())))
                }
                Message::Subscribe(answer_tx) => _ = answer_tx.send(self.subscribe()),
            }
        }
    }

    fn attach(&mut self, source: Box<Source>) -> io::Result<()> {
        if let Some((_, known)) =
            self.sources.iter_mut().find(|(_, known)| known.file_id() == source.file_id())
        {
            known.reconnect(*source);
            return Ok(());
        }
        // A process that was hung up on connects again, and both may be read only after its end.
        if self.ended.contains(&source.file_id()) && source.is_gone() {
            return Ok(());
        }
        if self.child.is_none() && self.sources.len() >= MAX_PROCESSES {
            self.metrics.iter_mut().for_each(|metrics| metrics.refused += 1);
            return Err(io::Error::other(format!(
                "this daemon has its most of {MAX_PROCESSES} processes"
            )));
        }
        let process = ProcessKey(self.attached);
        self.attached = self.attached.wrapping_add(1);
        self.followed.extend(self.child.as_ref().map(|_| source.pid()));
        self.sink.symbols.admit(process, source.files());
        self.sink.deliver(process, &source.attached_event());
        self.sources.push((process, source));
        let last = self.sources.len() - 1;
        // So that it is never listed without its name.
        self.sources[last].1.catch_up(|event| self.sink.deliver(process, event));
        Ok(())
    }

    fn status(&mut self) -> Arc<Status> {
        let mut processes =
            self.each(self.sink.analysis.processes(), |analysis, key| analysis.status(key));
        processes.sort_by_key(|process| !process.running);
        let recording_error = self.sink.recording.as_ref().err().map(io::Error::to_string);
        Arc::new(Status { schema: SCHEMA, processes, recording_error })
    }

    fn report(&mut self, detail: Detail) -> Arc<Report> {
        let summaries = self
            .each(self.sink.analysis.processes(), |analysis, key| analysis.summary(key, detail));
        Arc::new(self.sink.analysis.assemble(summaries))
    }

    fn of_process(&mut self, pid: u32) -> (Report, bool) {
        let mut keys = self.sink.analysis.running();
        keys.retain(|&key| {
            self.sink.analysis.label(key).is_some_and(|it| is_picked(it, Some(pid)))
        });
        let has_frames = keys.iter().all(|&key| self.sink.symbols.is_done_with(key));
        let summaries = self.each(keys, |analysis, key| analysis.summary(key, Detail::Plain));
        (self.sink.analysis.assemble(summaries), has_frames)
    }

    fn metrics(&mut self) -> Arc<str> {
        let findings = self.each(self.sink.analysis.processes(), |analysis, key| {
            Some((key, analysis.findings(key)?))
        });
        let text = self.metrics.as_ref().map(|it| it.text(&findings, self.sink.recording.is_err()));
        text.unwrap_or_default().into()
    }

    fn threads(&mut self, wanted: Option<u32>) -> ThreadsReport {
        let mut processes = Vec::new();
        for (process, source) in &mut self.sources {
            if self.sink.analysis.label(*process).is_some_and(|label| is_picked(label, wanted)) {
                source.survey(|event| self.sink.deliver(*process, event));
                processes.extend(self.sink.analysis.threads(*process));
            }
        }
        ThreadsReport { schema: SCHEMA, processes }
    }

    fn subscribe(&mut self) -> io::Result<Subscription> {
        // It gets no alerts for what was found before.
        self.send_alerts();
        self.subscribers.retain(|(_, alive)| Arc::strong_count(alive) > 1);
        if self.subscribers.len() >= MAX_SUBSCRIBERS {
            return Err(io::Error::other(format!(
                "this daemon has its most of {MAX_SUBSCRIBERS} subscribers"
            )));
        }
        let ((alert_tx, alert_rx), alive) =
            (crossbeam_channel::bounded(MAX_UNREAD_ALERTS), Arc::new(()));
        self.subscribers.push((Some(alert_tx), Arc::clone(&alive)));
        Ok(Subscription { alert_rx, _alive: alive })
    }

    fn send_alerts(&mut self) {
        let Some(notice_tx) = self.notice_tx.clone() else { return };
        // A log that has stalled misses a line, and the report still has the finding.
        if let Err(error) = &self.sink.recording
            && !std::mem::replace(&mut self.has_told_of_recording, true)
        {
            let _ = notice_tx.try_send(Notice::RecordingFailed(error.to_string()));
        }
        let mut all = self.sink.analysis.alerts(None);
        // An alert waits until its stacks have been symbolised, so that it has frames. That can take
        // seconds, which a hang's does not wait for.
        let waiting = self.sink.symbols.waiting();
        let ready = |analysis: &mut Analysis, key| match waiting.contains(&key) {
            true => analysis.alerts_of_hangs(key),
            false => Some(analysis.alerts(Some(key))),
        };
        all.extend(self.each(self.sink.analysis.running(), ready).into_iter().flatten());
        for alert in all {
            for (alert_tx, _) in &mut self.subscribers {
                alert_tx.take_if(|alert_tx| alert_tx.try_send(alert.clone()).is_err());
            }
            let _ = notice_tx.try_send(Notice::Alert(alert.into()));
        }
    }

    fn keep_up(&mut self) {
        let Self { sink, metrics, .. } = self;
        sink.take_symbols(Duration::ZERO);
        self.sources.retain_mut(|(process, source)| {
            let ended = source.keep_up(*process, sink, self.child.as_deref());
            if let Some(metrics) = metrics
                && let Some((label, counters)) =
                    sink.analysis.label(*process).zip(sink.analysis.counters(*process))
            {
                metrics.update(*process, label, &counters, ended);
            }
            if ended {
                self.ended.truncate(MAX_PROCESSES - 1);
                self.ended.push_front(source.file_id());
            }
            !ended
        });
        sink.flush();
        if let Some(most) = self.keep_ended {
            sink.analysis.keep_ended(most);
        }
        metrics.iter_mut().for_each(|it| it.sweep(|key| sink.analysis.label(key).is_some()));
    }
}
