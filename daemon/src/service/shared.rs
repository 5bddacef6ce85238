//! Receives and maps a shim's rings. All of the daemon's `unsafe` is here.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicU64;

use memmap2::MmapRaw;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};

const LARGEST_MAPPING: u64 = 1 << 30;

/// Reads some bytes, and keeps the first descriptor that comes with them.
pub fn receive(
    socket: &UnixStream,
    buffer: &mut [u8],
    file: &mut Option<File>,
) -> io::Result<usize> {
    // Room for the most that one message can carry, so that none is left open unseen.
    let mut control = nix::cmsg_space!([RawFd; 253]);
    let buffers = &mut [IoSliceMut::new(buffer)];
    let message =
        recvmsg::<()>(socket.as_raw_fd(), buffers, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC)?;
    for part in message.cmsgs()? {
        if let ControlMessageOwned::ScmRights(descriptors) = part {
            for descriptor in descriptors {
                // SAFETY: the kernel has just opened it for this process.
                file.get_or_insert(unsafe { File::from_raw_fd(descriptor) });
            }
        }
    }
    Ok(message.bytes)
}

pub struct Mapping {
    memory: MmapRaw,
    inode: u64,
}

impl Mapping {
    /// Only a file that cannot shrink is mapped: reading past a new end would raise SIGBUS.
    pub fn new(file: &File) -> io::Result<Self> {
        let seals = SealFlag::from_bits_truncate(fcntl(file, FcntlArg::F_GET_SEALS)?);
        if !seals.contains(SealFlag::F_SEAL_SHRINK) || file.metadata()?.len() > LARGEST_MAPPING {
            return Err(io::Error::other(
                "the rings must be a memory file of at most 1 GiB, sealed against shrinking",
            ));
        }
        Ok(Self { memory: MmapRaw::map_raw(file)?, inode: file.metadata()?.ino() })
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
