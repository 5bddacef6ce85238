//! What the gate says of each finding, for a test runner that asks after every test.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use graphwarden_daemon::Report;
use graphwarden_daemon::finding::Finding;
use graphwarden_daemon::service::api::{Judge, Verdict};

use super::Gate;
use crate::view::{self, report::Length};

impl Gate {
    pub fn into_judge(self) -> Box<Judge> {
        Box::new(move |mut report: Report| {
            self.apply(&mut report);
            let verdict = |(at, finding): (usize, &Finding)| Verdict {
                key: key(finding),
                count: finding.count,
                severity: finding.severity,
                headline: view::printable(&view::headline(finding)),
                text: view::unstyled(&view::report::finding(finding, "", Length::Whole)),
                fails: self.fails_at(&report, at),
            };
            report.findings.iter().enumerate().map(verdict).collect()
        })
    }
}

/// The words are left out, since they change as a finding goes on.
fn key(finding: &Finding) -> String {
    let frames = Vec::from_iter(finding.operations.iter().map(|it| &it.frames));
    let identity = (finding.id, finding.severity, finding.repaired, frames);
    format!("{:016x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(identity))
}
