//! A finding's entry in the manual, which `graphwarden explain` prints.

use crate::framework::Framework;

/// It names thresholds and never quotes their values, since they can be set.
pub struct Page {
    /// Its place in the manual, and in a report among equally grave findings. Ids with one number go
    /// in alphabetical order.
    pub order: u32,
    /// Short enough to share a line with the longest id.
    pub headline: &'static str,
    pub meaning: &'static str,
    /// The faulty sequence. Its lines are printed as they are.
    pub calls: &'static [&'static str],
    pub detection: &'static str,
    pub thresholds: &'static [&'static str],
    pub repair: Option<&'static str>,
    pub fix: &'static str,
    /// What the users of some frameworks can do besides `fix`. Each claim needs a source in
    /// `docs/reference/frameworks.md`, which says what it was checked against.
    pub advice: &'static [(&'static [Framework], &'static str)],
}

impl Page {
    pub fn advice_for(&self, framework: Framework) -> Option<&'static str> {
        self.advice.iter().find(|(those, _)| those.contains(&framework)).map(|(_, text)| *text)
    }
}
