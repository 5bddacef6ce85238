//! Picks the Python frames that a reader wants, and writes them as lines of a `StackSeen` event.

use std::io::Write;

pub use graphwarden_core::python_frame::{Frame, OWN_FOR_LINE};

use crate::sys::settings;

pub const MOST_READ: usize = 96;
/// Enough of the program's own frames to reach from a model's layer to its loop.
pub const OWN_FOR_LOOP: usize = 24;
const MOST_SHOWN: usize = OWN_FOR_LINE + 1;
/// The Python package's modules stand between a program and its framework under `--verify`.
const OWN_MODULES: &str = "/graphwarden/_";

/// The program's own innermost frames, and as many of the libraries' innermost as there is room for.
pub fn text(frames: impl Iterator<Item = Frame>, most_own: usize) -> Vec<u8> {
    pick(frames, most_own, settings::verifies())
}

/// `shows_packages` adds the innermost frame of each other package: a faulting operation's line is
/// mostly in a model that was installed, behind several frames of the framework's.
fn pick(frames: impl Iterator<Item = Frame>, most_own: usize, shows_packages: bool) -> Vec<u8> {
    let (mut kept, mut own, mut packages) = (Vec::new(), 0, Vec::<String>::new());
    for frame in frames.take(MOST_READ).filter(|frame| !frame.file.contains(OWN_MODULES)) {
        let start = frame.in_library();
        own += usize::from(start.is_none());
        let package =
            start.filter(|_| shows_packages).and_then(|it| frame.file[it..].split_once('/'));
        let package = package.map(|it| it.0.to_owned()).filter(|it| !packages.contains(it));
        let is_extra = package.is_some() && !packages.is_empty();
        packages.extend(package);
        if start.is_none() || is_extra || kept.len() < MOST_SHOWN {
            kept.push((start, is_extra, frame));
        }
        if own == most_own {
            break;
        }
    }
    let (mut text, mut room) = (Vec::new(), MOST_SHOWN - own.min(OWN_FOR_LINE));
    for (start, is_extra, frame) in kept {
        if start.is_none() || is_extra || room.checked_sub(1).inspect(|&left| room = left).is_some()
        {
            // Writing to memory cannot fail.
            let _ = writeln!(text, "py {frame}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_programs_own_lines_are_kept_however_deep_the_library_is() {
        let library = std::iter::repeat_n("/v/lib/python3.12/site-packages/torch/a.py", 20);
        let files = ["/usr/lib/python3.12/runpy.py"].into_iter();
        let files = files.chain(library).chain(["own\n.py", "<frozen runpy>", "/srv/main.py"]);
        let frames = files.zip(0..).map(|(file, line)| Frame {
            function: "f".into(),
            file: file.into(),
            line,
        });
        assert_eq!(
            String::from_utf8(pick(frames, OWN_FOR_LINE, false)).unwrap(),
            "py f (runpy.py:0)\npy f (torch/a.py:1)\npy f (./own .py:21)\npy f (/srv/main.py:23)\n"
        );
    }

    #[test]
    fn graphwardens_own_frames_are_left_out() {
        let files = ["/c/graphwarden/1f/graphwarden/_torch/recorder.py", "/graphwarden/a.py"];
        let frames = files.map(|it| Frame { function: "f".into(), file: it.into(), line: 1 });
        assert_eq!(pick(frames.into_iter(), OWN_FOR_LINE, true), b"py f (/graphwarden/a.py:1)\n");
    }

    #[test]
    fn a_models_line_can_be_shown_behind_its_frameworks() {
        let installed =
            ["torch/f.py"; 5].into_iter().chain(["models/qwen.py", "torch/m.py", "models/b.py"]);
        let files = installed
            .map(|it| format!("/v/site-packages/{it}"))
            .chain(["/a.py"; 3].map(String::from));
        let frames = files.zip(0..).map(|(file, line)| Frame { function: "f".into(), file, line });
        assert_eq!(
            String::from_utf8(pick(frames, OWN_FOR_LINE, true)).unwrap(),
            "py f (torch/f.py:0)\npy f (models/qwen.py:5)\npy f (/a.py:8)\npy f (/a.py:9)\npy f (/a.py:10)\n"
        );
    }
}
