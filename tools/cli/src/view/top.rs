//! The live view: the verdict and the actions, processes, and the picked one's keys and findings.
//! Rates are over the latest refresh.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use graphwarden_daemon::Report;
use graphwarden_daemon::finding::{Finding, Severity};
use graphwarden_daemon::report::{KeyReport, ProcessReport};
use graphwarden_daemon::units::{count, duration};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph, Row, Table, TableState, Wrap};

use super::{actions, printable, summary};

const MAX_POINTS: usize = 240;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// A key's counts at the latest refresh, and what it did since the one before.
#[derive(Default)]
struct Trend {
    totals: [f64; 4],
    rates: Rates,
    /// The mean latency of each refresh, in milliseconds.
    latencies: VecDeque<Option<f64>>,
}

#[derive(Clone, Copy, Default)]
struct Rates {
    steps: f64,
    replays: f64,
    resets: f64,
}

impl Rates {
    fn cells(self) -> [String; 3] {
        let share =
            (self.steps > 0.0).then(|| format!("{:.0}%", 100.0 * self.replays / self.steps));
        [format!("{:.0}", self.steps), share.unwrap_or("-".into()), format!("{:.1}", self.resets)]
    }
}

#[derive(Default)]
pub struct Top {
    report: Option<(Report, Instant)>,
    error: Option<String>,
    /// By process id and stream.
    trends: HashMap<(u32, String), Trend>,
    picked: Option<u32>,
}

impl Top {
    pub fn update(&mut self, report: std::io::Result<Report>, now: Instant) {
        let mut report = match report {
            Ok(report) => report,
            Err(error) => {
                // The next daemon numbers its processes afresh.
                *self = Self { error: Some(error.to_string()), ..Self::default() };
                return;
            }
        };
        let seconds = self.report.as_ref().map(|(_, then)| (now - *then).as_secs_f64());
        let mut earlier = std::mem::take(&mut self.trends);
        report.processes.sort_by_key(|process| !process.status.running);
        for ProcessReport { status, keys, .. } in &mut report.processes {
            keys.sort_by_key(|key| Reverse(key.steps));
            for key in keys {
                let name = (status.id, key.stream.clone());
                let mut trend = earlier.remove(&name).unwrap_or_default();
                trend.advance(key, seconds);
                self.trends.insert(name, trend);
            }
        }
        (self.report, self.error) = (Some((report, now)), None);
    }

    fn processes(&self) -> &[ProcessReport] {
        self.report.as_ref().map_or(&[], |(report, _)| &report.processes)
    }

    fn place(&self) -> usize {
        self.processes().iter().position(|it| Some(it.status.id) == self.picked).unwrap_or(0)
    }

    pub fn pick(&mut self, step: isize) {
        if let Some(next) = self.processes().get(self.place().saturating_add_signed(step)) {
            self.picked = Some(next.status.id);
        }
    }

    fn trend(&self, process: &ProcessReport, key: &KeyReport) -> Option<&Trend> {
        self.trends.get(&(process.status.id, key.stream.clone()))
    }

    pub fn draw(&self, frame: &mut Frame) {
        let (all, third) = (self.processes(), frame.area().height / 3);
        let rows = |count: usize| Length((count.min(999) as u16 + 2).min(third.max(3)));
        let picked = all.get(self.place());
        let opening = self.report.iter().filter(|_| picked.is_some());
        let opening = Vec::from_iter(opening.flat_map(|(report, _)| opening_lines(report)));
        let heights = [
            Length(1),
            Length((opening.len() as u16).min(third)),
            rows(all.len()),
            rows(picked.map_or(0, |it| it.keys.len())),
            Fill(1),
        ];
        let [head, verdict, processes, keys, findings] =
            Layout::vertical(heights).areas(frame.area());
        frame.render_widget(Paragraph::new(opening), verdict);
        let running = all.iter().filter(|process| process.status.running).count();
        let state = match &self.error {
            Some(error) => printable(error).red(),
            None if all.is_empty() => "No CUDA process has connected yet.".into(),
            None => format!(
                "{} running, {} ended",
                count(running as u64, "process"),
                all.len() - running
            )
            .into(),
        };
        frame.render_widget(
            Line::from(vec!["graphwarden  ".bold(), state, "   ↑↓ pick, q leaves".dim()]),
            head,
        );
        if let Some(((report, _), picked)) = self.report.as_ref().zip(picked) {
            self.draw_processes(frame, processes);
            self.draw_keys(frame, keys, picked);
            let own = actions::ranked(report).into_iter();
            let own = own.filter(|it| it.processes.contains(&picked.status.id));
            let lines = Vec::from_iter(own.map(headline));
            let lines = if lines.is_empty() { vec!["none".dim().into()] } else { lines };
            frame.render_widget(
                Paragraph::new(lines).wrap(Wrap { trim: true }).block(titled("findings")),
                findings,
            );
        }
    }

    fn draw_processes(&self, frame: &mut Frame, area: Rect) {
        let row = |process: &ProcessReport| {
            let all = process.keys.iter().filter_map(|key| self.trend(process, key));
            let rates = all.fold(Rates::default(), |sum, Trend { rates, .. }| Rates {
                steps: sum.steps + rates.steps,
                replays: sum.replays + rates.replays,
                resets: sum.resets + rates.resets,
            });
            let status = &process.status;
            let rank = status.rank.or(status.local_rank).map(|rank| rank.to_string());
            let marks = [(!status.running, " (ended)"), (status.simulated, " (simulated)")];
            let marks =
                String::from_iter(marks.into_iter().filter(|(is, _)| *is).map(|(_, mark)| mark));
            let who = [
                status.pid.to_string(),
                printable(&status.command) + &marks,
                status.ordinals(),
                rank.unwrap_or_default(),
            ];
            let faults = [status.errors, status.warnings].map(|count| count.to_string());
            Row::new(who.into_iter().chain(rates.cells()).chain(faults)).fg(match () {
                () if status.errors > 0 => Color::Red,
                () if status.warnings > 0 => Color::Yellow,
                () => Color::Reset,
            })
        };
        let header = [
            "pid", "command", "gpu", "rank", "steps/s", "replayed", "resets/s", "errors",
            "warnings",
        ];
        let widths = [
            Length(7),
            Fill(1),
            Length(3),
            Length(4),
            Length(7),
            Length(8),
            Length(8),
            Length(6),
            Length(8),
        ];
        let table =
            Table::new(self.processes().iter().map(row), widths).header(Row::new(header).bold());
        let table = table.row_highlight_style(Style::new().reversed()).block(titled("processes"));
        frame.render_stateful_widget(
            table,
            area,
            &mut TableState::new().with_selected(self.place()),
        );
    }

    fn draw_keys(&self, frame: &mut Frame, area: Rect, process: &ProcessReport) {
        let room = area.width.saturating_sub(64);
        let row = |key: &KeyReport| {
            let trend = self.trend(process, key)?;
            let latest = trend.latencies.back().copied().flatten();
            let latency =
                [latest.map_or("-".into(), |ms| duration(1e6 * ms)), trend.sparkline(room.into())];
            Some(Row::new(
                [printable(&key.stream)].into_iter().chain(trend.rates.cells()).chain(latency),
            ))
        };
        let header = ["key", "steps/s", "replayed", "resets/s", "latency", "over time"];
        let widths = [Length(28), Length(7), Length(8), Length(8), Length(8), Length(room)];
        let table =
            Table::new(process.keys.iter().filter_map(row), widths).header(Row::new(header).bold());
        frame
            .render_widget(table.block(titled(&format!("keys of {}", process.status.label))), area);
    }
}

impl Trend {
    /// `seconds` is `None` at the first refresh, when only the mean so far is known.
    fn advance(&mut self, key: &KeyReport, seconds: Option<f64>) {
        let totals = [key.steps as f64, key.replayed_steps as f64, key.resets as f64, key.busy_ms];
        let [steps, replays, resets, busy] =
            std::array::from_fn(|at| (totals[at] - self.totals[at]).max(0.0));
        self.totals = totals;
        if let Some(seconds) = seconds {
            self.rates = Rates {
                steps: steps / seconds,
                replays: replays / seconds,
                resets: resets / seconds,
            };
        }
        if self.latencies.len() == MAX_POINTS {
            self.latencies.pop_front();
        }
        self.latencies.push_back((steps > 0.0).then(|| busy / steps));
    }

    /// From zero to the highest that is shown.
    fn sparkline(&self, room: usize) -> String {
        let shown = self.latencies.iter().skip(self.latencies.len().saturating_sub(room));
        let highest = shown.clone().flatten().copied().fold(f64::MIN_POSITIVE, f64::max);
        let bar = |latency: f64| BARS[((latency / highest * 8.0).round() as usize).clamp(1, 8) - 1];
        shown.map(|latency| latency.map_or(' ', bar)).collect()
    }
}

fn titled(title: &str) -> Block<'static> {
    Block::new().borders(Borders::TOP).title(format!("─ {} ", printable(title)))
}

fn colour(severity: Severity) -> Color {
    match severity {
        Severity::Error => Color::Red,
        Severity::Warning => Color::Yellow,
        Severity::Note => Color::Cyan,
    }
}

/// Each action has one line, so its place comes first.
fn opening_lines(report: &Report) -> Vec<Line<'static>> {
    let actions = actions::actions(report).into_iter().zip(1..).map(|(action, number)| {
        let source = printable(&format!("{number}. {}: ", action.source()));
        Line::from(vec![
            source.fg(colour(action.finding.severity)),
            printable(&action.change).into(),
        ])
    });
    [actions::verdict(report).bold().into()].into_iter().chain(actions).collect()
}

fn headline(finding: &Finding) -> Line<'static> {
    let colour = colour(finding.severity);
    let repaired = if finding.repaired { " (repaired)" } else { "" };
    let rest = format!(": {}{repaired}", printable(&summary(finding)));
    Line::from(vec![
        Span::from(format!("{}[{}]", finding.severity, finding.id)).fg(colour).bold(),
        rest.into(),
    ])
}
