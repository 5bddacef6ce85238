//! Counts how often the driver's library is opened. The kernel does not say by whom.

use std::ffi::OsStr;
use std::fs;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

use super::opens::Opens;
use crate::embedded::DRIVER_NAME;

#[derive(Default)]
pub struct DriverFiles {
    /// Made for the first file that is there.
    inotify: Option<Inotify>,
    /// Opens may go uncounted: the user has no inotify instance or watch left, or its queue overflowed.
    pub is_incomplete: bool,
}

impl DriverFiles {
    /// The drivers that the loader finds with no help from the environment.
    pub fn watch_installed(&mut self) {
        let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
        let paths = cache.split(|&byte| byte == 0).map(|text| Path::new(OsStr::from_bytes(text)));
        paths
            .filter(|path| path.is_absolute() && path.ends_with(DRIVER_NAME))
            .for_each(|path| self.watch(path));
    }

    /// Those in the folders of an `LD_LIBRARY_PATH`, for a process that works in `folder`.
    pub fn watch_in(&mut self, folders: &OsStr, folder: &Path) {
        let driver = |entry: PathBuf| folder.join(entry).join(DRIVER_NAME);
        std::env::split_paths(folders).map(driver).for_each(|path| self.watch(&path));
    }

    fn watch(&mut self, path: &Path) {
        if !path.is_file() {
            return;
        }
        let start = || Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok();
        self.inotify = self.inotify.take().or_else(start);
        // The kernel merges equal events in a row. The read that follows each open mostly keeps two
        // apart, and so does the folder's own event. The C library's folder is too busy to watch.
        let events =
            AddWatchFlags::IN_OPEN | AddWatchFlags::IN_ACCESS | AddWatchFlags::IN_CLOSE_NOWRITE;
        let add = |path: &Path, events| {
            self.inotify.as_ref().is_some_and(|it| it.add_watch(path, events).is_ok())
        };
        let file = path.canonicalize().unwrap_or_default();
        if let Some(folder) = file.parent().filter(|folder| !folder.join("libc.so.6").exists()) {
            add(folder, AddWatchFlags::IN_OPEN);
        }
        self.is_incomplete |= !add(path, events);
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    /// Adds what has happened since the last call.
    pub fn count(&mut self, opens: &mut Opens) {
        while let Some(events) = self.inotify.as_ref().and_then(|it| it.read_events().ok()) {
            for event in events {
                match event.mask {
                    AddWatchFlags::IN_OPEN if event.name.is_none() => opens.opened(),
                    AddWatchFlags::IN_CLOSE_NOWRITE => opens.closed(),
                    mask => self.is_incomplete |= mask == AddWatchFlags::IN_Q_OVERFLOW,
                }
            }
        }
    }
}
