//! The suppressions file: a finding's id on each line, and after it perhaps a kernel or a frame.

use std::path::Path;

use anyhow::{Result, bail};
use graphwarden_daemon::finding::{Finding, Severity};
use graphwarden_daemon::report::Suppression;
use graphwarden_daemon::{Report, wording};

use crate::typed::{self, name};
use crate::view::names;

#[derive(Clone)]
struct Rule {
    line: usize,
    /// `*` stands for any.
    id: String,
    /// `kernel` or `frame`, and the pattern in lower case.
    place: Option<(&'static str, String)>,
}

#[derive(Clone, Default)]
pub struct Rules(Vec<Rule>);

/// The first word, which a colon or an equals sign may end too, and the rest.
fn split(text: &str) -> (&str, &str) {
    let (word, rest) =
        text.split_once(|c: char| c.is_whitespace() || ":=".contains(c)).unwrap_or((text, ""));
    (word, rest.trim_start())
}

impl Rule {
    fn parse(line: usize, text: &str) -> Result<Self> {
        let (id, rest) = split(text);
        let ids = wording::ids().into_iter().map(|id| id.to_string());
        let id = if id == "*" { id.into() } else { name("finding", id, ids)? };
        let place = match split(rest) {
            ("", "") => None,
            (kind, pattern) => match (
                name("part of a finding", kind, ["kernel", "frame"])?,
                typed::unquoted(pattern),
            ) {
                (kind, "") => bail!("{kind} needs a pattern after it"),
                (kind, pattern) => Some((kind, pattern.to_lowercase())),
            },
        };
        Ok(Self { line, id, place })
    }

    fn matches(&self, finding: &Finding) -> bool {
        let is_there = |(kind, pattern): &(&str, String)| {
            let is_kernel = *kind == "kernel";
            let short = if is_kernel { names::kernel } else { names::frame };
            let has_it = |text: &str| holds(&text.to_lowercase(), pattern);
            let involved = finding.operations.iter().filter(|it| !it.bystander);
            let mut texts =
                involved.flat_map(|it| if is_kernel { it.kernel.as_slice() } else { &it.frames });
            // A pattern may have been copied from the JSON report or from the text.
            texts.any(|text| has_it(text) || has_it(&short(text)))
        };
        (self.id == "*" || self.id == finding.id.to_string())
            && self.place.as_ref().is_none_or(is_there)
    }
}

/// Whether `pattern` is anywhere in `text`. A `*` in it stands for anything, and a number at its end
/// for just that number, so that `train.py:4` is not line 42.
fn holds(text: &str, pattern: &str) -> bool {
    let (front, last) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let rest = front.split('*').try_fold(text, |rest, piece| Some(rest.split_once(piece)?.1));
    let is_digit = |c: char| c.is_ascii_digit();
    rest.is_some_and(|rest| {
        let mut ends = rest.match_indices(last).map(|(at, _)| &rest[at + last.len()..]);
        ends.any(|after| !(last.ends_with(is_digit) && after.starts_with(is_digit)))
    })
}

impl Rules {
    pub fn read(path: &Path) -> Result<Self> {
        let mut rules = Vec::new();
        typed::each_line(path, |number, line| {
            Rule::parse(number, line).map(|rule| rules.push(rule))
        })?;
        Ok(Self(rules))
    }

    /// The index of the first rule that matches.
    pub fn first(&self, finding: &Finding) -> Option<usize> {
        self.0.iter().position(|rule| rule.matches(finding))
    }

    pub fn apply(&self, report: &mut Report) {
        let shown = |Rule { line, id, place }: &Rule| {
            let place = place.as_ref().map(|(kind, pattern)| format!(" {kind} {pattern}"));
            Suppression { rule: format!("{id}{}", place.unwrap_or_default()), line: *line, hits: 0 }
        };
        let mut tallies = Vec::from_iter(self.0.iter().map(shown));
        report.findings.retain(|finding| {
            let Some(rule) = self.first(finding) else { return true };
            tallies[rule].hits = tallies[rule].hits.saturating_add(finding.count);
            let statuses = report.processes.iter_mut().map(|process| &mut process.status);
            for status in statuses.filter(|status| finding.processes.contains(&status.id)) {
                status.errors =
                    status.errors.saturating_sub((finding.severity == Severity::Error).into());
                status.warnings =
                    status.warnings.saturating_sub((finding.severity == Severity::Warning).into());
            }
            false
        });
        report.suppressions.extend(tallies);
    }
}

#[cfg(test)]
mod tests {
    use graphwarden_daemon::finding::{FindingId, Operation};

    use super::*;

    #[test]
    fn a_kernel_is_matched_by_its_full_name_and_by_the_one_that_the_text_shows() {
        let kernel = "at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<int> >";
        let operation = Operation { kernel: Some(kernel.into()), ..Operation::default() };
        let blank = Finding::new(FindingId::StalePointer, Severity::Error);
        let finding = Finding { operations: vec![operation], ..blank };
        let matches = ["FillFunctor<int>", "elementwise fill", "elementwise add"]
            .map(|it| Rule::parse(1, &format!("* kernel {it}")).unwrap().matches(&finding));
        assert_eq!(matches, [true, true, false]);
    }

    #[test]
    fn a_pattern_is_found_anywhere_but_a_line_number_only_whole() {
        let frame = "step (/srv/train.py:42)";
        for pattern in ["train.py", "step*train", "train.py:42", "*", "train.py:4*"] {
            assert!(holds(frame, pattern), "{pattern}");
        }
        for pattern in ["train.py:4", "train*step", "eval"] {
            assert!(!holds(frame, pattern), "{pattern}");
        }
    }
}
