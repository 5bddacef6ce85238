//! `graph-growth`: live graphs pile up while most are duplicates or idle.
//!
//! A large number proves nothing, since a server may capture thousands at start-up. The evidence
//! is a number that keeps reaching new highs between launches.

use std::collections::VecDeque;

use graphwarden_core::churn::{Episode, EpisodeKind};
use graphwarden_core::finding::{Evidence, Finding, FindingId, Operation, Severity};

use super::clock::Moment;
use super::executables::{Census, Executables, Round};
use crate::analysis::names::Names;
use crate::thresholds::Thresholds;
use crate::units::count;

#[derive(Default)]
pub struct Growth {
    peak: u64,
    rises: u64,
    span: [Moment; 2],
    /// The process's count of launches at each of the latest rises.
    recent: VecDeque<u64>,
    latest: Round,
    /// Taken as the pile grows, since a program destroys its graphs when it exits.
    census: Census,
    next_census: u64,
}

impl Growth {
    pub fn round(
        &mut self,
        round: Round,
        span: [Moment; 2],
        all: &Executables,
        thresholds: &Thresholds,
    ) {
        if all.live <= self.peak / 2 {
            // The program has emptied its cache, so it does bound it.
            *self = Self::default();
        }
        if all.live <= self.peak {
            return;
        }
        self.span = [if self.rises == 0 { span[0] } else { self.span[0] }, span[1]];
        (self.peak, self.rises, self.latest) = (all.live, self.rises + 1, round);
        if self.recent.len() as u64 >= thresholds.live_graphs {
            self.recent.pop_front();
        }
        self.recent.push_back(all.launches);
        if self.rises >= self.next_census.max(thresholds.live_graphs) {
            self.census = all.census();
            self.next_census = self.rises + self.rises / 16;
        }
    }

    /// Whether the last eighth of the recent rises kept something like the pace of the rest. One
    /// late graph after a start-up does not, and a leak that comes in bursts does.
    fn is_rising(&self, launches: u64, thresholds: &Thresholds) -> bool {
        let turn = self.recent[self.recent.len() * 7 / 8];
        launches - turn <= (turn - self.recent[0]) / 2 + thresholds.repeats
    }

    /// `closed` says that the process has ended.
    pub fn finding(
        &self,
        all: &Executables,
        closed: bool,
        names: &Names,
        thresholds: &Thresholds,
    ) -> Option<Finding> {
        let Census { known, idle, duplicates, needless, of_tests } = self.census;
        if 2 * needless <= known {
            return None;
        }
        let ([from, to], is_rising) = (self.span, self.is_rising(all.launches, thresholds));
        let is_past_startup = to.seconds() - from.seconds() > thresholds.startup;
        // Tests that leave their graphs to the exit harm nothing, unless they go on for long.
        let ended_rising = closed && 2 * of_tests <= known;
        let severity = match (is_rising, is_past_startup) {
            (true, _) if ended_rising || is_past_startup => Severity::Warning,
            (false, false) => return None,
            _ => Severity::Note,
        };
        let (Round { work, origin, .. }, share) = (self.latest, |part: u64| 100 * part / known);
        let what = format!("the latest, a graph of {}", count(work.kernels.into(), "launch"));
        Some(Finding {
            count: self.peak,
            evidence: Evidence::Inferred,
            summary: format!(
                "{} are live{}; {}% are idle and {}% are duplicates",
                count(self.peak, "executable graph"),
                if is_rising { ", and the number keeps rising" } else { "" },
                share(idle),
                share(duplicates),
            ),
            operations: vec![Operation { kernel: names.kernel(work.lead), ..names.call(what, origin) }],
            cause: format!(
                "Their number reached a new high {} while graphs were being launched. A cache whose keys never repeat does that, and so does a missing cudaGraphExecDestroy.",
                count(self.rises, "time")
            ),
            cost: "Each holds host and device memory until it is destroyed, so the process can run out of either.".into(),
            episodes: vec![Episode {
                kind: EpisodeKind::Trouble(FindingId::GraphGrowth),
                start_s: from.seconds(),
                end_s: (!is_rising).then(|| to.seconds()),
                first_step: from.step,
                last_step: to.step,
                recovery: None,
                recovered_step: None,
                time_lost_ms: None,
                variant: None,
                mean_us: None,
            }],
            fix: "Bound the cache and destroy what it evicts, and leave out of its key whatever differs without need.".into(),
            ..Finding::new(FindingId::GraphGrowth, severity)
        })
    }
}
