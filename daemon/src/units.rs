//! Numbers as a reader wants them.

/// A duration given in nanoseconds, to three figures.
pub fn duration(nanoseconds: f64) -> String {
    let (value, unit) = match nanoseconds {
        ..999_500.0 => (nanoseconds / 1e3, "µs"),
        ..999_500_000.0 => (nanoseconds / 1e6, "ms"),
        _ => (nanoseconds / 1e9, "s"),
    };
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {unit}")
}

/// `512 bytes`, `48 KiB`, `4752 MiB`. Large sizes stay in MiB, as `nvidia-smi` shows them.
pub fn size(bytes: u64) -> String {
    match bytes {
        ..1024 => count(bytes, "byte"),
        1024..0x10_0000 => format!("{:.0} KiB", bytes as f64 / 1024.0),
        _ => format!("{:.0} MiB", bytes as f64 / f64::from(1 << 20)),
    }
}

/// `1 launch`, `2 launches`.
pub fn count(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with("ch") || noun.ends_with("ss") => "es",
        _ => "s",
    };
    format!("{number} {noun}{ending}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_keep_three_figures_across_units() {
        let shown = [970.0, 12_340.0, 999_700.0, 2_600_000.0, 61e9].map(duration);
        assert_eq!(shown, ["0.97 µs", "12.3 µs", "1.00 ms", "2.60 ms", "61.0 s"]);
    }

    #[test]
    fn sizes_end_at_mebibytes() {
        assert_eq!([512, 48 << 10, 4752 << 20].map(size), ["512 bytes", "48 KiB", "4752 MiB"]);
    }

    #[test]
    fn nouns_agree_with_their_number() {
        let shown = [count(1, "launch"), count(2, "launch"), count(0, "edge"), count(3, "process")];
        assert_eq!(shown, ["1 launch", "2 launches", "0 edges", "3 processes"]);
    }
}
