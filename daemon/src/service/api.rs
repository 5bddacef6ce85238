//! The socket's requests and answers. `docs/reference/daemon.md` is their manual.

use serde::{Deserialize, Serialize};

use crate::Report;
use crate::analysis::Alert;
use crate::finding::{Finding, Severity};
use crate::report::{Histogram, KeyReport, Label, SCHEMA};

pub const LONGEST_REQUEST: usize = 4096;

/// One line of JSON. `pid` picks the processes that have it, as their own or on the host.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "lowercase")]
pub enum Request {
    /// From a shim, with the descriptor of its rings. It gets no answer.
    Attach,
    #[serde(alias = "processes")]
    Status,
    Report {
        #[serde(default)]
        charts: bool,
    },
    Keys {
        pid: Option<u32>,
    },
    Findings {
        pid: Option<u32>,
    },
    Histograms {
        pid: Option<u32>,
    },
    /// What each thread of the running processes is doing.
    Threads {
        pid: Option<u32>,
    },
    /// One process's findings alone, once their frames are known, as [`Judge`] sees them.
    Verdicts {
        pid: u32,
    },
    /// It is answered with a line, and then one for each alert.
    Subscribe,
}

impl Request {
    pub fn parse(line: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            schema: Option<u32>,
        }
        let bad = |error| format!("bad request: {error}");
        // Serde would also take a list, in the order of the fields.
        if line.trim_ascii_start().first() != Some(&b'{') {
            return Err(
                r#"bad request: send one line of JSON, such as {"request":"status"}"#.into()
            );
        }
        match serde_json::from_slice::<Versioned>(line).map_err(bad)?.schema {
            Some(wanted) if wanted != SCHEMA => {
                Err(format!("schema {wanted} was asked for, and this daemon speaks {SCHEMA}"))
            }
            _ => serde_json::from_slice(line).map_err(bad),
        }
    }
}

/// A finding as a test runner wants it.
#[derive(Serialize)]
pub struct Verdict {
    /// The same in every answer, however often the finding has occurred. Several may have one.
    pub key: String,
    pub count: u64,
    pub severity: Severity,
    pub headline: String,
    pub text: String,
    /// Whether it fails the gate.
    pub fails: bool,
}

/// Only the command knows its gate, and how it prints a finding.
pub type Judge = dyn Fn(Report) -> Vec<Verdict> + Send + Sync;

pub fn is_picked(process: &Label, pid: Option<u32>) -> bool {
    pid.is_none_or(|pid| process.pid == pid || process.host_pid == Some(pid))
}

/// An answer other than a whole report or status.
#[derive(Serialize)]
pub struct Answer<'a> {
    schema: u32,
    #[serde(flatten)]
    body: Body<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Body<'a> {
    Error { error: &'a str },
    Keys { keys: Vec<Key<'a>> },
    Findings { findings: Vec<&'a Finding> },
    Histograms { histograms: Vec<OneHistogram<'a>> },
    Verdicts { verdicts: Vec<Verdict> },
    Subscribed { subscribed: bool },
    Alert { process: &'a Label, finding: &'a Finding },
}

#[derive(Serialize)]
struct Key<'a> {
    process: u32,
    pid: u32,
    #[serde(flatten)]
    key: &'a KeyReport,
}

#[derive(Serialize)]
struct OneHistogram<'a> {
    process: u32,
    pid: u32,
    stream: &'a str,
    variant: &'a str,
    #[serde(flatten)]
    histogram: &'a Histogram,
}

fn keys(report: &Report, pid: Option<u32>) -> impl Iterator<Item = Key<'_>> {
    let picked = report.processes.iter().filter(move |process| is_picked(&process.status, pid));
    picked.flat_map(|it| {
        it.keys.iter().map(|key| Key { process: it.status.id, pid: it.status.pid, key })
    })
}

impl<'a> Answer<'a> {
    fn new(body: Body<'a>) -> Self {
        Self { schema: SCHEMA, body }
    }

    pub fn error(error: &'a str) -> Self {
        Self::new(Body::Error { error })
    }

    pub fn keys(report: &'a Report, pid: Option<u32>) -> Self {
        Self::new(Body::Keys { keys: keys(report, pid).collect() })
    }

    pub fn findings(report: &'a Report, pid: Option<u32>) -> Self {
        let has_it = |finding: &&Finding| report.processes_of(finding).any(|it| is_picked(it, pid));
        Self::new(Body::Findings { findings: report.findings.iter().filter(has_it).collect() })
    }

    pub fn histograms(report: &'a Report, pid: Option<u32>) -> Self {
        let mut histograms = Vec::new();
        for Key { process, pid, key } in keys(report, pid) {
            for of in &key.variants {
                let (stream, variant) = (&*key.stream, &*of.variant);
                let one = |histogram| OneHistogram { process, pid, stream, variant, histogram };
                histograms.extend(of.histograms.iter().map(one));
            }
        }
        Self::new(Body::Histograms { histograms })
    }

    pub fn verdicts(verdicts: Vec<Verdict>) -> Self {
        Self::new(Body::Verdicts { verdicts })
    }

    pub fn subscribed() -> Self {
        Self::new(Body::Subscribed { subscribed: true })
    }

    pub fn alert(Alert { process, finding, .. }: &'a Alert) -> Self {
        Self::new(Body::Alert { process, finding })
    }
}
