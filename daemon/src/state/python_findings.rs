//! Reads the findings that the Python package sends as JSON. Their texts come from the program.

use std::collections::HashMap;
use std::fmt;

use graphwarden_core::event::{Event, PythonFinding, ThreadId};
use graphwarden_core::python_frame::Frame;
use serde::de::Visitor;
use serde::{Deserialize, Deserializer};

const LONGEST_TEXT: usize = 200;
const LONGEST_PATH: usize = 4096;
const MOST_SITES: usize = 8;
const MOST_FRAMES: usize = 4;
/// Of the threads that are in the middle of a finding.
const MOST_UNFINISHED: usize = 64;

/// A finding's id, and why it was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(tag = "id", content = "cause", rename_all = "kebab-case")]
pub enum Cause {
    FrozenValue(Frozen),
    CaptureDiffers(CaptureDifference),
    InputNotUpdated(StaleInput),
    OutputOverwritten(Overwritten),
    ReplayDiffers(ReplayDifference),
}

macro_rules! words {
    ($($name:ident { $($case:ident),* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub enum $name { $($case),* }
    )*};
}

words! {
    Frozen { WarmUp, Eager, Variable, Branch, Optimizer, CpuTensor, State }
    CaptureDifference { Missing, Extra, Branches, Hook }
    StaleInput { Rebound, Partial }
    Overwritten { Kept }
    ReplayDifference { Value, Shape, Address, Sequence }
    Role { Operation, Capture, Replay, Eager, Changed, Now }
}

#[derive(Clone, Debug, Deserialize)]
pub struct SentFinding {
    #[serde(default, deserialize_with = "text::<LONGEST_TEXT, _>")]
    pub subject: String,
    #[serde(default, deserialize_with = "text::<LONGEST_TEXT, _>")]
    pub captured: String,
    #[serde(default, deserialize_with = "text::<LONGEST_TEXT, _>")]
    pub now: String,
    pub inferred: bool,
    /// The first is the line to fix.
    #[serde(default)]
    pub sites: Vec<Site>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Site {
    pub role: Role,
    #[serde(default, deserialize_with = "frames")]
    pub frames: Vec<String>,
}

/// Joins the pieces of each thread's finding.
#[derive(Default)]
pub struct PythonFindings {
    unfinished: HashMap<ThreadId, Vec<u8>>,
    /// What the latest piece has completed, if anything.
    pub completed: Option<serde_json::Result<(Cause, SentFinding)>>,
}

impl PythonFindings {
    pub fn feed(&mut self, piece: &PythonFinding, event: &Event) {
        self.completed = None;
        let mut json = self.unfinished.remove(&event.thread).unwrap_or_default();
        json.truncate(piece.offset as usize);
        // A piece was dropped, which the report says.
        if json.len() != piece.offset as usize {
            return;
        }
        json.extend(&event.data);
        if json.len() >= PythonFinding::MOST_BYTES.min(piece.total as usize) {
            self.completed = Some(parse(&json));
        } else if self.unfinished.len() < MOST_UNFINISHED {
            self.unfinished.insert(event.thread, json);
        }
    }
}

/// In two passes, since serde's `flatten` would refuse the strings that [`text`] accepts.
fn parse(json: &[u8]) -> serde_json::Result<(Cause, SentFinding)> {
    let mut finding: SentFinding = serde_json::from_slice(json)?;
    finding.sites.truncate(MOST_SITES);
    Ok((serde_json::from_slice(json)?, finding))
}

fn frames<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    struct Sent {
        #[serde(deserialize_with = "text::<LONGEST_TEXT, _>")]
        function: String,
        #[serde(deserialize_with = "text::<LONGEST_PATH, _>")]
        file: String,
        /// Python has instructions with no line.
        line: Option<i32>,
    }
    let shown = |Sent { function, file, line }| {
        Frame { function, file, line: line.unwrap_or(0) }.to_string()
    };
    Ok(Vec::deserialize(from)?.into_iter().take(MOST_FRAMES).map(shown).collect())
}

/// One line of about `LONGEST` characters at most. It is read as bytes, because Python's strings can
/// hold lone surrogates, as for a file whose name is not UTF-8.
fn text<'de, const LONGEST: usize, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    struct Lossy;
    impl Visitor<'_> for Lossy {
        type Value = String;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
            Ok(String::from_utf8_lossy(bytes).replace('\n', " "))
        }
    }
    let text = from.deserialize_bytes(Lossy)?;
    Ok(match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    })
}
