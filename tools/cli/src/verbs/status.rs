//! `graphwarden status`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use graphwarden_daemon::report::Status;
use graphwarden_daemon::service::Request;

use super::SocketArg;
use crate::{output, view};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    socket: SocketArg,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let status: Status = args.socket.ask(Request::Status)?;
    if args.json {
        output::print_json(&status)?;
    } else {
        anstream::stdout().write_all(view::status::text(&status).as_bytes())?;
    }
    Ok(ExitCode::SUCCESS)
}
