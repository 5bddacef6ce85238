//! `graphwarden export`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use graphwarden_daemon::analysis::drawings::{Drawings, Picture};

use crate::{say, view};

#[derive(clap::Args)]
#[command(after_help = "Example: graphwarden export run.gwr --format dot | dot -Tsvg > graph.svg")]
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
    Dot,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let (mut drawings, file) = (Drawings::default(), args.file.display());
    if let Some(gap) =
        super::report::read(&args.file, |process, event| drawings.feed(process, &event))?
    {
        say(&format!("{file}: {gap}"));
    }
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
    let text = match args.format {
        Format::Dot => view::dot::text(&pictures),
    };
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
