//! `graphwarden completions`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap_complete::Shell;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(graphwarden completions bash)
  graphwarden completions fish > ~/.config/fish/completions/graphwarden.fish")]
pub struct Args {
    shell: Shell,
}

pub fn main(args: &Args, mut command: clap::Command) -> Result<ExitCode> {
    // It would panic at a reader that has left.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "graphwarden", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
