//! Opens the files that a process names, as that process would find them.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use nix::libc::{O_DIRECTORY, O_PATH};
use nix::unistd::geteuid;

#[derive(Clone, Default)]
pub struct Files {
    /// The process's root folder, which in a container is not the daemon's. It is kept open, since a
    /// crash is read after the process has gone.
    root: Option<Arc<File>>,
    user: u32,
}

fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

impl Files {
    /// `pid` is `None` for a process that the daemon cannot see, and whose files it cannot either.
    pub fn of(pid: Option<i32>, user: u32) -> Self {
        let open = |path: &str| {
            File::options().read(true).custom_flags(O_PATH | O_DIRECTORY).open(path).ok()
        };
        // A short-lived process may be gone already.
        let root = pid.and_then(|pid| open(&format!("/proc/{pid}/root")).or_else(|| open("/")));
        Self { root: root.map(Arc::new), user }
    }

    /// A regular file that the process's user could read too.
    pub fn open(&self, path: &str) -> Option<File> {
        let inside =
            path_of(self.root.as_ref()?).join(path.strip_prefix('/')?.trim_start_matches('/'));
        // Without opening it yet: a pipe would block, and a device may act on being opened.
        let handle = File::options().read(true).custom_flags(O_PATH).open(inside).ok()?;
        let found = handle.metadata().ok()?;
        let is_trusted = [0, geteuid().as_raw(), found.uid()].contains(&self.user);
        let may_read = found.is_file() && (is_trusted || found.mode() & 0o004 != 0);
        may_read.then(|| File::open(path_of(&handle)).ok())?
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn another_users_process_gets_no_private_file_read_for_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (pid, path) = (Some(std::process::id() as i32), file.path().to_str().unwrap());
        let opens = |pid, user| Files::of(pid, user).open(path).is_some();
        let (own, other) = (geteuid().as_raw(), geteuid().as_raw() + 1);
        assert_eq!([opens(pid, own), opens(pid, other), opens(None, own)], [true, false, false]);
        file.as_file().set_permissions(PermissionsExt::from_mode(0o644)).unwrap();
        assert!(opens(pid, other));
        assert!(Files::of(pid, own).open("/dev/null").is_none());
    }
}
