//! The settings file: a line for each option, under the flag's name.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use graphwarden_core::settings::{AutoGraph, Repairs, switch};
use graphwarden_daemon::thresholds::{self, Thresholds};

use super::{FailOn, Limits, share};
use crate::typed::{self, name};

const NAMES: [&str; 13] = [
    "fail-on",
    "max-resets",
    "min-replay-share",
    "max-live-graphs",
    "suppressions",
    "baseline",
    "observe",
    "repair",
    "auto-graph",
    "allocators",
    "argument-values",
    "verify",
    "profile",
];

#[derive(Default)]
pub struct Settings {
    pub limits: Limits,
    pub suppressions: Option<PathBuf>,
    pub baseline: Option<PathBuf>,
    /// As `--threshold` takes them.
    pub thresholds: String,
    // These are for `run` alone.
    pub observe: Option<bool>,
    pub repair: Option<Repairs>,
    pub auto_graph: Option<AutoGraph>,
    pub allocators: Option<bool>,
    pub argument_values: Option<bool>,
    pub verify: Option<bool>,
    pub profile: Option<bool>,
}

impl Settings {
    pub fn read(path: &Path) -> Result<Self> {
        let (mut settings, mut lines) = (Self::default(), HashMap::new());
        typed::each_line(path, |number, line| {
            let (word, value) = line
                .split_once('=')
                .with_context(|| format!("{line:?} is not of the form NAME = VALUE"))?;
            let known = NAMES.iter().chain(thresholds::NAMES).copied();
            let setting = name("setting", word.trim().trim_start_matches("--"), known)?;
            if let Some(earlier) = lines.insert(setting, number) {
                bail!("{setting} is already set on line {earlier}");
            }
            match typed::unquoted(value.trim()) {
                "" => bail!("{setting} has no value"),
                value => settings.set(setting, value, path.parent().unwrap_or(path)),
            }
        })?;
        // A file with no setting was meant to set a gate, so the run must not pass unchecked.
        if lines.is_empty() {
            bail!("{} sets nothing", path.display());
        }
        Ok(settings)
    }

    /// Paths are taken from `folder`.
    fn set(&mut self, setting: &str, value: &str, folder: &Path) -> Result<()> {
        let bad = |wanted: &str| anyhow!("{setting} is {value:?}; {wanted}");
        let number = || value.parse().map(Some).map_err(|_| bad("it has to be a whole number"));
        let on_or_off =
            || switch(&value.to_lowercase()).map(Some).ok_or_else(|| bad("it has to be on or off"));
        match setting {
            "fail-on" => {
                let is_error = name("severity", value, ["error", "warning"])? == "error";
                self.limits.fail_on = Some(if is_error { FailOn::Error } else { FailOn::Warning });
            }
            "max-resets" => self.limits.max_resets = number()?,
            "max-live-graphs" => self.limits.max_live_graphs = number()?,
            "min-replay-share" => self.limits.min_replay_share = Some(share(value).map_err(bad)?),
            "suppressions" => self.suppressions = Some(folder.join(value)),
            "baseline" => self.baseline = Some(folder.join(value)),
            "observe" => self.observe = on_or_off()?,
            "allocators" => self.allocators = on_or_off()?,
            "argument-values" => self.argument_values = on_or_off()?,
            "verify" => self.verify = on_or_off()?,
            "profile" => self.profile = on_or_off()?,
            "auto-graph" => {
                let nearest = || name("mode of auto-graph", value, ["on", "off", "always"]);
                self.auto_graph = Some(value.parse().or_else(|_| anyhow::Ok(nearest()?.parse()?))?);
            }
            "repair" => {
                for word in value.split(',').map(str::trim).filter(|word| !word.is_empty()) {
                    name("repair", word, Repairs::NAMED.map(|(name, _)| name))?;
                }
                self.repair = Some(value.parse()?);
            }
            threshold => {
                Thresholds::default().set(threshold, value)?;
                self.thresholds += &format!("{threshold}={value},");
            }
        }
        Ok(())
    }
}
