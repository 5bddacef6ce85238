//! The two libraries that the binary carries, and how a command is made to load them.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use graphwarden_daemon::service::socket::{default_path, private_folder};
use nix::sys::statvfs::{FsFlags, statvfs};

const SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libgraphwarden_shim.so"));
const SIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libgraphwarden_sim.so"));

pub const PRELOAD: &str = "LD_PRELOAD";
pub const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

pub fn shim() -> Result<PathBuf> {
    const NAME: &str = "libgraphwarden_shim.so";
    Ok(unpack(SHIM, &[NAME])?.join(NAME))
}

/// A folder in which the simulated driver has both of the names that programs look for.
pub fn sim_folder() -> Result<PathBuf> {
    unpack(SIM, &["libcuda.so.1", "libcuda.so"])
}

/// The variable's present list with `entry` at its front, once.
pub fn prepended(variable: &str, entry: &Path) -> OsString {
    let present = env::var_os(variable).unwrap_or_default();
    let others =
        env::split_paths(&present).filter(|other| other != entry && !other.as_os_str().is_empty());
    let entries: Vec<_> =
        std::iter::once(entry.into()).chain(others.map(PathBuf::into_os_string)).collect();
    entries.join(OsStr::new(":"))
}

pub fn use_sim(command: &mut Command) -> Result<&mut Command> {
    Ok(command.env(LIBRARY_PATH, prepended(LIBRARY_PATH, &sim_folder()?)))
}

/// Tries the user's cache folder, then a private one beside the default socket.
fn unpack(contents: &[u8], names: &[&str]) -> Result<PathBuf> {
    let absolute =
        |variable| env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    if let Some(folder) =
        cache.and_then(|cache| unpack_in(&cache.join("graphwarden"), contents, names).ok())
    {
        return Ok(folder);
    }
    let fallback = default_path().with_file_name("");
    let fallback = fallback.components().as_path();
    unpack_in(fallback, contents, names).with_context(|| {
        format!(
            "cannot unpack {} into {}; set XDG_CACHE_HOME to a writable folder",
            names[0],
            fallback.display()
        )
    })
}

fn unpack_in(root: &Path, contents: &[u8], names: &[&str]) -> Result<PathBuf> {
    if root.as_os_str().as_bytes().iter().any(|byte| b" :;$".contains(byte)) {
        bail!("the loader cannot take a path with a space, colon, semicolon or dollar sign");
    }
    private_folder(root)?;
    if statvfs(root)?.flags().contains(FsFlags::ST_NOEXEC) {
        bail!("its file system is mounted noexec");
    }
    let mut hasher = DefaultHasher::new();
    contents.hash(&mut hasher);
    let folder = root.join(format!("{:016x}", hasher.finish()));
    private_folder(&folder)?;
    let library = folder.join(names[0]);
    // A rename, so that no process ever loads half a file.
    if !fs::read(&library).is_ok_and(|found| found == contents) {
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(contents)?;
        file.persist(&library)?;
    }
    // Links, so that the loader sees one library however it is named.
    for alias in names[1..].iter().map(|name| folder.join(name)) {
        std::os::unix::fs::symlink(names[0], &alias)
            .or_else(|error| if alias.exists() { Ok(()) } else { Err(error) })?;
    }
    Ok(folder)
}
