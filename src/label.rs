//! What a process is called. Its arguments and variables may hold secrets, so only these get out.

use std::ffi::OsString;

/// The variables in which launchers give a worker its rank, and its rank on the machine.
pub const RANK: [&str; 4] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"];
pub const LOCAL_RANK: [&str; 3] = ["LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"];

/// The first of `variables` that holds a number.
pub fn rank(variables: &[&str], read: impl Fn(&str) -> Option<OsString>) -> Option<u32> {
    variables.iter().find_map(|name| read(name)?.to_str()?.trim().parse().ok())
}

/// The program's name, and for Python that of its script or module. `arguments` are the rest of the
/// command line.
pub fn command<'a>(program: &[u8], mut arguments: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut words = vec![program];
    while let Some(argument) = arguments.next().filter(|_| program.starts_with(b"python")) {
        let Some(letters) = argument.strip_prefix(b"-") else {
            words.extend(argument.rsplit(|&byte| byte == b'/').next());
            break;
        };
        // Options can be run together, up to the first that takes a value.
        let takes_value = letters.iter().position(|letter| b"cmWX".contains(letter));
        match takes_value.filter(|_| !letters.starts_with(b"-")).map(|at| &letters[at..]) {
            Some([option, joined @ ..]) => {
                let value = if joined.is_empty() { arguments.next() } else { Some(joined) };
                match option {
                    b'm' => words.extend([b"-m", value.unwrap_or_default()]),
                    b'c' => words.push(b"-c"),
                    _ => continue,
                }
                break;
            }
            // The script comes from stdin, and what follows is its arguments.
            _ if letters.is_empty() => break,
            _ => {}
        }
    }
    words.join(&b' ')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_script_or_module_is_named() {
        for (line, label) in [
            ("server --key secret", "server"),
            ("python3 /srv/app/train.py --key secret", "python3 train.py"),
            ("python3.12 -u -W ignore -Xdev run.py secret", "python3.12 run.py"),
            ("python -um vllm.serve secret", "python -m vllm.serve"),
            ("python -mpytest secret", "python -m pytest"),
            ("python -Bc secret() secret", "python -c"),
            ("python - secret", "python"),
            ("python", "python"),
        ] {
            let mut words = line.split(' ').map(str::as_bytes);
            assert_eq!(command(words.next().unwrap(), words), label.as_bytes(), "{line}");
        }
    }

    #[test]
    fn a_rank_is_a_number_or_nothing() {
        let read = |name: &str| Some(if name == "PMI_RANK" { " 3" } else { "secret" }.into());
        assert_eq!((rank(&RANK, read), rank(&LOCAL_RANK, read)), (Some(3), None));
    }
}
