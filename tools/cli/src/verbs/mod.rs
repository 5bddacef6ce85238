//! A file per verb.

pub mod check;
pub mod completions;
pub mod daemon;
pub mod demo;
pub mod doctor;
pub mod env;
pub mod explain;
pub mod export;
pub mod kernels;
pub mod report;
pub mod run;
mod server;
pub mod status;
pub mod top;

use std::path::PathBuf;

use anyhow::{Context, Result};
use graphwarden_core::settings::{self, BadSetting, follows_allocators, switch};
use graphwarden_daemon::service::socket;
use graphwarden_daemon::thresholds::{self, Thresholds};

#[derive(clap::Args)]
pub struct SocketArg {
    /// The daemon's socket [default: $GRAPHWARDEN_SOCKET, or /tmp/graphwarden-UID/daemon.sock]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
}

impl SocketArg {
    fn chosen(&self) -> Option<PathBuf> {
        let from_variable = || {
            std::env::var_os(settings::SOCKET).filter(|path| !path.is_empty()).map(PathBuf::from)
        };
        self.socket.clone().or_else(from_variable)
    }

    fn path(&self) -> PathBuf {
        self.chosen().unwrap_or_else(socket::default_path)
    }
}

#[derive(clap::Args)]
pub struct ThresholdArg {
    /// Set a threshold of the speed findings: repeats, window, starved, slow, drift, loss,
    /// least-loss, least-waste, live-graphs or startup. Adds to $GRAPHWARDEN_THRESHOLDS
    #[arg(long, value_name = "NAME=VALUE")]
    threshold: Vec<String>,
}

impl ThresholdArg {
    /// The variable comes first, then a settings file's list, then the flags.
    fn get(&self, from_file: &str) -> Result<Thresholds> {
        let variable = std::env::var_os(thresholds::VARIABLE).unwrap_or_default();
        let variable = variable.to_string_lossy();
        let all = format!("{variable},{from_file},{}", self.threshold.join(","));
        all.parse().with_context(|| match variable.parse::<Thresholds>() {
            Ok(_) if self.threshold.is_empty() => "bad thresholds in the settings file".into(),
            Ok(_) => "bad --threshold".into(),
            Err(_) => format!("bad {}", thresholds::VARIABLE),
        })
    }
}

#[derive(clap::Args)]
pub struct AllocatorsArg {
    /// Whether to follow PyTorch's and CuPy's own allocators: on or off [default: on]
    #[arg(long, value_name = "WHEN", num_args = 0..=1, require_equals = true, default_missing_value = "on", value_parser = on_or_off)]
    allocators: Option<bool>,
}

impl AllocatorsArg {
    /// The flag, or else the settings file, or else the variable.
    pub fn get(&self, from_file: Option<bool>) -> Result<bool, BadSetting> {
        self.allocators.or(from_file).map_or_else(|| follows_allocators(std::env::var_os), Ok)
    }
}

fn on_or_off(word: &str) -> Result<bool, &'static str> {
    switch(&word.trim().to_lowercase()).ok_or("use on or off")
}
