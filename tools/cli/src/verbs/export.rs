//! `graphwarden export`.

use std::io::{BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use graphwarden_core::event::Event;
use graphwarden_core::recording::ProcessKey;
use graphwarden_daemon::analysis::drawings::{Drawings, Picture};

use crate::view::perfetto::Trace;
use crate::{recordings, say, view};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  graphwarden export run.gwr --format perfetto > run.pftrace
  graphwarden export run.gwr --format dot | dot -Tsvg > graph.svg")]
pub struct Args {
    /// A recording
    file: PathBuf,
    #[arg(long)]
    format: Format,
    /// The graph to draw, by its number in the report [default: the repaired ones, or else all]
    #[arg(long, value_name = "NUMBER")]
    graph: Option<u32>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Steps and episodes over time, for ui.perfetto.dev
    Perfetto,
    /// The graphs, with the inserted edges marked, for Graphviz
    Dot,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    match args.format {
        Format::Perfetto if args.graph.is_some() => bail!("--graph is for --format dot"),
        Format::Perfetto => trace(&args.file)?,
        Format::Dot => draw(args)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn read(path: &Path, deliver: impl FnMut(ProcessKey, Event)) -> Result<()> {
    recordings::read(path, deliver)?.inspect(|gap| say(&format!("{}: {gap}", path.display())));
    Ok(())
}

fn trace(path: &Path) -> Result<()> {
    if std::io::stdout().is_terminal() {
        bail!("a Perfetto trace is binary; send it to a file, with `> run.pftrace`");
    }
    let mut trace = Trace::new(BufWriter::new(std::io::stdout().lock()));
    read(path, |process, event| trace.feed(process, &event))?;
    Ok(trace.finish()?)
}

fn draw(args: &Args) -> Result<()> {
    let (mut drawings, file) = (Drawings::default(), args.file.display());
    read(&args.file, |process, event| drawings.feed(process, &event))?;
    let mut pictures = drawings.finish();
    let held = Vec::from_iter(pictures.iter().map(|picture| picture.graph.to_string())).join(", ");
    match args.graph {
        _ if pictures.is_empty() => bail!("{file} holds no graph's outline"),
        Some(number) if pictures.iter().all(|picture| picture.graph != number) => {
            bail!("{file} holds no outline of graph {number}, only of: {held}")
        }
        Some(number) => pictures.retain(|picture| picture.graph == number),
        None if pictures.iter().any(Picture::is_repaired) => pictures.retain(Picture::is_repaired),
        None => {}
    }
    Ok(std::io::stdout().write_all(view::dot::text(&pictures).as_bytes())?)
}
