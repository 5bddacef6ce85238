//! The variables that set the shim up. They are read once, when the library is loaded.

use std::path::PathBuf;
use std::sync::LazyLock;

use graphwarden_core::delays::Delays;
use graphwarden_core::settings::{self, AutoGraph, BadSetting, Repairs, SOCKET};

use super::os;

struct Settings {
    socket: Option<PathBuf>,
    repairs: Result<Repairs, BadSetting>,
    auto_graph: Result<AutoGraph, BadSetting>,
    allocators: Result<bool, BadSetting>,
    verify: Result<bool, BadSetting>,
    profile: Result<bool, BadSetting>,
    delays: Result<Option<Delays>, BadSetting>,
}

static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings {
    socket: std::env::var_os(SOCKET).filter(|path| !path.is_empty()).map(PathBuf::from),
    repairs: Repairs::from_environment(std::env::var_os),
    auto_graph: AutoGraph::from_environment(std::env::var_os),
    allocators: settings::follows_allocators(std::env::var_os),
    verify: settings::is_on(settings::VERIFY, std::env::var_os),
    profile: settings::is_on(settings::PROFILE, std::env::var_os),
    delays: settings::delays(std::env::var_os),
});

pub fn load() {
    LazyLock::force(&SETTINGS);
}

pub fn report_errors() {
    if let Err(cause) = &SETTINGS.repairs {
        os::say(&format!("{cause}. Going on with the default repair."));
    }
    let Settings { auto_graph, verify, profile, delays, .. } = &*SETTINGS;
    let switches = [verify, profile].map(|it| it.as_ref().err());
    for cause in
        [auto_graph.as_ref().err(), delays.as_ref().err()].iter().chain(&switches).flatten()
    {
        os::say(&format!("{cause}. Going on without it."));
    }
    if let Err(cause) = &SETTINGS.allocators {
        os::say(&format!("{cause}. Going on with it on."));
    }
}

pub fn socket() -> Option<&'static PathBuf> {
    SETTINGS.socket.as_ref()
}

pub fn repairs() -> Repairs {
    *SETTINGS.repairs.as_ref().unwrap_or(&Repairs::EDGES)
}

/// Markers, delays and timing events belong between the launches that it would join.
pub fn auto_graph() -> AutoGraph {
    let is_instrumented = verifies() || profiles() || delays().is_some();
    let wanted = SETTINGS.auto_graph.as_ref().ok().filter(|_| !is_instrumented);
    *wanted.unwrap_or(&AutoGraph::Off)
}

pub fn verifies() -> bool {
    SETTINGS.verify == Ok(true)
}

/// Markers and delays would be timed with the program's own work.
pub fn profiles() -> bool {
    SETTINGS.profile == Ok(true) && !verifies() && delays().is_none()
}

pub fn delays() -> Option<&'static Delays> {
    SETTINGS.delays.as_ref().ok()?.as_ref()
}

pub fn follows_allocators() -> bool {
    *SETTINGS.allocators.as_ref().unwrap_or(&true)
}
