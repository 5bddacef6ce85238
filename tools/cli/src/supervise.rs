//! Runs a command under the shim, with a daemon of its own.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use graphwarden_core::settings::{self, Repairs};
use graphwarden_core::supervision;
use graphwarden_daemon::service::socket::{Socket, private_folder};
use graphwarden_daemon::service::{Options, Reaped, Service, Stopped};
use nix::unistd::geteuid;
use tempfile::TempDir;

use crate::embedded::{self, ASAN_OPTIONS, PRELOAD};

/// A private socket that a command has been told to report to.
pub struct Listening {
    socket: Socket,
    path: PathBuf,
    folder: Option<TempDir>,
}

impl Listening {
    /// Where `report`, `top` and a process that has lost its variables look for this `run`.
    pub fn for_run() -> Result<Self> {
        let path = supervision::run_socket(geteuid().as_raw(), std::process::id());
        let bound = path.parent().map_or(Ok(()), private_folder).and_then(|()| Socket::bind(&path));
        bound.map(|socket| Self { socket, path, folder: None }).or_else(|_| Self::unlisted())
    }

    /// Where only the command finds it.
    pub fn unlisted() -> Result<Self> {
        let listen = |parent: &Path| -> io::Result<_> {
            let folder = tempfile::Builder::new().prefix("graphwarden-").tempdir_in(parent)?;
            let path = folder.path().join("socket");
            Ok(Self { socket: Socket::bind(&path)?, path, folder: Some(folder) })
        };
        // A socket's path has to be short, which TMPDIR need not be.
        listen(&std::env::temp_dir())
            .or_else(|_| listen("/tmp".as_ref()))
            .context("cannot make a socket in TMPDIR or /tmp")
    }

    /// Makes `command` load the shim. Its processes can connect before anybody collects.
    pub fn prepare(&self, command: &mut Command, repairs: Repairs) -> Result<()> {
        command
            .env(PRELOAD, embedded::prepended(PRELOAD, &embedded::shim()?))
            .env(ASAN_OPTIONS, embedded::prepended(ASAN_OPTIONS, embedded::asan_option()))
            .env(settings::SOCKET, &self.path)
            .env(settings::OBSERVE, if repairs == Repairs::NONE { "1" } else { "0" })
            .env(settings::REPAIR, repairs.names().join(","));
        Ok(())
    }

    /// Collects for as long as `wait` takes, which gives how the command ended beside its own result.
    pub fn collect<T>(
        self,
        options: Options,
        wait: impl FnOnce() -> io::Result<(Reaped, T)>,
    ) -> Result<(T, Stopped)> {
        let child = Arc::new(OnceLock::new());
        let options = Options { child: Some(Arc::clone(&child)), ..options };
        let service = Service::start(self.socket, options).context("cannot start the collector")?;
        let waited = wait().map(|(reaped, result)| {
            child.get_or_init(|| reaped);
            result
        });
        let stopped = service.stop();
        drop(self.folder);
        Ok((waited?, stopped))
    }
}
