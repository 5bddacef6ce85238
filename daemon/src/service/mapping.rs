//! Maps a shim's memory file.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicU64;

use memmap2::{MmapOptions, MmapRaw, UncheckedAdvice};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};

const LARGEST_MAPPING: u64 = 1 << 30;

pub struct Mapping {
    memory: MmapRaw,
    device: u64,
    inode: u64,
}

impl Mapping {
    /// Only a file that cannot shrink is mapped: reading past a new end would raise SIGBUS.
    pub fn new(file: &File) -> io::Result<Self> {
        let seals = SealFlag::from_bits_truncate(fcntl(file, FcntlArg::F_GET_SEALS).unwrap_or(0));
        let found = file.metadata()?;
        // Reading a huge page raises SIGBUS too, when the machine has none left.
        let is_plain = fstatfs(file).is_ok_and(|system| system.filesystem_type() == TMPFS_MAGIC);
        if !seals.contains(SealFlag::F_SEAL_SHRINK) || !is_plain || found.len() > LARGEST_MAPPING {
            return Err(io::Error::other(
                "the rings must be a memory file of at most 1 GiB, sealed against shrinking",
            ));
        }
        let memory = MmapOptions::new().len(found.len() as usize).map_raw(file)?;
        Ok(Self { memory, device: found.dev(), inode: found.ino() })
    }

    pub fn is_same_file(&self, other: &Self) -> bool {
        (self.device, self.inode) == (other.device, other.inode)
    }

    /// Takes the pages out of this process. They keep their contents, and come back when read.
    pub fn release(&self) {
        // SAFETY: the mapping is shared, so nothing that it shows changes.
        let _ = unsafe { self.memory.unchecked_advise(UncheckedAdvice::DontNeed) };
    }

    /// Whether another process has the same file mapped.
    pub fn is_shared_with(&self, pid: i32) -> bool {
        let maps = std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
        let is_rings = |line: &str| {
            line.contains("/memfd:")
                && line.split_whitespace().nth(4) == Some(&self.inode.to_string())
        };
        pid as u32 != std::process::id() && String::from_utf8_lossy(&maps).lines().any(is_rings)
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, writable, cannot shrink and lives as long as
        // `self`. Atomics allow the other process to write at any time.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().cast(), self.memory.len() / 8) }
    }
}
