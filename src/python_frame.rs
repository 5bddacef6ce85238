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

/// Whether a frame as it is shown is the program's own. Its path then begins at the root or with dots, or is
/// a name such as `<stdin>`.
pub fn is_own(shown: &str) -> bool {
    [" (/", " (./", " (../", " (<"].iter().any(|it| shown.contains(it))
        && !shown.contains(" (<frozen ")
}

/// `step (/srv/train.py:38)`, on one line.
impl fmt::Display for Frame {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { function, file, line } = self;
        let start = self.in_library();
        let mut shown = format!("{function} ({}:{line})", &file[start.unwrap_or(0)..]);
        // A relative path, as `runpy` and `cProfile` keep it, would read as a library's short form.
        if start.is_none() && !is_own(&shown) {
            shown = format!("{function} (./{file}:{line})");
        }
        formatter.write_str(&shown.replace('\n', " "))
    }
}
