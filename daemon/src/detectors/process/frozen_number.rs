//! `frozen-value` for programs with no Python part. For PyTorch, see `wrong_results.rs`.

use std::sync::Arc;

use graphwarden_core::event::{Body, Event, ValueFrozen};

use super::DetectInEvents;
use crate::detectors::fault_table::{FaultKey, MAX_FINDINGS, merge_call_sites};
use crate::detectors::found::Found;
use crate::finding::{FindingId, Severity};
use crate::state::ProcessState;
use crate::state::names::Names;

#[derive(Clone)]
pub struct FrozenNumber {
    pub frozen: ValueFrozen,
    pub names: Arc<Names>,
}

#[derive(Default)]
pub struct Detector(Vec<FrozenNumber>);

impl DetectInEvents for Detector {
    type Details = FrozenNumber;

    #[inline]
    fn observe(&mut self, event: &Event, state: &ProcessState) -> bool {
        match &event.body {
            Body::ValueFrozen(frozen) if self.0.len() < MAX_FINDINGS => {
                let threads = [frozen.line, frozen.replay].map(|it| it.thread);
                let names = state.names.snapshot(&[frozen.kernel], &[], &threads);
                self.0.push(FrozenNumber { frozen: *frozen, names });
            }
            Body::FrozenWithdrawn(graph) => self.0.retain(|it| it.frozen.capture != graph.capture),
            _ => return false,
        }
        true
    }

    fn found(&self, state: &ProcessState) -> Vec<(Found, FrozenNumber)> {
        if state.framework_hints.shows_pytorch() {
            return Vec::new();
        }
        let entry = |it: &FrozenNumber| {
            let (id, ValueFrozen { use_kind, kind, index, kernel, line, .. }) =
                (FindingId::FrozenValue, it.frozen);
            let key = FaultKey { id, case: [use_kind.0, kind.0, index], kernel, stack: line.stack };
            (key, (Found::new(id, Severity::Warning).proven_if(false), it.clone()))
        };
        merge_call_sites(self.0.iter().map(entry), &state.names)
    }
}
