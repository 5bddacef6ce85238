//! Chooses whom `status`, `top` and `report` ask: a daemon, or a `run` that is still going.

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use graphwarden_core::supervision::run_socket;
use graphwarden_daemon::service::{Request, client, socket};
use nix::unistd::geteuid;
use serde::de::DeserializeOwned;

use super::SocketArg;
use crate::say;

#[derive(clap::Args)]
pub struct ServerArgs {
    #[command(flatten)]
    socket: SocketArg,
    /// Ask the `graphwarden run` with this pid. With no daemon and one run, that is the default
    #[arg(long, value_name = "PID", conflicts_with = "socket")]
    run: Option<u32>,
}

pub struct Server(pub PathBuf);

impl Server {
    pub fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        client::ask(&self.0, request).with_context(|| format!("cannot ask {}", self.0.display()))
    }
}

impl ServerArgs {
    pub fn choose(&self) -> Result<Server> {
        let user = geteuid().as_raw();
        if let Some(pid) = self.run {
            if !is_listening(&run_socket(user, pid)) {
                bail!("this user has no `graphwarden run` with pid {pid}");
            }
            return Ok(Server(run_socket(user, pid)));
        }
        if let Some(path) = self.socket.chosen() {
            return Ok(Server(path));
        }
        let (daemon, runs) = (socket::default_path(), runs(user));
        let choices = || Vec::from_iter(runs.iter().map(|pid| format!("--run {pid}"))).join(" or ");
        match runs[..] {
            [] => {}
            _ if is_listening(&daemon) => {
                say(&format!("this is the daemon; for a run that is going, add {}", choices()))
            }
            [only] => return Ok(Server(run_socket(user, only))),
            _ => bail!("{} runs are going; choose with {}", runs.len(), choices()),
        }
        Ok(Server(daemon))
    }
}

fn is_listening(path: &Path) -> bool {
    UnixStream::connect(path).is_ok()
}

/// The pids of the user's runs. One that was killed has left a socket on which nobody listens.
fn runs(user: u32) -> Vec<u32> {
    let entries =
        fs::read_dir(socket::default_path().with_file_name("")).into_iter().flatten().flatten();
    let pid = |entry: fs::DirEntry| {
        let pid =
            entry.file_name().to_str()?.trim_matches(|c: char| !c.is_ascii_digit()).parse().ok()?;
        (entry.path() == run_socket(user, pid) && is_listening(&entry.path())).then_some(pid)
    };
    let mut pids = Vec::from_iter(entries.filter_map(pid));
    pids.sort();
    pids
}
