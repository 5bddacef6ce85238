//! Maps a shim's memory file: its flight board, and its rings as far as threads have claimed them.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicU64;

use graphwarden_core::flight::{self, Board};
use graphwarden_core::ring::{Region, SHAPE};
use memmap2::{MmapOptions, MmapRaw, RemapOptions, UncheckedAdvice};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};

pub struct Mapping {
    rings: MmapRaw,
    board: Option<MmapRaw>,
    file_bytes: usize,
    device: u64,
    inode: u64,
}

/// A device and an inode.
pub type FileId = (u64, u64);

impl Mapping {
    /// Only a file that cannot shrink is mapped: reading past a new end would raise SIGBUS.
    pub fn new(file: &File) -> io::Result<Self> {
        let seals = SealFlag::from_bits_truncate(fcntl(file, FcntlArg::F_GET_SEALS).unwrap_or(0));
        let found = file.metadata()?;
        // Reading a huge page raises SIGBUS too, when the machine has none left.
        let is_plain = fstatfs(file).is_ok_and(|system| system.filesystem_type() == TMPFS_MAGIC);
        if !seals.contains(SealFlag::F_SEAL_SHRINK) || !is_plain {
            return Err(io::Error::other(
                "the rings must be a memory file, sealed against shrinking",
            ));
        }
        let file_bytes = found.len() as usize;
        let map =
            |start: usize, bytes| MmapOptions::new().offset(start as u64).len(bytes).map_raw(file);
        let rings = map(0, file_bytes.min(8 * SHAPE.control_words()))?;
        let rings_end = Region::open(words(&rings))
            .and_then(|region| Some(8 * region.shape().words()?))
            .filter(|&end| end <= file_bytes)
            .ok_or_else(|| io::Error::other("these are not rings of this daemon's version"))?;
        let board_bytes = (file_bytes - rings_end).min(8 * (flight::WORDS + flight::STACK_WORDS));
        let has_board = board_bytes >= 8 * flight::WORDS;
        // Under a limit on its address space, the daemon does without the copies of stacks.
        let map_board =
            || map(rings_end, board_bytes).or_else(|_| map(rings_end, 8 * flight::WORDS));
        let board = has_board.then(map_board).transpose()?;
        Ok(Self { rings, board, file_bytes, device: found.dev(), inode: found.ino() })
    }

    /// Extends the mapping over every ring that has been claimed.
    pub fn grow(&mut self) -> io::Result<()> {
        let Some(region) = Region::open(self.words()) else { return Ok(()) };
        let bytes = self.file_bytes.min(8 * region.shape().data(region.rings_used()).start);
        if bytes <= self.rings.len() {
            return Ok(());
        }
        // SAFETY: the file is that long and cannot shrink, and nothing borrows the old mapping.
        unsafe { self.rings.remap(bytes, RemapOptions::new().may_move(true)) }
    }

    pub fn file_id(&self) -> FileId {
        (self.device, self.inode)
    }

    /// Takes the pages out of this process. They keep their contents, and come back when read.
    pub fn release(&self) {
        // SAFETY: the mapping is shared, so nothing that it shows changes.
        let _ = unsafe { self.rings.unchecked_advise(UncheckedAdvice::DontNeed) };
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
        words(&self.rings)
    }

    pub fn board(&self) -> Option<Board<'_>> {
        Board::open(words(self.board.as_ref()?))
    }
}

fn words(memory: &MmapRaw) -> &[AtomicU64] {
    // SAFETY: each mapping begins at a whole word of a file that cannot shrink, and is writable.
    // Atomics allow the other process to write at any time.
    unsafe { std::slice::from_raw_parts(memory.as_ptr().cast(), memory.len() / 8) }
}
