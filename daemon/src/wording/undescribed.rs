//! Makes findings of what the detectors have found. Wording is the costly part, with its demangling
//! and formatting, so it is done only for the findings that somebody will read.

use super::findings::page;
use super::loss;
use super::phrases::complete_thread_name;
use super::text::Describe;
use crate::detectors::found::{Collect, Found};
use crate::finding::Finding;
use crate::state::ProcessState;

pub struct Undescribed {
    pub found: Found,
    details: Box<dyn Describe>,
}

impl<Details: Describe + 'static> Collect<Details> for Vec<Undescribed> {
    fn collect(&mut self, found: Vec<(Found, Details)>) {
        let boxed = |(found, details)| Undescribed { found, details: Box::new(details) };
        self.extend(found.into_iter().map(boxed));
    }
}

/// A finding that lacks only what the process can still change: its advice and frames.
#[derive(Clone)]
pub struct Described {
    pub finding: Finding,
    omits_advice: bool,
}

impl Undescribed {
    pub fn describe(self, state: &ProcessState) -> Described {
        let Self { found, details } = self;
        let mut text = details.describe(&found, state);
        if found.is_overflow {
            for operation in &mut text.operations {
                (operation.stack, operation.frames) = Default::default();
            }
            text.summary += ", at more places than are told apart";
        }
        let action = found.loss.as_ref().and_then(loss::auto_graph_action).or(text.action);
        let milliseconds = |nanoseconds: f64| (nanoseconds > 0.0).then_some(nanoseconds / 1e6);
        let finding = Finding {
            evidence: found.evidence,
            repaired: found.repaired,
            count: found.count,
            summary: text.summary,
            operations: text.operations,
            cause: text.cause,
            cost: text.cost + &found.speedup.and_then(loss::gain).unwrap_or_default(),
            time_lost_ms: found.loss.and_then(|loss| milliseconds(loss.measured)),
            estimated_time_lost_ms: found.loss.and_then(|loss| milliseconds(loss.estimated)),
            time_went_to: found.loss.map(|loss| loss.breakdown()),
            speedup: found.speedup,
            speedup_at_most: found.speedup_at_most,
            differences: text.differences,
            episodes: found.episodes,
            action: action.unwrap_or("Reported only.".into()),
            fix: text.fix,
            ..Finding::new(found.id, found.severity)
        };
        Described { finding, omits_advice: text.omits_advice }
    }
}

impl Described {
    pub fn complete(self, state: &ProcessState) -> Finding {
        let (mut finding, label) = (self.finding, &state.identity.label);
        (finding.pid, finding.processes) = (label.pid, vec![label.id]);
        let framework = state.framework_hints.framework().filter(|_| !self.omits_advice);
        finding.advice = framework.and_then(|it| page(finding.id).advice_for(it)).map(String::from);
        for operation in &mut finding.operations {
            operation.frames.extend(state.names.frames(std::mem::take(&mut operation.stack)));
            complete_thread_name(operation);
        }
        finding
    }
}
