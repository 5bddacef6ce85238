//! `update-ignored`: an update has succeeded, and left a node with its former cluster.

use std::sync::Arc;

use graphwarden_core::event::{Body, Event, UpdateIgnored};

use super::DetectInEvents;
use crate::detectors::fault_table::{FaultKey, FaultTable, merge_call_sites};
use crate::detectors::found::Found;
use crate::finding::{FindingId, Severity};
use crate::state::ProcessState;
use crate::state::names::Names;

#[derive(Clone)]
pub struct KeptCluster {
    pub update: UpdateIgnored,
    pub call: String,
    pub names: Arc<Names>,
}

#[derive(Default)]
pub struct Detector(FaultTable<KeptCluster>);

impl DetectInEvents for Detector {
    type Details = KeptCluster;

    #[inline]
    fn observe(&mut self, event: &Event, state: &ProcessState) -> bool {
        let Body::UpdateIgnored(update) = event.body else { return false };
        let (id, case, kernel) = (FindingId::UpdateIgnored, [0; 3], update.kernel);
        self.0.add(FaultKey { id, case, kernel, stack: update.call.stack }, 1, || {
            let threads = [update.instantiated, update.built, update.call].map(|it| it.thread);
            let names = state.names.snapshot(&[kernel], &[], &threads);
            let found = Found::new(id, Severity::Error);
            (found, KeptCluster { update, call: event.text().into(), names })
        });
        true
    }

    fn found(&self, state: &ProcessState) -> Vec<(Found, KeptCluster)> {
        merge_call_sites(self.0.entries(), &state.names)
    }
}
