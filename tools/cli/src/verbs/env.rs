//! `graphwarden env`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use graphwarden_core::settings;

use super::SocketArg;
use crate::embedded::{self, LIBRARY_PATH, PRELOAD, prepended};
use crate::view::shell_word;

#[derive(clap::Args)]
#[command(after_help = "Example: eval \"$(graphwarden env)\"")]
pub struct Args {
    /// Also give programs the simulated driver instead of the real one
    #[arg(long)]
    sim: bool,
    #[command(flatten)]
    socket: SocketArg,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let mut variables = vec![(PRELOAD, prepended(PRELOAD, &embedded::shim()?))];
    if args.sim {
        variables.push((LIBRARY_PATH, prepended(LIBRARY_PATH, &embedded::sim_folder()?)));
    }
    if let Some(socket) = args.socket.chosen() {
        variables.push((settings::SOCKET, std::path::absolute(socket)?.into()));
    }
    for (name, value) in variables {
        writeln!(std::io::stdout(), "export {name}={}", shell_word(&value))?;
    }
    Ok(ExitCode::SUCCESS)
}
