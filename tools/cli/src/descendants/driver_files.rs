//! Counts how often the driver's library is opened. The kernel does not say by whom.

use std::ffi::OsStr;
use std::fs;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

use super::opens::Opens;

const NAME: &str = "libcuda.so.1";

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
            .filter(|path| path.is_absolute() && path.ends_with(NAME))
            .for_each(|path| self.watch(path));
    }

    /// Those in the folders of an `LD_LIBRARY_PATH`, for a process that works in `folder`.
    pub fn watch_in(&mut self, folders: &OsStr, folder: &Path) {
        let driver = |entry: PathBuf| folder.join(entry).join(NAME);
        std::env::split_paths(folders).map(driver).for_each(|path| self.watch(&path));
    }

    fn watch(&mut self, path: &Path) {
        if !path.is_file() {
            return;
        }
        let start = || Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok();
        self.inotify = self.inotify.take().or_else(start);
        // The kernel merges equal events in a row, so the read that follows each open keeps two apart.
        let events =
            AddWatchFlags::IN_OPEN | AddWatchFlags::IN_ACCESS | AddWatchFlags::IN_CLOSE_NOWRITE;
        self.is_incomplete |=
            self.inotify.as_ref().is_none_or(|it| it.add_watch(path, events).is_err());
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    /// Adds what has happened since the last call.
    pub fn count(&mut self, opens: &mut Opens) {
        while let Some(events) = self.inotify.as_ref().and_then(|it| it.read_events().ok()) {
            for event in events {
                match event.mask {
                    AddWatchFlags::IN_OPEN => opens.opened(),
                    AddWatchFlags::IN_CLOSE_NOWRITE => opens.closed(),
                    mask => self.is_incomplete |= mask == AddWatchFlags::IN_Q_OVERFLOW,
                }
            }
        }
    }
}
