//! Findings about captures, threads and crashes, and the view of what each thread is doing.

mod broken;
mod crash;
mod escaped;
mod merged;
mod shared;
mod survey;
pub mod view;
mod words;

use graphwarden_core::event::{Body, Event};
use graphwarden_core::finding::Finding;

use super::names::Names;
use broken::Broken;
use crash::Crash;
use escaped::Escaped;
use shared::Shared;
use survey::Surveys;
use view::Activity;
pub use words::complete_thread_name;

#[derive(Default)]
pub struct Threads {
    broken: Broken,
    escaped: Escaped,
    shared: Shared,
    surveys: Surveys,
    crash: Crash,
}

impl Threads {
    #[inline]
    pub fn feed(&mut self, event: &Event, names: &Names) {
        match &event.body {
            Body::CaptureHit(hit) => self.broken.hit(hit, &event.text(), names),
            Body::WorkEscaped(work) => self.escaped.work(work, names),
            Body::GraphShared(shared) => self.shared.overlap(shared, event, names),
            Body::OverlapEnded(ended) => self.shared.ended(ended, event),
            Body::StickyError(error) => {
                self.crash.sticky(error, event, self.activity(names), names)
            }
            Body::Died(died) => self.crash.died(died, event, self.activity(names), names),
            _ => self.surveys.feed(event),
        }
    }

    pub fn findings(&self, names: &Names) -> Vec<Finding> {
        let mut findings = self.broken.findings(names);
        findings.extend(self.escaped.findings(names));
        findings.extend(self.shared.findings(names));
        findings.extend(self.crash.finding());
        findings
    }

    /// As of the latest survey. `None` for a shim that is too old to keep a flight board.
    pub fn activity(&self, names: &Names) -> Option<Activity> {
        self.surveys.latest(names)
    }
}
