//! The charts of a key and of a variant, as SVG.

use graphwarden_daemon::finding::FindingId;
use graphwarden_daemon::finding::churn::{Episode, EpisodeKind};
use graphwarden_daemon::report::{
    KeyReport, MODE_NAMES, ProcessReport, TimelineBin, VariantReport,
};
use graphwarden_daemon::units::duration;
use maud::{Markup, html};

/// A time axis is drawn for each kind of screen, since its labels cannot be scaled down.
pub const SCREENS: [(&str, f64); 2] = [("laptop", 1040.0), ("phone", 344.0)];
/// Room for the labels of the axes.
const LEFT: f64 = 58.0;
const RIGHT: f64 = 16.0;
const TICK_PITCH: f64 = 90.0;
const BAND: f64 = 20.0;
const CLOSE_UP_STRETCHES: usize = 40;

/// Takes values to pixels, to a tenth.
#[derive(Clone, Copy)]
struct Scale {
    values: [f64; 2],
    pixels: [f64; 2],
    is_log: bool,
}

impl Scale {
    fn new(values: impl Iterator<Item = f64>, pixels: [f64; 2], is_log: bool) -> Self {
        let values = values.filter(|value| value.is_finite() && (!is_log || *value > 0.0));
        let ends = values.map(|value| [value; 2]).reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]);
        let [low, high] = ends.unwrap_or([1.0; 2]);
        let values = if is_log { [low / 1.3, high * 1.3] } else { [low, high.max(low + 1e-6)] };
        Self { values, pixels, is_log }
    }

    fn at(&self, value: f64) -> f64 {
        let [low, high, value] = [self.values[0], self.values[1], value]
            .map(|it| if self.is_log { it.ln() } else { it });
        let share = ((value - low) / (high - low)).clamp(0.0, 1.0);
        (10.0 * (self.pixels[0] + share * (self.pixels[1] - self.pixels[0]))).round() / 10.0
    }

    /// At most so many round values.
    fn ticks(&self, most: usize) -> Vec<f64> {
        let [low, high] = self.values;
        let round =
            (-7..13).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)));
        if self.is_log {
            let all = Vec::from_iter(round.filter(|tick| (low..=high).contains(tick)));
            let ticks =
                Vec::from_iter(all.iter().copied().step_by(all.len().div_ceil(most).max(1)));
            return if ticks.is_empty() { vec![(low * high).sqrt()] } else { ticks };
        }
        let step =
            round.into_iter().find(|step| (high - low) / step < most as f64).unwrap_or(high - low);
        let all = (0..most).map(|index| ((low / step).ceil() + index as f64) * step);
        all.take_while(|&tick| tick <= high).collect()
    }
}

pub fn finding_episodes(key: &KeyReport) -> impl Iterator<Item = (FindingId, &Episode)> {
    key.episodes.iter().filter_map(|episode| match episode.kind {
        EpisodeKind::Finding(id) => Some((id, episode)),
        EpisodeKind::Replay => None,
    })
}

/// Each mode that a bin's steps ran in, with their number and mean latency in microseconds.
fn ways(bin: &TimelineBin) -> impl Iterator<Item = (usize, f64, f64)> {
    let used = (0..MODE_NAMES.len()).filter(|&way| bin.steps[way] > 0);
    used.map(|way| (way, bin.steps[way] as f64, bin.busy_us[way] / bin.steps[way] as f64))
}

/// A block for each bin, split by the shares of its modes.
fn band(bins: &[TimelineBin], time: Scale) -> Markup {
    let mut blocks = Vec::new();
    for bin in bins {
        let (x, all) = (time.at(bin.start_s), ways(bin).map(|(_, steps, _)| steps).sum::<f64>());
        let (width, mut y) = (format!("{:.1}", (time.at(bin.end_s) - x).max(0.6)), 0.0);
        for (way, steps, _) in ways(bin) {
            let height = BAND * steps / all;
            blocks.push(html! { rect.mark.{ "way" (way) } x=(x) y=(format!("{y:.1}")) width=(width) height=(format!("{height:.1}")) {} });
            y += height;
        }
    }
    html! { text x=(LEFT - 8.0) y="14" text-anchor="end" { "steps" } @for block in blocks { (block) } }
}

fn time_axis(time: Scale, y: f64) -> Markup {
    let most = (time.pixels[1] / TICK_PITCH).ceil() as usize;
    html! {
        @for tick in time.ticks(most) {
            text x=(time.at(tick)) y=(y) text-anchor="middle" { ((tick * 1e6).round() / 1e6) " s" }
        }
    }
}

fn span(bins: &[TimelineBin]) -> impl Iterator<Item = f64> {
    bins.iter().flat_map(|bin| [bin.start_s, bin.end_s])
}

/// The steps by mode, and under them their latency. All keys of a process share the time axis.
pub fn over_time(process: &ProcessReport, key: &KeyReport, width: f64) -> Markup {
    let (top, bottom, right) = (BAND + 8.0, 180.0, width - RIGHT);
    let time =
        Scale::new(process.keys.iter().flat_map(|key| span(&key.timeline)), [LEFT, right], false);
    let means = key.timeline.iter().flat_map(ways).map(|(.., mean)| mean);
    let latency = Scale::new(means, [bottom, top + 14.0], true);
    let last = key.timeline.last().map_or(0.0, |last| last.end_s);
    let episodes = finding_episodes(key)
        .map(|(id, it)| (id, time.at(it.start_s), time.at(it.end_s.unwrap_or(last))));
    let mut episodes = Vec::from_iter(episodes);
    episodes.sort_by(|a, b| (b.2 - b.1).total_cmp(&(a.2 - a.1)));
    let mut ids = Vec::from_iter(episodes.iter().map(|(id, ..)| id.to_string()));
    ids.sort();
    ids.dedup();
    html! {
        svg.over-time width=(width) viewBox={ "0 0 " (width) " 200" } role="img" aria-label="steps and their latency over time" {
            (band(&key.timeline, time))
            @for (id, from, to) in &episodes {
                rect.mark.shade x=(from) y=(top) width=(format!("{:.1}", (to - from).max(1.0))) height=(bottom - top) { title { (id) } }
            }
            @if let Some((_, from, _)) = episodes.first() {
                text.episode x=(from.min(right - 260.0) + 5.0) y=(top + 13.0) { (ids.join(", ")) }
            }
            @for tick in latency.ticks(6) {
                line.grid x1=(LEFT) x2=(right) y1=(latency.at(tick)) y2=(latency.at(tick)) {}
                text x=(LEFT - 8.0) y=(latency.at(tick)) dy="4" text-anchor="end" { (duration(1e3 * tick)) }
            }
            @for bin in &key.timeline {
                @for (way, _, mean) in ways(bin) {
                    circle.mark.{ "way" (way) } cx=(time.at(bin.end_s)) cy=(latency.at(mean)) r="1.8" {}
                }
            }
            (time_axis(time, bottom + 15.0))
        }
    }
}

/// The steps from the middle of the first episode, where they are too many to tell apart above.
pub fn close_up(key: &KeyReport, width: f64) -> Markup {
    let all = &key.timeline;
    let first = finding_episodes(key).next().filter(|_| all.len() > 3 * CLOSE_UP_STRETCHES);
    let Some((_, episode)) = first else { return html! {} };
    let place = |seconds: f64| all.partition_point(|bin| bin.start_s < seconds);
    let middle = (place(episode.start_s) + episode.end_s.map_or(all.len(), place)) / 2;
    let shown = &all[middle.min(all.len() - CLOSE_UP_STRETCHES)..][..CLOSE_UP_STRETCHES];
    let time = Scale::new(span(shown), [LEFT, width - RIGHT], false);
    html! {
        figure {
            figcaption { "Close up, inside the episode" }
            svg width=(width) viewBox={ "0 0 " (width) " 38" } role="img" aria-label="a few of the steps" {
                (band(shown, time))
                (time_axis(time, BAND + 14.0))
            }
        }
    }
}

/// Each mode is scaled to its own peak. `neighbours` share the axis.
pub fn histogram(variant: &VariantReport, neighbours: &[VariantReport]) -> Markup {
    let (width, floor) = (320.0, 62.0);
    let buckets = neighbours.iter().flat_map(|it| &it.histograms).flat_map(|it| &it.buckets);
    let latency =
        Scale::new(buckets.flat_map(|it| [it.from_us, it.to_us]), [20.0, width - 20.0], true);
    html! {
        svg.histogram width=(width) viewBox={ "0 0 " (width) " 80" } role="img" aria-label="how often each latency came up" {
            @for tick in latency.ticks(5) {
                line.grid x1=(latency.at(tick)) x2=(latency.at(tick)) y1="4" y2=(floor) {}
                text x=(latency.at(tick)) y=(floor + 13.0) text-anchor="middle" { (duration(1e3 * tick)) }
            }
            line.grid x1="0" x2=(width) y1=(floor) y2=(floor) {}
            @for histogram in &variant.histograms {
                @let peak = histogram.buckets.iter().map(|bucket| bucket.steps).fold(1, u64::max) as f64;
                @let way = MODE_NAMES.iter().position(|way| *way == histogram.mode).unwrap_or(0);
                @for bucket in &histogram.buckets {
                    @let (x, height) = (latency.at(bucket.from_us), (56.0 * bucket.steps as f64 / peak).ceil());
                    rect.bar.{ "way" (way) } x=(x) y=(floor - height) height=(height)
                        width=(format!("{:.1}", (latency.at(bucket.to_us) - x).max(1.5))) {
                        title { (bucket.steps) " " (MODE_NAMES[way]) " from " (duration(1e3 * bucket.from_us)) }
                    }
                }
            }
        }
    }
}
