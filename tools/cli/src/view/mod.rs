//! A file per view. Text is written for a terminal, and its styles are stripped where they are not wanted.

mod actions;
mod auto_graph;
mod churn;
mod cpp;
pub mod dot;
mod gate;
mod graphs;
pub mod html;
mod keys;
mod loops;
pub mod markdown;
pub mod names;
pub mod perfetto;
pub mod report;
mod section;
pub mod status;
pub mod threads;
pub mod top;

use std::ffi::OsStr;

use anstyle::Style;
use graphwarden_daemon::Report;
use graphwarden_daemon::finding::Finding;
use graphwarden_daemon::report::ProcessReport;
use textwrap::{Options, WordSplitter};

pub const BOLD: Style = Style::new().bold();
pub const WIDTH: usize = 100;
const INDENT: &str = "           ";
/// A name or a value of the program's can fill a screen. The JSON report has all of it.
const LONGEST_WORDS: usize = 240;

/// Names come from other programs, and must not be able to move the cursor or forge a line.
pub fn printable(text: &str) -> String {
    let is_layout = |c: char| matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || is_layout(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

pub fn shortened(text: &str) -> String {
    let chars: Vec<char> = text.chars().collect();
    if chars.len() <= LONGEST_WORDS {
        return text.into();
    }
    let (head, tail) = (&chars[..LONGEST_WORDS * 2 / 3], &chars[chars.len() - LONGEST_WORDS / 3..]);
    head.iter().chain(&['…']).chain(tail).collect()
}

/// A labelled paragraph of a report.
fn field(label: &str, value: &str) -> String {
    paragraph(&format!("  {label:9}"), INDENT, value)
}

fn paragraph(lead: &str, indent: &str, text: &str) -> String {
    let options = Options::new(WIDTH)
        .initial_indent(lead)
        .subsequent_indent(indent)
        .word_splitter(WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::fill(&printable(text), options) + "\n"
}

fn summary(finding: &Finding) -> String {
    shortened(&names::ShortNames::of_finding(finding).sentence(&finding.summary))
}

/// What a table's title says of its process, where the report has several.
fn of_process(report: &Report, process: &ProcessReport) -> String {
    match report.processes.len() {
        1 => String::new(),
        _ => format!(" of process {}", process.status.label),
    }
}

/// A finding in one line.
pub fn headline(finding: &Finding) -> String {
    format!("{} {}: {}", finding.severity, finding.id, summary(finding))
}

pub fn unstyled(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

/// One word of a POSIX shell command.
pub fn shell_word(word: &OsStr) -> String {
    format!("'{}'", word.to_string_lossy().replace('\'', r"'\''"))
}

pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = Vec::from_iter(rows.map(|row| row.map(|cell| printable(&cell)).to_vec()));
    aligned(&header.map(String::from), &rows)
}

fn aligned(header: &[String], rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        let cells = rows.iter().map(|row| &row[column]).chain([&header[column]]);
        cells.map(|cell| cell.chars().count()).fold(0, usize::max)
    };
    let widths = Vec::from_iter((0..header.len()).map(width));
    let line = |row: &[String]| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
        String::from_iter(cells).trim_end().to_owned()
    };
    rows.iter()
        .fold(format!("{BOLD}{}{BOLD:#}\n", line(header)), |text, row| text + &line(row) + "\n")
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

/// The innermost frame without its file's folder, so that a row fits a narrow screen.
fn line(frames: &[String]) -> String {
    let Some(frame) = frames.first().map(|it| names::frame(it)) else {
        return "unknown line".into();
    };
    let parts = [" (/", " (."]
        .iter()
        .find_map(|path| frame.split_once(path))
        .and_then(|(function, path)| Some((function, path.rsplit_once('/')?.1)));
    shortened(&parts.map_or(frame.clone(), |(function, file)| format!("{function} ({file}")))
}

fn indented(text: &str) -> String {
    textwrap::indent(text, "  ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out_and_the_rest_kept() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}<é>\"'"), "a\\u{1b}[2J\\nb\\u{202e}<é>\"'");
    }

    #[test]
    fn a_shell_reads_back_the_word() {
        let word = "a b'c$HOME`x`\"";
        let script = format!("printf %s {}", shell_word(word.as_ref()));
        assert_eq!(
            std::process::Command::new("sh").args(["-c", &script]).output().unwrap().stdout,
            word.as_bytes()
        );
    }
}
