//! Receives and maps a shim's rings, and asks the kernel about its process.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicU64;

use memmap2::{MmapOptions, MmapRaw, UncheckedAdvice};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::libc;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};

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

/// The other end's further groups.
pub fn peer_groups(socket: &UnixStream) -> Vec<u32> {
    const SO_PEERGROUPS: libc::c_int = 59;
    let mut groups = vec![0u32; 1 << 16];
    let mut len = size_of_val(&groups[..]) as libc::socklen_t;
    // SAFETY: the buffer is passed with its size.
    let result = unsafe {
        let buffer = groups.as_mut_ptr().cast();
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, SO_PEERGROUPS, buffer, &mut len)
    };
    groups.truncate(if result == 0 { len as usize / size_of::<u32>() } else { 0 });
    groups
}

/// A descriptor for the process at the other end. `None` before Linux 6.5.
pub fn peer_process(socket: &UnixStream) -> Option<OwnedFd> {
    const SO_PEERPIDFD: libc::c_int = 77;
    let (mut process, mut len): (RawFd, _) = (-1, size_of::<RawFd>() as libc::socklen_t);
    // SAFETY: the buffer is a local, passed with its size, and the descriptor is a new one.
    unsafe {
        let buffer = (&raw mut process).cast();
        let result =
            libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, SO_PEERPIDFD, buffer, &mut len);
        (result == 0 && process >= 0).then(|| OwnedFd::from_raw_fd(process))
    }
}

/// As `wait` gave it to the process's parent. `None` until then, and before Linux 6.15.
pub fn wait_status(process: &OwnedFd) -> Option<i32> {
    /// The first version of `struct pidfd_info`.
    #[repr(C)]
    struct Info {
        mask: u64,
        identities: [u32; 13],
        exit_code: i32,
    }
    const EXIT: u64 = 1 << 3;
    let request = nix::request_code_readwrite!(0xff, 11, size_of::<Info>());
    let mut info = Info { mask: EXIT, identities: [0; 13], exit_code: 0 };
    // SAFETY: the request holds the size of the local that the kernel fills.
    let result = unsafe { libc::ioctl(process.as_raw_fd(), request, &raw mut info) };
    (result == 0 && info.mask & EXIT != 0).then_some(info.exit_code)
}
