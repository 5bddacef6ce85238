//! What the findings of the Python package's checks share. Each has its sentences in `findings/`.
//!
//! A summary has its values after a colon, where baselines pass over them.

use super::findings::{
    capture_differs, frozen_value, input_not_updated, output_overwritten, replay_differs,
};
use super::text::{Describe, Text};
use crate::detectors::found::Found;
use crate::detectors::process::wrong_results::WrongResult;
use crate::finding::Operation;
use crate::state::ProcessState;
use crate::state::python_findings::{Cause, Role, SentFinding};

impl Describe for WrongResult {
    fn describe(&self, _: &Found, state: &ProcessState) -> Text {
        let sent = &self.sent;
        match self.cause {
            Cause::FrozenValue(cause) => frozen_value::text(cause, sent),
            Cause::CaptureDiffers(cause) => capture_differs::text(cause, sent),
            Cause::InputNotUpdated(cause) => input_not_updated::text(cause, sent),
            Cause::OutputOverwritten(_) => output_overwritten::text(sent),
            Cause::ReplayDiffers(cause) => replay_differs::text(cause, sent, state),
        }
    }
}

/// The finding's sites. `wording` says what happened at those for which it has better words.
pub fn operations(sent: &SentFinding, wording: &[(Role, &str)]) -> Vec<Operation> {
    let what = |role| {
        let own = wording.iter().find(|it| it.0 == role);
        own.map(|it| it.1).unwrap_or(match role {
            Role::Operation => "this line was captured",
            Role::Capture => "the capture began",
            Role::Replay => "the graph was replayed",
            Role::Eager => "this line ran eagerly",
            Role::Changed => "the program changed it",
            Role::Now => "the step runs this line now",
        })
    };
    let sites = sent.sites.iter();
    sites
        .map(|site| Operation {
            what: what(site.role).into(),
            frames: site.frames.clone(),
            ..Operation::default()
        })
        .collect()
}

pub fn subject<'a>(sent: &'a SentFinding, otherwise: &'a str) -> &'a str {
    if sent.subject.is_empty() { otherwise } else { &sent.subject }
}

/// `: 1 at capture, 2 now`, of those that were sent. Each label has `{}` where its value goes.
pub fn values(sent: &SentFinding, labels: [&str; 2]) -> String {
    let known = [&sent.captured, &sent.now].into_iter().zip(labels).filter(|it| !it.0.is_empty());
    let known = Vec::from_iter(known.map(|(value, label)| label.replace("{}", value)));
    if known.is_empty() { String::new() } else { format!(": {}", known.join(", ")) }
}
