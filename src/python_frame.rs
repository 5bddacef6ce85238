//! How a frame of Python is shown, whether the shim has read it or the Python package has sent it.

use std::fmt;

/// What a file's path has in it if the file was installed, and from where on the path is shown.
const LIBRARIES: [&str; 3] = ["/site-packages/", "/dist-packages/", "/lib/python3"];
/// How many of the program's own frames a reader is shown for one line.
pub const OWN_FOR_LINE: usize = 3;

pub struct Frame {
    pub function: String,
    pub file: String,
    pub line: i32,
}

impl Frame {
    /// Where the short form of its path begins, unless the file is the program's own.
    pub fn in_library(&self) -> Option<usize> {
        let start = |folder: &&str| {
            let within = self.file.rfind(folder)? + folder.len() - 1;
            Some(within + self.file[within..].find('/')? + 1)
        };
        LIBRARIES.iter().find_map(start).or(self.file.starts_with("<frozen ").then_some(0))
    }
}

/// Whether a frame as it is shown, native or not, is a line of the program's own Python.
pub fn is_own_python(shown: &str) -> bool {
    shown.split(" (").skip(1).any(is_own_path)
}

/// A library's path is shown from its package on, so it begins with none of these.
fn is_own_path(path: &str) -> bool {
    ["/", "./", "../", "<"].iter().any(|it| path.starts_with(it)) && !path.starts_with("<frozen ")
}

/// `step (/srv/train.py:38)`, on one line.
impl fmt::Display for Frame {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { function, file, line } = self;
        let start = self.in_library();
        // A relative path, as `runpy` and `cProfile` keep it, would read as a library's short form.
        let prefix = if start.is_none() && !is_own_path(file) { "./" } else { "" };
        let shown = format!("{function} ({prefix}{}:{line})", &file[start.unwrap_or(0)..]);
        formatter.write_str(&shown.replace('\n', " "))
    }
}
