//! A loop as the report has it, with the lines that its launches and waits come from.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use graphwarden_core::event::{StackId, WaitCall};

use super::Loops;
use super::line::shared_frames;
use super::sums::Loop;
use crate::report::loops::{LaunchSite, LoopReport, RangeShare, WaitSite};
use crate::state::names::{Names, innermost, is_python};

const LOOPS_LISTED: usize = 8;
/// Of the longest loop's. Shorter ones are mostly a model being loaded.
const LEAST_TIME: f64 = 0.002;
const SITES_LISTED: usize = 12;
/// A range with less of a loop's launches is not listed.
const LEAST_SHARE: f64 = 0.02;
/// A line with fewer may lie just before or after the loop.
const LEAST_WAITS: f64 = 3.0;

impl Loops {
    /// Those with at least `fewest` iterations.
    pub fn report(&self, names: &Names, fewest: u64) -> Vec<LoopReport> {
        let mut all = self.all();
        all.retain(|it| it.iterations >= fewest as f64);
        let least = all.first().map_or(0.0, |longest| LEAST_TIME * longest.total_time());
        let listed = all.iter().filter(|it| it.total_time() >= least).take(LOOPS_LISTED);
        listed.map(|it| self.describe(it, names)).collect()
    }

    pub fn describe(&self, own: &Loop, names: &Names) -> LoopReport {
        let (shape, prediction, now) = (own.shape(), own.prediction(), own.iteration_time());
        let speedup = (shape.eager >= shape.graphed).then(|| now / prediction.as_graph.max(1.0));
        let sampled = Vec::from_iter(
            own.launched_from.iter().map(|(&it, &launches)| (names.own_lines(it), launches)),
        );
        let recurring = own.waits.iter().filter(|(_, waits)| waits.count >= LEAST_WAITS);
        let waited_at =
            Vec::from_iter(recurring.map(|(&site, _)| names.own_lines(self.stack_of(site))));
        let operations = [shape.eager, shape.graphed];
        let ranges = own.ranges.shares(operations).filter(|(.., share)| *share >= LEAST_SHARE);
        let ranges =
            ranges.map(|(depth, name, share)| RangeShare { name: name.into(), depth, share });
        LoopReport {
            name: own.name.get().map(String::from).or_else(|| own.ranges.name(operations)),
            ranges: ranges.take(SITES_LISTED).collect(),
            frames: innermost(shared_frames(&sampled, &waited_at, shape.graphed * own.iterations)),
            iterations: own.iterations.round() as u64,
            eager_launches: shape.eager_kernels,
            graph_launches: shape.graphs,
            graphed_operations: shape.graphed,
            iteration_us: now / 1e3,
            other_work_us: own.other_work_time() / 1e3,
            gpu_us: prediction.gpu_time.map(|it| it / 1e3),
            speedup: speedup.filter(|_| prediction.gpu_time.is_some()),
            speedup_at_most: speedup.filter(|_| prediction.gpu_time.is_none()),
            copied_bytes: own
                .sizes
                .keys()
                .next()
                .zip(own.sizes.keys().last())
                .map(|(&least, &most)| [least, most]),
            waits: self.wait_sites(own, names),
            launched_from: launch_sites(sampled),
        }
    }

    /// The costliest first.
    fn wait_sites(&self, own: &Loop, names: &Names) -> Vec<WaitSite> {
        let mut by_line = BTreeMap::<_, WaitSite>::new();
        for (&site, waits) in &own.waits {
            let stack = self.stack_of(site);
            let frames = names.own_lines(stack);
            let inside = names
                .frames(stack)
                .into_iter()
                .find(|it| is_python(it))
                .filter(|it| !frames.contains(it));
            let unnamed = if stack == StackId::NONE { site } else { 0 };
            let sum = by_line.entry((frames.first().cloned(), inside.clone(), unnamed));
            let sum = sum.or_insert_with(|| WaitSite {
                frames,
                inside,
                call: call_name(waits.call).into(),
                ..WaitSite::default()
            });
            sum.waits += own.each(waits.count);
            sum.waited_us += own.each(waits.waited) / 1e3;
            sum.idle_us += own.each(waits.idle) / 1e3;
        }
        let mut sites = Vec::from_iter(by_line.into_values());
        sites.sort_by_key(|it| Reverse((1e3 * (it.waited_us + it.idle_us)) as u64));
        sites.truncate(SITES_LISTED);
        sites
    }
}

fn call_name(call: WaitCall) -> &'static str {
    match call {
        WaitCall::STREAM => "stream",
        WaitCall::EVENT => "event",
        WaitCall::CONTEXT => "device",
        WaitCall::COPY => "copy",
        WaitCall::QUERY => "polling",
        _ => "unknown",
    }
}

fn launch_sites(sampled: Vec<(Vec<String>, u64)>) -> Vec<LaunchSite> {
    let all = sampled.iter().map(|(_, launches)| launches).sum::<u64>();
    let mut by_line = BTreeMap::<_, LaunchSite>::new();
    for (frames, launches) in sampled.into_iter().filter(|(_, launches)| *launches > 0) {
        let frames = innermost(frames);
        let site =
            by_line.entry(frames.first().cloned()).or_insert(LaunchSite { frames, share: 0.0 });
        site.share += launches as f64 / all as f64;
    }
    let mut sites = Vec::from_iter(by_line.into_values());
    sites.sort_by(|one, other| other.share.total_cmp(&one.share));
    sites.truncate(SITES_LISTED);
    sites
}
