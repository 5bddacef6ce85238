//! A recording as a Perfetto trace: for each process a track per key, its episodes, the making of
//! graphs, and the moments of faults. Steps are written as the recording is read.

mod proto;
mod tracks;

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use graphwarden_core::event::{Body, BuildKind, Event, ProcessEnded, StackId, StreamId};
use graphwarden_core::hash::KernelId;
use graphwarden_core::recording::ProcessKey;
use graphwarden_daemon::analysis::TracedStep;
use graphwarden_daemon::finding::churn::EpisodeKind;
use graphwarden_daemon::units::count;
use graphwarden_daemon::{Analysis, demangled};

use super::{actions, names, shortened, summary};
use tracks::{Slice, Tracks};

pub struct Trace<W> {
    analysis: Analysis,
    tracks: Tracks<W>,
    /// When each process began, and the time of its latest event.
    spans: BTreeMap<ProcessKey, [u64; 2]>,
    /// Short names, and of each stack the program's own frame.
    kernels: HashMap<(ProcessKey, KernelId), String>,
    lines: HashMap<(ProcessKey, StackId), String>,
    /// The latest sampled launch of each stream's open step, and the first of each variant.
    samples: HashMap<(ProcessKey, StreamId), StackId>,
    variants: HashMap<(ProcessKey, String), StackId>,
    /// Slices with the stack of their call, which is named only later in the recording.
    calls: BTreeMap<ProcessKey, Vec<(Slice, StackId)>>,
}

impl<W: Write> Trace<W> {
    pub fn new(sink: W) -> Self {
        Self {
            analysis: Analysis::default(),
            tracks: Tracks::new(sink),
            spans: BTreeMap::new(),
            kernels: HashMap::new(),
            lines: HashMap::new(),
            samples: HashMap::new(),
            variants: HashMap::new(),
            calls: BTreeMap::new(),
        }
    }

    pub fn feed(&mut self, process: ProcessKey, event: &Event) {
        let [began, latest] = self.spans.entry(process).or_default();
        *latest = event.time.max(*latest);
        match event.body {
            Body::ProcessStarted(_) => *began = event.time,
            Body::KernelNamed(named) => {
                self.kernels.insert((process, named.kernel), short_name(&event.text()));
            }
            Body::LaunchSampled(sample) => {
                _ = self.samples.insert((process, sample.stream), sample.stack)
            }
            Body::StackNamed(named) => {
                let frames = Vec::from_iter(event.text().lines().map(String::from));
                let line = actions::own_frame(&frames).map(names::frame);
                self.lines.extend(line.map(|line| ((process, named.stack), line)));
            }
            _ => {}
        }
        if let Some((mut slice, kernel, stack)) = call_slice(event) {
            let kernel = kernel.and_then(|kernel| self.kernels.get(&(process, kernel)));
            slice.notes.extend(kernel.map(|name| ("kernel", name.clone())));
            self.calls.entry(process).or_default().push((slice, stack));
        }
        let mut steps = Vec::new();
        self.analysis.trace(process, event, |step| {
            let variant = (process, step.variant.clone());
            if let Some(stack) = self.samples.remove(&(process, step.stream)) {
                self.variants.entry(variant.clone()).or_insert(stack);
            }
            let line = self.variants.get(&variant).and_then(|&it| self.lines.get(&(process, it)));
            let mut slice = step_slice(&step);
            slice.notes.extend(line.map(|line| ("line", line.clone())));
            steps.push(slice)
        });
        if let Some(label) = self.analysis.label(process) {
            steps.into_iter().for_each(|slice| self.tracks.add(label, slice));
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        for process in self.analysis.running() {
            self.feed(process, &Event::new(0, ProcessEnded {}, b""));
        }
        let report = self.analysis.finish();
        for process in &report.processes {
            let process_key = ProcessKey(process.status.id);
            for (mut slice, stack) in self.calls.remove(&process_key).unwrap_or_default() {
                let line = self.lines.get(&(process_key, stack));
                slice.notes.extend(line.map(|line| ("line", line.clone())));
                self.tracks.add(&process.status, slice);
            }
            let [origin, latest] = self.spans[&process_key];
            let time = |seconds: f64| origin.saturating_add((seconds * 1e9) as u64);
            for (key, episode) in
                process.keys.iter().flat_map(|key| key.episodes.iter().map(move |it| (key, it)))
            {
                let EpisodeKind::Finding(id) = episode.kind else { continue };
                let lost = episode.time_lost_ms.map(|lost| ("time lost", format!("{lost:.1} ms")));
                let mut notes = Vec::from_iter(lost);
                if let Some(finding) =
                    report.findings.iter().find(|it| it.episodes.contains(episode))
                {
                    let action = actions::action(finding);
                    notes.extend([("finding", summary(finding)), ("fix", action.change)]);
                    notes.extend(action.line.map(|line| ("line", line)));
                }
                let slice = Slice {
                    track: format!("{}: {id}", key.stream),
                    name: id.to_string(),
                    began: time(episode.start_s),
                    ended: Some(episode.end_s.map_or(latest, time)),
                    notes,
                };
                self.tracks.add(&process.status, slice);
            }
        }
        self.tracks.finish()
    }
}

fn short_name(mangled: &str) -> String {
    shortened(&names::kernel(&demangled(mangled)))
}

/// The making of a graph or a fault, with its kernel and the stack of the program's call.
fn call_slice(event: &Event) -> Option<(Slice, Option<KernelId>, StackId)> {
    let (name, kernel, stack) = match event.body {
        Body::GraphBuilt(built) => {
            let call = match built.kind {
                BuildKind::INSTANTIATED => "instantiate",
                BuildKind::UPDATED => "update",
                _ => "refused update",
            };
            let slice = Slice {
                track: format!("graphs made by thread {}", event.thread.0),
                name: format!("{call} graph {}", built.exec.0),
                began: event.time.saturating_sub(built.took),
                ended: Some(event.time),
                notes: vec![
                    ("graph", built.exec.0.to_string()),
                    ("edges inserted", built.edges_inserted.to_string()),
                ],
            };
            return Some((slice, Some(built.work.lead), built.stack));
        }
        Body::Unordered(pair) if pair.repaired != 0 => {
            ("edge inserted", Some(pair.kernel), pair.later_stack)
        }
        Body::StalePointer(stale) => {
            ("launch that names freed memory", Some(stale.kernel), stale.launched.stack)
        }
        Body::BlockOverwritten(block) => {
            ("read of an overwritten block", Some(block.reader.kernel), block.reader.stack)
        }
        Body::SourceChanged(source) => ("pinned source changed", None, source.copy.stack),
        Body::StickyError(error) => ("sticky error", None, error.stack),
        Body::Died(death) => ("died", None, death.stack),
        _ => return None,
    };
    let slice =
        Slice { track: "faults".into(), name: name.into(), began: event.time, ..Slice::default() };
    Some((slice, kernel, stack))
}

fn step_slice(step: &TracedStep) -> Slice {
    let kernel = step.first_kernel.map(short_name);
    let from = kernel.as_ref().map(|kernel| format!(" from {kernel}")).unwrap_or_default();
    let work = count(step.launches.into(), "launch") + &from;
    let mut notes =
        vec![("variant", step.variant.clone()), ("launches", step.launches.to_string())];
    notes.extend(kernel.map(|name| ("first kernel", name)));
    notes.extend(step.is_reset.then(|| ("reset", "yes".into())));
    Slice {
        track: step.stream_name.clone(),
        name: format!("{} {}", step.mode, step.name.unwrap_or(&work)),
        began: step.began,
        ended: Some(step.began.saturating_add(step.latency)),
        notes,
    }
}
