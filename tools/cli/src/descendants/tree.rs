//! The command's processes, as `/proc` shows them.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use graphwarden_core::supervision::Stat;

use crate::embedded::SHIM_NAME;

/// What a process has mapped.
#[derive(Clone, Copy, PartialEq)]
pub enum Libraries {
    Read {
        shim: bool,
        driver: bool,
    },
    /// It is another user's, or has made itself undumpable.
    Unreadable,
    /// It is ending, or the loader has yet to get to the preload.
    InTransit,
}

pub fn stat(pid: u32) -> Option<Stat> {
    Stat::parse(&fs::read(format!("/proc/{pid}/stat")).ok()?)
}

/// This process's living descendants, without those in `others` and theirs.
pub fn descendants(others: &[Stat]) -> Vec<Stat> {
    let pids = fs::read_dir("/proc").into_iter().flatten();
    let pids = pids.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let is_other =
        |it: &Stat| others.iter().any(|other| (other.pid, other.started) == (it.pid, it.started));
    let mut children = HashMap::<u32, Vec<Stat>>::new();
    for process in pids.filter_map(stat).filter(|it| !is_other(it)) {
        children.entry(process.parent).or_default().push(process);
    }
    let (mut found, mut parents) = (Vec::new(), vec![std::process::id()]);
    while let Some(parent) = parents.pop() {
        let own = children.remove(&parent).unwrap_or_default();
        parents.extend(own.iter().map(|child| child.pid));
        found.extend(own.into_iter().filter(|child| !child.is_zombie));
    }
    found
}

pub fn name(pid: u32) -> String {
    let name = fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
    String::from_utf8_lossy(name.trim_ascii_end()).into()
}

pub fn libraries(pid: u32) -> Libraries {
    // A process's own map is empty once its main thread has ended.
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let mut maps = threads.map(|thread| fs::read(thread.path().join("maps")));
    let maps = match maps
        .find(|maps| !maps.as_ref().is_ok_and(Vec::is_empty))
        .unwrap_or(Ok(Vec::new()))
    {
        Ok(maps) => maps,
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return Libraries::Unreadable,
        Err(_) => return Libraries::InTransit,
    };
    let maps = String::from_utf8_lossy(&maps);
    let shim = maps.contains(SHIM_NAME);
    let is_loading = !shim && maps.contains("/ld-linux-") && !maps.contains("/libc");
    // The list breaks off if the process ends meanwhile, and the stack comes after the libraries.
    if is_loading || !maps.contains("[stack]") {
        return Libraries::InTransit;
    }
    Libraries::Read { shim, driver: maps.contains("/libcuda.so") }
}

/// As the loader has for a moment before it maps the file, and a linker for longer.
pub fn has_driver_open(pid: u32) -> bool {
    let is_driver = |path: &Path| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libcuda.so"))
    };
    let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors
        .any(|descriptor| fs::read_link(descriptor.path()).is_ok_and(|path| is_driver(&path)))
}
