//! The notices that the shim sends each `graphwarden run` among its process's ancestors, so that a process which
//! uses CUDA without being followed is never overlooked.
//!
//! It needs no variable and no permission: `run` listens on an abstract socket that is named after
//! its own process. Each connection carries one [`Notice`]. The shim also calls this module after
//! `vfork`, so it allocates nothing, except as `std` does to open a path of several hundred bytes.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use zerocopy::TryFromBytes;

use crate::settings;

pub const LONGEST_NOTICE: usize = 1024;
/// How much of a program's file [`loader_of`] needs.
const PROGRAM_START_BYTES: usize = 1024;

/// The first byte of a message. Text follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum Notice {
    /// The process has the shim, and has loaded the driver. The text is its `LD_LIBRARY_PATH`.
    DriverLoaded = 1,
    /// It is starting a program that will not load the shim, and hangs up once that has begun. The
    /// text is that program's `LD_LIBRARY_PATH`.
    ExecWithoutShim,
    /// `cuInit` has succeeded, and the process has sent this `run` its memory file. The text of this
    /// and the rest is the program's name.
    Attached,
    /// It has sent it to a nested `run` or to a daemon.
    AttachedElsewhere,
    /// It could not connect to anybody.
    NotConnected,
    NoSharedMemory,
    /// It has reached a driver past the shim.
    Bypassed,
}

impl Notice {
    pub fn from_byte(byte: u8) -> Option<Self> {
        Self::try_read_from_bytes(&[byte]).ok()
    }
}

/// Fields of `/proc/PID/stat`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub pid: u32,
    pub parent: u32,
    /// It has ended, with all of its threads.
    pub is_zombie: bool,
    /// Its main thread is running, ready to, or waiting for a disk.
    pub is_busy: bool,
    /// Its page faults and clock ticks, which grow only while it runs.
    pub progress: u64,
    /// It was forked, and has not called `exec` since.
    pub is_fork: bool,
    /// The page faults of the children that it has reaped, which grow with each.
    pub child_faults: u64,
    /// Tells it from a later process with its pid.
    pub started: u64,
}

impl Stat {
    pub fn parse(line: &[u8]) -> Option<Self> {
        const PF_FORKNOEXEC: u64 = 0x40;
        // The second field is the name, which may hold anything.
        let after_name = &line[line.iter().rposition(|&byte| byte == b')')? + 1..];
        let field = |number: usize| after_name.split(|&byte| byte == b' ').nth(number - 2);
        let number = |text: Option<&[u8]>| str::from_utf8(text?).ok()?.parse::<u64>().ok();
        Some(Self {
            pid: number(line.split(|&byte| byte == b' ').next())? as u32,
            parent: number(field(4))? as u32,
            is_zombie: field(3)? == b"Z" && number(field(20))? <= 1,
            is_busy: matches!(field(3)?, b"R" | b"D"),
            progress: number(field(10))? + number(field(14))? + number(field(15))?,
            is_fork: number(field(9))? & PF_FORKNOEXEC != 0,
            child_faults: number(field(11))?,
            started: number(field(22))?,
        })
    }

    /// The abstract name at which this process takes notices if it is a `run`, from its leading zero.
    pub fn notice_socket<'a>(&self, buffer: &'a mut [u8; 64]) -> &'a [u8] {
        let mut rest = &mut buffer[..];
        // The longest numbers fit.
        let _ = write!(rest, "\0graphwarden-run-{}-{}", self.pid, self.started);
        let unused = rest.len();
        &buffer[..buffer.len() - unused]
    }
}

/// Where a `run` takes processes and questions, beside the daemon's default socket.
pub fn run_socket(uid: u32, pid: u32) -> PathBuf {
    settings::default_socket(uid).with_file_name(format!("run-{pid}.sock"))
}

/// As much of a file as fits in `buffer`.
pub fn read_start<'a>(path: &Path, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let read = File::open(path).ok()?.read(buffer).ok()?;
    Some(&buffer[..read])
}

/// Whether the program, or a script's interpreter, will load what `LD_PRELOAD` names.
pub fn takes_preload(program: &Path) -> bool {
    fn loader<'a>(path: &Path, buffer: &'a mut [u8]) -> Option<Loader<'a>> {
        const SETS_ID: u32 = 0o6000;
        path.metadata().ok().filter(|file| file.is_file() && file.mode() & SETS_ID == 0)?;
        read_start(path, buffer).map(loader_of)
    }
    let [own, interpreters] = &mut [[0; PROGRAM_START_BYTES]; 2];
    let loader = match loader(program, own) {
        Some(Loader::Interpreter(path)) => loader(OsStr::from_bytes(path).as_ref(), interpreters),
        loader => loader,
    };
    loader == Some(Loader::Glibc)
}

/// By its file's name, whether a program cannot be a gap. Python's `ctypes` runs `ldconfig` with an empty
/// environment to find a library, and so does every import of CuPy.
pub fn never_uses_cuda(name: &OsStr) -> bool {
    name == "ldconfig" || name == "ldconfig.real"
}

/// What starts a program, and so decides whether `LD_PRELOAD` counts.
#[derive(Debug, PartialEq, Eq)]
enum Loader<'a> {
    Glibc,
    /// The path on a script's first line.
    Interpreter(&'a [u8]),
    /// It is static, or built for another C library or word size.
    Other,
}

fn loader_of(file_start: &[u8]) -> Loader<'_> {
    if let Some(line) = file_start.strip_prefix(b"#!") {
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        return words.next().map_or(Loader::Other, Loader::Interpreter);
    }
    // Linkers put the loader's path straight after the program headers. The 32-bit one has no dash.
    const GLIBC: &[u8] = b"/ld-linux-";
    if file_start.windows(GLIBC.len()).any(|part| part == GLIBC) {
        Loader::Glibc
    } else {
        Loader::Other
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_brackets_and_spaces_shifts_no_field() {
        let line = b"41 (a) Z 9 (b) S 7 41 41 0 -1 4194368 90 13 0 0 1 2 0 0 20 0 3 0 555 8 9\n";
        let stat = Stat::parse(line).unwrap();
        let expected = Stat {
            pid: 41,
            parent: 7,
            is_zombie: false,
            is_busy: false,
            progress: 93,
            is_fork: true,
            child_faults: 13,
            started: 555,
        };
        assert_eq!(stat, expected);
        assert_eq!(stat.notice_socket(&mut [0; 64]), b"\0graphwarden-run-41-555");
        assert_eq!(Stat::parse(b"41 (cut"), None);
    }

    #[test]
    fn only_a_program_of_glibcs_loader_takes_a_preload() {
        assert_eq!(loader_of(b"\x7fELF\0/lib64/ld-linux-x86-64.so.2\0"), Loader::Glibc);
        assert_eq!(loader_of(b"#! /bin/sh -e\n"), Loader::Interpreter(b"/bin/sh"));
        for other in
            [&b"\x7fELF\0/lib/ld-musl-x86_64.so.1"[..], b"\x7fELF\0/lib/ld-linux.so.2", b""]
        {
            assert_eq!(loader_of(other), Loader::Other);
        }
    }
}
