//! The one thread that reads rings and owns the analysis.

use std::io;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use graphwarden_core::recording::ProcessKey;

use super::api::is_picked;
use super::metrics::Metrics;
use super::sink::Sink;
use super::source::Source;
use super::symbols::Symbols;
use super::{Notice, Options, Reaped, Stopped};
use crate::analysis::News;
use crate::analysis::threads::view::ThreadsReport;
use crate::report::{Detail, SCHEMA, Status};
use crate::{Analysis, Report};

/// A thread that launches graphs back to back fills its ring in about 12 ms.
const BUSY_PAUSE: Duration = Duration::from_millis(1);
const QUIET_PAUSE: Duration = Duration::from_millis(4);
/// How often counters are read, ended processes noticed and the recording flushed.
const UPKEEP: Duration = Duration::from_millis(200);
/// How long the last report waits for one stack's symbols. A crash without them is worth little,
/// and a large library on a busy machine takes many seconds.
const SYMBOL_PATIENCE: Duration = Duration::from_secs(60);
/// How long the last report waits for the rings to be empty.
const BACKLOG_PATIENCE: Duration = Duration::from_secs(5);
/// Of a daemon. `run` takes all of its command's that it can.
const MOST_PROCESSES: usize = 1024;
const MOST_SUBSCRIBERS: usize = 32;
const MOST_UNREAD_NEWS: usize = 1024;

pub enum Message {
    Attached(Box<Source>, Sender<io::Result<()>>),
    Status(Sender<Arc<Status>>),
    Report(Detail, Sender<Arc<Report>>),
    Threads(Option<u32>, Sender<ThreadsReport>),
    Metrics(Sender<Arc<str>>),
    Subscribe(Sender<io::Result<Subscription>>),
}

pub struct Subscription {
    pub news_rx: Receiver<News>,
    /// Its count tells the collector whether the subscriber is still there.
    _presence: Arc<()>,
}

pub fn ask<T>(
    message_tx: &Sender<Message>,
    question: impl FnOnce(Sender<T>) -> Message,
) -> io::Result<T> {
    let (answer_tx, answer_rx) = crossbeam_channel::bounded(1);
    let answer = message_tx.send(question(answer_tx)).ok().and_then(|()| answer_rx.recv().ok());
    answer.ok_or_else(|| io::Error::other("the daemon is stopping"))
}

pub struct Collector {
    sink: Sink,
    sources: Vec<(ProcessKey, Box<Source>)>,
    attached: u32,
    /// The pid of each process that has attached, kept only for `run`.
    followed: Vec<u32>,
    /// When the rings are to be read next, even in the middle of an answer.
    drain_at: Instant,
    keep_ended: Option<usize>,
    notice_tx: Option<SyncSender<Notice>>,
    has_told_of_recording: bool,
    /// One that has fallen behind gets no more, and keeps its place until it has read the rest.
    subscribers: Vec<(Option<Sender<News>>, Arc<()>)>,
    metrics: Option<Metrics>,
    child: Option<Arc<OnceLock<Reaped>>>,
}

impl Collector {
    pub fn new(options: Options) -> io::Result<Self> {
        let Options { recording, keep_ended, thresholds, notice_tx, metrics, child } = options;
        let (analysis, recording) = (Analysis::new(thresholds), recording.transpose());
        Ok(Self {
            sink: Sink { analysis, recording, symbols: Symbols::start()? },
            sources: Vec::new(),
            attached: 0,
            followed: Vec::new(),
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
    pub fn run(mut self, message_rx: &Receiver<Message>) -> Stopped {
        let (mut pause, mut kept_up) = (UPKEEP, Instant::now());
        loop {
            match message_rx.recv_timeout(pause) {
                Ok(first) => self
                    .handle([first].into_iter().chain(message_rx.try_iter().take(512)).collect()),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            pause = match (self.drain(), self.sources.is_empty()) {
                (true, _) => BUSY_PAUSE,
                (false, false) => QUIET_PAUSE,
                (false, true) => UPKEEP,
            };
            if kept_up.elapsed() >= UPKEEP {
                self.keep_up();
                self.tell_news();
                kept_up = Instant::now();
            }
        }
        let deadline = Instant::now() + BACKLOG_PATIENCE;
        self.keep_up();
        while self.sources.iter().any(|(_, source)| source.is_behind()) && Instant::now() < deadline
        {
            self.drain();
        }
        self.keep_up();
        self.sink.take_symbols(SYMBOL_PATIENCE);
        self.keep_up();
        Stopped { sink: self.sink, followed: self.followed }
    }

    /// Says whether there were any events.
    fn drain(&mut self) -> bool {
        let (began, mut busy) = (Instant::now(), false);
        for (process, source) in &mut self.sources {
            busy |= source.drain(|event| self.sink.deliver(*process, event));
        }
        // A flood gets half of the time that an answer takes, and no more.
        self.drain_at = Instant::now() + began.elapsed().max(2 * BUSY_PAUSE);
        busy
    }

    /// Asks something of each process, and keeps reading the rings meanwhile.
    fn each<T>(&mut self, ask: impl Fn(&mut Analysis, ProcessKey) -> Option<T>) -> Vec<T> {
        let keys = self.sink.analysis.processes().into_iter();
        let ask_one = |key| {
            if Instant::now() >= self.drain_at {
                self.drain();
            }
            ask(&mut self.sink.analysis, key)
        };
        keys.filter_map(ask_one).collect()
    }

    /// Those who ask the same together get one answer.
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
                Message::Attached(source, verdict_tx) => _ = verdict_tx.send(self.attach(source)),
                Message::Status(status_tx) => {
                    _ = status_tx.send(Arc::clone(status.get_or_insert_with(|| self.status())))
                }
                Message::Report(detail, report_tx) => {
                    let report =
                        reports[detail as usize].get_or_insert_with(|| self.report(detail));
                    let _ = report_tx.send(Arc::clone(report));
                }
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
            self.sources.iter_mut().find(|(_, known)| known.has_rings_of(&source))
        {
            known.reconnect(*source);
            return Ok(());
        }
        if self.child.is_none() && self.sources.len() >= MOST_PROCESSES {
            self.metrics.iter_mut().for_each(|metrics| metrics.refused += 1);
            return Err(io::Error::other(format!(
                "this daemon has its most of {MOST_PROCESSES} processes"
            )));
        }
        let process = ProcessKey(self.attached);
        self.attached = self.attached.wrapping_add(1);
        self.followed.extend(self.child.as_ref().map(|_| source.pid()));
        self.sink.symbols.admit(process, source.files());
        self.sink.deliver(process, &source.arrival());
        self.sources.push((process, source));
        let last = self.sources.len() - 1;
        // So that it is never listed without its name.
        self.sources[last].1.catch_up(|event| self.sink.deliver(process, event));
        Ok(())
    }

    fn status(&mut self) -> Arc<Status> {
        let mut processes = self.each(|analysis, key| analysis.status(key));
        processes.sort_by_key(|process| !process.running);
        let recording_error = self.sink.recording.as_ref().err().map(io::Error::to_string);
        Arc::new(Status { schema: SCHEMA, processes, recording_error })
    }

    fn report(&mut self, detail: Detail) -> Arc<Report> {
        let summaries = self.each(|analysis, key| analysis.summary(key, detail));
        Arc::new(self.sink.analysis.assemble(summaries))
    }

    fn metrics(&mut self) -> Arc<str> {
        let findings = self.each(|analysis, key| Some((key, analysis.findings(key)?)));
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
        // What came up before is not news to it.
        self.tell_news();
        self.subscribers.retain(|(_, presence)| Arc::strong_count(presence) > 1);
        if self.subscribers.len() >= MOST_SUBSCRIBERS {
            return Err(io::Error::other(format!(
                "this daemon has its most of {MOST_SUBSCRIBERS} subscribers"
            )));
        }
        let ((news_tx, news_rx), presence) =
            (crossbeam_channel::bounded(MOST_UNREAD_NEWS), Arc::new(()));
        self.subscribers.push((Some(news_tx), Arc::clone(&presence)));
        Ok(Subscription { news_rx, _presence: presence })
    }

    fn tell_news(&mut self) {
        let Some(notice_tx) = self.notice_tx.clone() else { return };
        // A log that has stalled misses a line, and the report still has the finding.
        if let Err(error) = &self.sink.recording
            && !std::mem::replace(&mut self.has_told_of_recording, true)
        {
            let _ = notice_tx.try_send(Notice::RecordingFailed(error.to_string()));
        }
        let mut all = self.sink.analysis.news(None);
        // A finding is worth its frames, and they come within moments.
        let waiting = self.sink.symbols.waiting();
        let ready = |analysis: &mut Analysis, key| {
            (!waiting.contains(&key)).then(|| analysis.news(Some(key)))
        };
        all.extend(self.each(ready).into_iter().flatten());
        for news in all {
            for (news_tx, _) in &mut self.subscribers {
                news_tx.take_if(|news_tx| news_tx.try_send(news.clone()).is_err());
            }
            let _ = notice_tx.try_send(Notice::News(news.into()));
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
            !ended
        });
        sink.flush();
        if let Some(most) = self.keep_ended {
            sink.analysis.keep_ended(most);
        }
        metrics.iter_mut().for_each(|it| it.sweep(|key| sink.analysis.label(key).is_some()));
    }
}
