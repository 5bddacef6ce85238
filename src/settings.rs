//! The options that pass from the command line to the shim, as environment variables.

use std::ffi::{CStr, OsString};
use std::path::PathBuf;
use std::str::FromStr;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::delays::Delays;

pub const SOCKET: &str = "GRAPHWARDEN_SOCKET";
pub const OBSERVE: &str = "GRAPHWARDEN_OBSERVE";
pub const REPAIR: &str = "GRAPHWARDEN_REPAIR";
pub const AUTO_GRAPH: &str = "GRAPHWARDEN_AUTO_GRAPH";
pub const ALLOCATORS: &str = "GRAPHWARDEN_ALLOCATORS";
pub const ARGUMENT_VALUES: &str = "GRAPHWARDEN_ARGUMENT_VALUES";
pub const VERIFY: &str = "GRAPHWARDEN_VERIFY";
pub const PROFILE: &str = "GRAPHWARDEN_PROFILE";
pub const DELAY: &str = "GRAPHWARDEN_DELAY";

/// The option that lets a program built with AddressSanitizer start behind a preloaded library.
pub const ASAN_LINK_ORDER: &CStr = c"verify_asan_link_order=0";

/// The line with which a shim hands the daemon its rings.
pub const ATTACH_REQUEST: &[u8] = b"{\"request\":\"attach\"}\n";

/// Where the daemon listens unless told otherwise. It does not depend on `XDG_RUNTIME_DIR`,
/// which a service and a login shell of the same user rarely share.
pub fn default_socket(uid: u32) -> PathBuf {
    format!("/tmp/graphwarden-{uid}/daemon.sock").into()
}

/// A set of repairs.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(transparent)]
pub struct Repairs(u32);

impl Repairs {
    pub const NONE: Self = Self(0);
    pub const EDGES: Self = Self(1);
    pub const HAZARDS: Self = Self(2);
    pub const SERIALIZE: Self = Self(4);
    pub const CAPTURE: Self = Self(8);
    pub const LOCKS: Self = Self(16);
    pub const NAMED: [(&str, Self); 5] = [
        ("edges", Self::EDGES),
        ("hazards", Self::HAZARDS),
        ("serialize", Self::SERIALIZE),
        ("capture", Self::CAPTURE),
        ("locks", Self::LOCKS),
    ];

    #[inline]
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn names(self) -> Vec<&'static str> {
        Self::NAMED
            .iter()
            .filter(|(_, repair)| self.contains(*repair))
            .map(|(name, _)| *name)
            .collect()
    }

    /// The repairs that [`OBSERVE`] and [`REPAIR`] ask for, given a way to read variables.
    pub fn from_environment(
        read: impl Fn(&'static str) -> Option<OsString>,
    ) -> Result<Self, BadSetting> {
        match is_on(OBSERVE, &read)? {
            true => Ok(Self::NONE),
            false => plain(&read(REPAIR).unwrap_or_default().to_string_lossy()).parse(),
        }
    }
}

/// Whether [`ALLOCATORS`] leaves PyTorch's and CuPy's allocators followed, given a way to read variables.
pub fn follows_allocators(
    read: impl Fn(&'static str) -> Option<OsString>,
) -> Result<bool, BadSetting> {
    let word = plain(&read(ALLOCATORS).unwrap_or_default().to_string_lossy());
    if word.is_empty() { Ok(true) } else { switch(&word).ok_or(BadSetting::Allocators(word)) }
}

/// Whether a variable such as [`VERIFY`] is on, given a way to read variables.
pub fn is_on(
    name: &'static str,
    read: impl Fn(&'static str) -> Option<OsString>,
) -> Result<bool, BadSetting> {
    let word = plain(&read(name).unwrap_or_default().to_string_lossy());
    switch(&word).ok_or(BadSetting::Switch(name, word))
}

/// What [`DELAY`] asks for, given a way to read variables.
pub fn delays(
    read: impl Fn(&'static str) -> Option<OsString>,
) -> Result<Option<Delays>, BadSetting> {
    let list = plain(&read(DELAY).unwrap_or_default().to_string_lossy());
    (!list.is_empty()).then(|| list.parse()).transpose()
}

fn plain(text: &str) -> String {
    text.trim().to_ascii_lowercase()
}

/// For a word in lower case.
pub fn switch(plain: &str) -> Option<bool> {
    match plain {
        "1" | "true" | "yes" | "on" => Some(true),
        "" | "0" | "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AutoGraph {
    Off,
    On,
    /// On, and never backing off.
    Always,
}

impl AutoGraph {
    /// What [`AUTO_GRAPH`] asks for, given a way to read variables.
    pub fn from_environment(
        read: impl Fn(&'static str) -> Option<OsString>,
    ) -> Result<Self, BadSetting> {
        read(AUTO_GRAPH).unwrap_or_default().to_string_lossy().parse()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::On => "on",
            Self::Always => "always",
        }
    }
}

impl FromStr for AutoGraph {
    type Err = BadSetting;

    fn from_str(word: &str) -> Result<Self, BadSetting> {
        let word = plain(word);
        let switched = switch(&word).map(|on| if on { Self::On } else { Self::Off });
        switched.or((word == "always").then_some(Self::Always)).ok_or(BadSetting::AutoGraph(word))
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadSetting {
    #[error("there is no repair named {0:?}; the repairs are: {known}", known = Repairs(u32::MAX).names().join(", "))]
    Repair(String),
    #[error("{0} is {1:?}; set it to 1 or 0")]
    Switch(&'static str, String),
    #[error("{0:?} is no setting of --auto-graph or {AUTO_GRAPH}; use on, off or always")]
    AutoGraph(String),
    #[error("{0:?} is no setting of --allocators or {ALLOCATORS}; use on or off")]
    Allocators(String),
    #[error(
        "{0:?} is no delay of --delay or {DELAY}; copy one from --shake, such as call:1a2b3c4d:100ms, of at most 10 s"
    )]
    Delay(String),
}

/// Parses a comma-separated list, which adds to the default.
impl FromStr for Repairs {
    type Err = BadSetting;

    fn from_str(list: &str) -> Result<Self, BadSetting> {
        let mut words = list.split(',').map(str::trim).filter(|word| !word.is_empty());
        words.try_fold(Self::EDGES, |set, word| {
            let known = Self::NAMED.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
            known
                .map(|(_, repair)| Self(set.0 | repair.0))
                .ok_or_else(|| BadSetting::Repair(word.into()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn repairs(observe: &str, repair: &str) -> Result<Repairs, BadSetting> {
        Repairs::from_environment(|name| {
            Some(if name == OBSERVE { observe } else { repair }.into())
        })
    }

    #[test]
    fn auto_graph_is_off_unless_asked_for() {
        assert_eq!(AutoGraph::from_environment(|_| None), Ok(AutoGraph::Off));
        let parsed = ["1", " ON\r", "Always", "no"].map(|word| word.parse().map(AutoGraph::name));
        assert_eq!(parsed, ["on", "on", "always", "off"].map(Ok));
        assert_eq!("2".parse::<AutoGraph>(), Err(BadSetting::AutoGraph("2".into())));
    }

    #[test]
    fn variables_are_read_as_people_type_them() {
        assert_eq!(Repairs::from_environment(|_| None), Ok(Repairs::EDGES));
        assert_eq!(repairs("0", " Edges, "), Ok(Repairs::EDGES));
        assert_eq!(repairs("", "serialize").map(Repairs::names), Ok(vec!["edges", "serialize"]));
        assert_eq!(repairs("TRUE\r", "edges"), Ok(Repairs::NONE));
        assert_eq!(repairs("maybe", ""), Err(BadSetting::Switch(OBSERVE, "maybe".into())));
        assert_eq!(repairs("", "edges,egdes"), Err(BadSetting::Repair("egdes".into())));
    }
}
