//! Receives and maps a shim's rings. All of the daemon's `unsafe` is here.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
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

pub struct Mapping(MmapRaw);

impl Mapping {
    /// Only a file that cannot shrink is mapped: reading past a new end would raise SIGBUS.
    pub fn new(file: &File) -> io::Result<Self> {
        let seals = SealFlag::from_bits_truncate(fcntl(file, FcntlArg::F_GET_SEALS)?);
        if !seals.contains(SealFlag::F_SEAL_SHRINK) || file.metadata()?.len() > LARGEST_MAPPING {
            return Err(io::Error::other(
                "the rings must be a memory file of at most 1 GiB, sealed against shrinking",
            ));
        }
        MmapRaw::map_raw(file).map(Self)
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, writable, cannot shrink and lives as long as
        // `self`. Atomics allow the other process to write at any time.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 8) }
    }
}
