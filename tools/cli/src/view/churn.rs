//! Episodes and changes as lines of a report. `field` takes a label and its text.

use graphwarden_daemon::finding::FindingId;
use graphwarden_daemon::finding::churn::{Change, ChangeEvent, Episode, EpisodeKind, Recovery};
use graphwarden_daemon::units::{count, duration};

use super::names::ShortNames;
use super::shortened;

/// The first digits of a hash, by which a report names a variant.
pub fn short(hash: &str) -> &str {
    hash.get(..8).unwrap_or(hash)
}

/// In a `timeline` there are several kinds, so each says what it is.
pub fn episodes(episodes: &[Episode], timeline: bool, field: &mut impl FnMut(&str, &str)) {
    /// Of a finding's episodes, the first and the latest say enough.
    const SHOWN: usize = 4;
    let mut lines = Vec::from_iter(episodes.iter().map(|one| episode(one, timeline)));
    if !timeline && lines.len() > SHOWN + 1 {
        let skipped = lines.len() - SHOWN;
        lines.splice(1..=skipped, [format!("({skipped} more)")]);
    }
    let mut label = "when";
    lines.iter().for_each(|line| field(std::mem::take(&mut label), line));
}

fn episode(episode: &Episode, timeline: bool) -> String {
    let Episode { start_s, first_step, last_step, .. } = episode;
    if episode.kind == EpisodeKind::Finding(FindingId::Hang) {
        let step = if *first_step > 0 { format!(", at step {first_step}") } else { String::new() };
        return match episode.end_s {
            Some(end_s) => format!("{start_s:.1} to {end_s:.1} s{step}"),
            None => format!("from {start_s:.1} s{step}; no end seen"),
        };
    }
    let mut text = match episode.end_s {
        Some(end_s) => format!("{start_s:.3} to {end_s:.3} s, steps {first_step} to {last_step}"),
        None => format!("from {start_s:.3} s, steps {first_step} to {last_step}, ongoing"),
    };
    match episode.kind {
        EpisodeKind::Replay => {
            let variant = short(episode.variant.as_deref().unwrap_or_default());
            let mean = duration(1e3 * episode.mean_us.unwrap_or(0.0));
            return format!("{text}: replays of {variant} at {mean}");
        }
        EpisodeKind::Finding(id) if timeline => text += &format!(": {id}"),
        EpisodeKind::Finding(_) => {}
    }
    text + &match (episode.recovery, episode.recovered_step) {
        (Some(Recovery::Never), _) => "; never recovers".into(),
        (_, Some(step)) => format!("; recovered at step {step}"),
        (_, None) => "; no recovery seen".into(),
    }
}

pub fn changes(changes: &[Change], names: &ShortNames, field: &mut impl FnMut(&str, &str)) {
    let mut label = "changed";
    for change in changes {
        let event = match change.event {
            ChangeEvent::Reset => "reset",
            ChangeEvent::Recapture => "recapture",
            ChangeEvent::RefusedUpdate => "refused update",
            ChangeEvent::Alternation => "switch",
        };
        let times = count(change.count.saturating_add(change.similar), event);
        let example = if change.similar > 0 { ", for example" } else { "" };
        field(
            std::mem::take(&mut label),
            &format!("at {times}{example}: {}", shortened(&names.sentence(&change.what))),
        );
        if let Some(kernel) = &change.kernel {
            field("", &format!("kernel {}", shortened(&names.kernel(kernel))));
        }
    }
}
