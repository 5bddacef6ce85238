//! The two libraries and the Python package that the binary carries, and how a command is made to load them.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use graphwarden_core::settings;
use graphwarden_daemon::service::socket::{default_path, private_folder};
use nix::sys::statvfs::{FsFlags, statvfs};
use tempfile::TempDir;

const SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libgraphwarden_shim.so"));
const SIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libgraphwarden_sim.so"));
const SIM_FILES: &[File] = &[(DRIVER_NAME, SIM)];

const PYTHON: &[File] = include!(concat!(env!("OUT_DIR"), "/python.rs"));

pub const DRIVER_NAME: &str = "libcuda.so.1";
pub const SHIM_NAME: &str = "libgraphwarden_shim.so";
/// Where [`install`] puts the Python package, inside its folder.
pub const PYTHON_FOLDER: &str = "python";
pub const PRELOAD: &str = "LD_PRELOAD";
pub const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
pub const PYTHON_PATH: &str = "PYTHONPATH";
/// A list like those, with colons between its entries.
pub const ASAN_OPTIONS: &str = "ASAN_OPTIONS";

/// A relative path, and the contents.
type File = (&'static str, &'static [u8]);

pub fn shim() -> Result<PathBuf> {
    Ok(unpack(&[(SHIM_NAME, SHIM)])?.join(SHIM_NAME))
}

/// The shim's `__asan_default_options` sets it too, but a program's own definition overrides that.
pub fn asan_option() -> &'static Path {
    OsStr::from_bytes(settings::ASAN_LINK_ORDER.to_bytes()).as_ref()
}

pub fn is_own_shim(path: &Path) -> bool {
    fs::read(path).is_ok_and(|found| found == SHIM)
}

/// A folder in which the simulated driver has both of the names that programs look for.
pub fn sim_folder() -> Result<PathBuf> {
    let folder = unpack(SIM_FILES)?;
    add_alias(&folder)?;
    Ok(folder)
}

/// A link, so that the loader sees one library however it is named.
fn add_alias(folder: &Path) -> std::io::Result<()> {
    let alias = folder.join("libcuda.so");
    std::os::unix::fs::symlink(DRIVER_NAME, &alias)
        .or_else(|error| if alias.exists() { Ok(()) } else { Err(error) })
}

/// A folder that, on Python's path, makes every interpreter report CuPy's blocks to the shim.
/// Most commands do not need it, so a failure is only told.
pub fn python_folder() -> Option<PathBuf> {
    let tell = |error: &anyhow::Error| crate::say(&format!("CuPy will not be followed: {error:#}"));
    unpack(PYTHON).inspect_err(tell).ok()
}

/// Puts the shim and the Python package where any user can load them, under names that stay.
pub fn install(folder: &Path) -> Result<()> {
    let written = write(folder, &[(SHIM_NAME, SHIM)])
        .and_then(|()| write(&folder.join(PYTHON_FOLDER), PYTHON));
    written.with_context(|| format!("cannot install into {}", folder.display()))
}

pub fn check_loadable(path: &Path) -> Result<()> {
    if path.as_os_str().as_bytes().iter().any(|byte| b" :;$".contains(byte)) {
        bail!("the loader cannot take a path with a space, colon, semicolon or dollar sign");
    }
    Ok(())
}

/// The variable's present list with `entry` at its front, once. Empty entries stay, since they stand
/// for the working directory.
pub fn prepended(variable: &str, entry: &Path) -> OsString {
    let present = env::var_os(variable).filter(|present| !present.is_empty());
    let others = present.iter().flat_map(env::split_paths).filter(|other| other != entry);
    let entries: Vec<_> =
        std::iter::once(entry.into()).chain(others.map(PathBuf::into_os_string)).collect();
    entries.join(OsStr::new(":"))
}

pub fn use_sim(command: &mut Command) -> Result<&mut Command> {
    Ok(command.env(LIBRARY_PATH, prepended(LIBRARY_PATH, &sim_folder()?)))
}

/// Gives the command a copy of the simulated driver that no other command opens, where one can be
/// made: `run` counts the opens. The usual one stays on the path, for processes that outlive the copy.
pub fn use_own_sim(command: &mut Command) -> Result<Option<TempDir>> {
    let mut folders = prepended(LIBRARY_PATH, &sim_folder()?);
    let copy = tempfile::Builder::new().prefix("graphwarden-").tempdir().ok().and_then(|root| {
        let folder = unpack_in(&std::path::absolute(root.path()).ok()?, SIM_FILES).ok()?;
        add_alias(&folder).ok().map(|()| (root, folder))
    });
    if let Some((_, folder)) = &copy {
        folders = [folder.as_os_str(), &folders].join(OsStr::new(":"));
    }
    command.env(LIBRARY_PATH, folders);
    Ok(copy.map(|(root, _)| root))
}

/// Tries the user's cache folder, then a private one beside the default socket.
fn unpack(files: &[File]) -> Result<PathBuf> {
    let absolute =
        |variable| env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    if let Some(folder) = cache.and_then(|cache| unpack_in(&cache.join("graphwarden"), files).ok())
    {
        return Ok(folder);
    }
    let fallback = default_path().with_file_name("");
    let fallback = fallback.components().as_path();
    unpack_in(fallback, files).with_context(|| {
        format!(
            "cannot unpack {} into {}; set XDG_CACHE_HOME to a writable folder",
            files[0].0,
            fallback.display()
        )
    })
}

fn unpack_in(root: &Path, files: &[File]) -> Result<PathBuf> {
    check_loadable(root)?;
    private_folder(root)?;
    if statvfs(root)?.flags().contains(FsFlags::ST_NOEXEC) {
        bail!("its file system is mounted noexec");
    }
    let mut hasher = DefaultHasher::new();
    files.hash(&mut hasher);
    let folder = root.join(format!("{:016x}", hasher.finish()));
    private_folder(&folder)?;
    write(&folder, files)?;
    Ok(folder)
}

fn write(folder: &Path, files: &[File]) -> Result<()> {
    for (path, contents) in files.iter().map(|(name, contents)| (folder.join(name), contents)) {
        // Another `run` would take a read of the driver for a process that loads it.
        let is_there = match path.ends_with(DRIVER_NAME) {
            true => fs::metadata(&path).is_ok_and(|found| found.len() == contents.len() as u64),
            false => fs::read(&path).is_ok_and(|found| found == *contents),
        };
        // A rename, so that no process ever loads half a file.
        if !is_there {
            let parent = path.parent().unwrap_or(folder);
            fs::create_dir_all(parent)?;
            let mut file = tempfile::NamedTempFile::new_in(parent)?;
            file.write_all(contents)?;
            file.as_file().set_permissions(PermissionsExt::from_mode(0o644))?;
            file.persist(&path)?;
        }
    }
    Ok(())
}
