//! The `GRAPHWARDEN_SIM_*` variables, read once.

use std::io::Write;
use std::sync::LazyLock;

pub struct Settings {
    pub driver_version: i32,
    pub devices: i32,
    pub seed: u64,
    /// How many batches of work in a hundred run in a random order.
    pub shuffle_percent: u64,
    pub costs: bool,
}

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings {
    driver_version: read("DRIVER_VERSION", 13000, |text| {
        text.parse().ok().filter(|version| *version >= 1000)
    }),
    devices: read("DEVICES", 1, |text| text.parse().ok().filter(|count| (0..=64).contains(count))),
    seed: read("SEED", 0, |text| text.parse().ok()),
    shuffle_percent: read("SHUFFLE", 2, |text| text.parse().ok().filter(|percent| *percent <= 100)),
    costs: read("COSTS", true, |text| match text {
        "on" => Some(true),
        "off" => Some(false),
        _ => None,
    }),
});

fn read<T>(suffix: &str, default: T, parse: impl Fn(&str) -> Option<T>) -> T {
    let name = format!("GRAPHWARDEN_SIM_{suffix}");
    let Some(value) = std::env::var_os(&name) else {
        return default;
    };
    value.to_str().and_then(parse).unwrap_or_else(|| {
        // A closed stderr is no reason to fail the program's call.
        let _ = writeln!(
            std::io::stderr(),
            "graphwarden simulator: ignoring the invalid {name}={value:?}"
        );
        default
    })
}
