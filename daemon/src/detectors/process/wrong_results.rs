//! The findings of the Python package's checks: `frozen-value`, `capture-differs`,
//! `input-not-updated`, `output-overwritten` and `replay-differs`.

use std::collections::BTreeMap;

use graphwarden_core::event::{Body, Event};

use super::DetectInEvents;
use crate::detectors::call_sites::MAX_SITES;
use crate::detectors::found::Found;
use crate::finding::{FindingId, Severity};
use crate::state::ProcessState;
use crate::state::python_findings::{Cause, SentFinding, Site};

#[derive(Clone)]
pub struct WrongResult {
    pub cause: Cause,
    pub sent: SentFinding,
}

/// What makes two of them different findings. Values do not.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    cause: Cause,
    is_inferred: bool,
    /// The sites and the subject. `None` for those that found no room.
    place: Option<(Vec<Site>, String)>,
}

#[derive(Default)]
pub struct Detector(BTreeMap<Key, (Found, WrongResult)>);

impl DetectInEvents for Detector {
    type Details = WrongResult;

    #[inline]
    fn observe(&mut self, event: &Event, state: &ProcessState) -> bool {
        let Body::PythonFinding(_) = event.body else { return false };
        let Some(Ok((cause, sent))) = &state.python_findings.completed else { return false };
        self.add(*cause, sent);
        true
    }

    fn found(&self, _: &ProcessState) -> Vec<(Found, WrongResult)> {
        self.0.values().cloned().collect()
    }
}

impl Detector {
    fn add(&mut self, cause: Cause, sent: &SentFinding) {
        let place = Some((sent.sites.clone(), sent.subject.clone()));
        let mut key = Key { cause, is_inferred: sent.inferred, place };
        let is_overflow = self.0.len() >= MAX_SITES && !self.0.contains_key(&key);
        key.place.take_if(|_| is_overflow);
        let first = || {
            let severity = if sent.inferred { Severity::Warning } else { Severity::Error };
            let found = Found::new(id(cause), severity).proven_if(!sent.inferred);
            (Found { is_overflow, ..found }, WrongResult { cause, sent: sent.clone() })
        };
        self.0.entry(key).and_modify(|(found, _)| found.add_occurrences(1)).or_insert_with(first);
    }
}

fn id(cause: Cause) -> FindingId {
    match cause {
        Cause::FrozenValue(_) => FindingId::FrozenValue,
        Cause::CaptureDiffers(_) => FindingId::CaptureDiffers,
        Cause::InputNotUpdated(_) => FindingId::InputNotUpdated,
        Cause::OutputOverwritten(_) => FindingId::OutputOverwritten,
        Cause::ReplayDiffers(_) => FindingId::ReplayDiffers,
    }
}
