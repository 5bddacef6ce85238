//! Raw memory. A device address is an address of this process.
//!
//! Mappings made here are never unmapped, so a use after a free finds wrong data rather than
//! a hole. The program's own memory is checked before each use. Like a device, this module
//! trusts the program that the host addresses it names are its to have overwritten.

mod export;

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use super::{ALIGNMENT, GRANULARITY};
use crate::status::{Error, Res};

const CHUNK_BYTES: usize = 256 << 20;
/// How much of a chunk an arena takes at a time.
const SLAB_BYTES: usize = 32 << 20;
/// A multiple of every page size in use.
pub const PAGE_BYTES: usize = 64 << 10;
/// Scrambling more would commit memory that the program may never touch.
const SCRAMBLE_LIMIT: usize = 64 << 10;
/// As a float this is finite and huge, so that tolerance checks catch it. A NaN can slip through.
const GARBAGE: u8 = 0xdb;
const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(pub u64);

impl Address {
    /// Saturates, since no memory lies at the top of the address space.
    pub fn offset(self, bytes: usize) -> Address {
        Address(self.0.saturating_add(bytes as u64))
    }

    fn pointer(self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.0 as usize)
    }
}

/// Each kind of memory has address ranges of its own, as on a GPU. Two blocks of one kind then
/// adjoin, whatever else was allocated between them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arena {
    Plain,
    Host,
    Pools,
    Graphs,
}

#[derive(Default)]
pub struct Space {
    /// The start and end of each mapping.
    chunks: BTreeMap<Address, Address>,
    /// What has not been handed out of the latest one.
    unused: (Address, Address),
    /// What has not been handed out of each arena's latest slab.
    arenas: BTreeMap<Arena, (Address, Address)>,
    /// Backs virtual memory, so that two mappings of one handle share their bytes.
    physical: Option<File>,
    physical_bytes: u64,
    exports: export::Exports,
}

impl Space {
    /// Hands out a block that has never been used, right after the arena's last if that has room.
    pub fn new_block(&mut self, arena: Arena, size: usize) -> Res<Address> {
        let size = size.next_multiple_of(ALIGNMENT);
        let (mut next, mut end) = self.arenas.get(&arena).copied().unwrap_or_default();
        if next.offset(size) > end {
            let length = size.next_multiple_of(SLAB_BYTES);
            let slab = self.carve(length, GRANULARITY)?;
            if slab != end {
                next = slab;
            }
            end = slab.offset(length);
        }
        self.arenas.insert(arena, (next.offset(size), end));
        Ok(next)
    }

    /// Hands out a range that has never been used. `align` is a power of two.
    pub fn carve(&mut self, size: usize, align: usize) -> Res<Address> {
        let needed = size.checked_add(align).ok_or(Error::OutOfMemory)?;
        if self.unused.0.offset(needed) > self.unused.1 {
            let length = needed.max(CHUNK_BYTES);
            // SAFETY: a new anonymous mapping at an address of the kernel's choice affects nothing.
            let start = unsafe {
                libc::mmap(
                    ptr::null_mut(),
                    length,
                    libc::PROT_READ | libc::PROT_WRITE,
                    ANONYMOUS,
                    -1,
                    0,
                )
            };
            if start == libc::MAP_FAILED {
                return Err(Error::OutOfMemory);
            }
            let start = Address(start.expose_provenance() as u64);
            self.unused = (start, start.offset(length));
            self.chunks.insert(start, start.offset(length));
        }
        let address = Address(self.unused.0.0.next_multiple_of(align as u64));
        self.unused.0 = address.offset(size);
        Ok(address)
    }

    pub fn owns(&self, address: Address, size: usize) -> bool {
        let chunk = self.chunks.range(..=address).next_back();
        chunk.is_some_and(|(_, end)| address < *end && address.offset(size) <= *end)
    }

    pub fn is_mapped(&self, address: Address, size: usize) -> bool {
        if self.owns(address, size) {
            return true;
        }
        if address.0 == 0 || address.offset(size).0 > isize::MAX as u64 {
            return false;
        }
        // SAFETY: `sysconf` has no preconditions. An asynchronous `msync` changes nothing,
        // and fails if part of the range is not mapped.
        unsafe {
            let lead = address.0 % libc::sysconf(libc::_SC_PAGESIZE) as u64;
            let page = Address(address.0 - lead).pointer();
            libc::msync(page.cast(), size + lead as usize, libc::MS_ASYNC) == 0
        }
    }

    pub fn bytes(&self, address: Address, size: usize) -> Option<&[u8]> {
        self.is_mapped(address, size).then(|| {
            // SAFETY: the range is mapped, and our own writes need `&mut self`. A host that
            // writes it meanwhile has a race with the device, and gets arbitrary bytes.
            unsafe { std::slice::from_raw_parts(address.pointer(), size) }
        })
    }

    fn bytes_mut(&mut self, address: Address, size: usize) -> Option<&mut [u8]> {
        self.is_mapped(address, size).then(|| {
            // SAFETY: the range is mapped, and `&mut self` excludes our other views of it.
            unsafe { std::slice::from_raw_parts_mut(address.pointer(), size) }
        })
    }

    pub fn write(&mut self, address: Address, bytes: &[u8]) {
        if let Some(target) = self.bytes_mut(address, bytes.len()) {
            target.copy_from_slice(bytes);
        }
    }

    /// Writes 4 or 8 bytes in one store. `memcpy` may store them twice, which would undo what
    /// the host wrote on seeing the first.
    pub fn store(&mut self, address: Address, size: usize, value: u64) {
        if !address.0.is_multiple_of(size as u64) || !self.is_mapped(address, size) {
            return self.write(address, &value.to_le_bytes()[..size]);
        }
        let pointer = address.pointer();
        // SAFETY: the word is mapped and aligned.
        unsafe {
            match size {
                4 => AtomicU32::from_ptr(pointer.cast()).store(value as u32, Ordering::Release),
                _ => AtomicU64::from_ptr(pointer.cast()).store(value, Ordering::Release),
            }
        }
    }

    /// Adds one to an 8-byte counter that other processes may share, and gives the sum.
    pub fn increment(&mut self, address: Address) -> u64 {
        assert!(address.0.is_multiple_of(8) && self.owns(address, 8));
        // SAFETY: the word is mapped and aligned.
        let counter = unsafe { AtomicU64::from_ptr(address.pointer().cast()) };
        counter.fetch_add(1, Ordering::AcqRel) + 1
    }

    pub fn fill<const N: usize>(&mut self, address: Address, count: usize, element: [u8; N]) {
        if let Some(target) = self.bytes_mut(address, count.saturating_mul(N)) {
            target.as_chunks_mut().0.fill(element);
        }
    }

    pub fn copy(&mut self, to: Address, from: Address, size: usize) {
        if self.is_mapped(to, size) && self.is_mapped(from, size) {
            // SAFETY: both ranges are mapped, and `copy` lets them overlap.
            unsafe { ptr::copy(from.pointer(), to.pointer(), size) }
        }
    }

    /// Destroys the content of an allocation, and gives the pages of a large one back.
    pub fn scramble(&mut self, address: Address, size: usize) {
        if !self.owns(address, size) {
            return;
        }
        self.fill(address, size.min(SCRAMBLE_LIMIT), [GARBAGE]);
        let start = address.offset(SCRAMBLE_LIMIT).0.next_multiple_of(PAGE_BYTES as u64);
        let length =
            address.offset(size).0.saturating_sub(start) as usize / PAGE_BYTES * PAGE_BYTES;
        if length > 0 {
            // SAFETY: the pages lie in one of our mappings, and stay readable and writable.
            unsafe { libc::madvise(Address(start).pointer().cast(), length, libc::MADV_DONTNEED) };
        }
    }

    /// Returns the offset of `size` new bytes of physical memory.
    pub fn create_physical(&mut self, size: usize) -> Res<u64> {
        if self.physical.is_none() {
            self.physical = memory_file();
        }
        let file = self.physical.as_ref().ok_or(Error::OperatingSystem)?;
        let offset = self.physical_bytes;
        file.set_len(offset + size as u64).map_err(|_| Error::OutOfMemory)?;
        self.physical_bytes += size as u64;
        Ok(offset)
    }

    pub fn discard_physical(&mut self, offset: u64, size: usize) {
        if let Some(file) = &self.physical {
            let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
            // SAFETY: this only zeroes part of our own file.
            unsafe { libc::fallocate(file.as_raw_fd(), mode, offset as i64, size as i64) };
        }
    }

    /// Puts the physical memory at `offset` behind a range, or fresh zeroes if there is none.
    pub fn remap(&mut self, address: Address, size: usize, offset: Option<u64>) -> Res {
        self.map_file(address, size, self.physical.as_ref().zip(offset))
    }

    fn map_file(&self, address: Address, size: usize, source: Option<(&File, u64)>) -> Res {
        let (flags, fd, offset) = match source {
            Some((file, offset)) => (libc::MAP_SHARED, file.as_raw_fd(), offset as i64),
            None => (ANONYMOUS, -1, 0),
        };
        if !self.owns(address, size) {
            return Err(Error::InvalidValue);
        }
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the range lies in one of our mappings, and stays readable and writable.
        let mapped = unsafe {
            libc::mmap(address.pointer().cast(), size, access, flags | libc::MAP_FIXED, fd, offset)
        };
        (mapped != libc::MAP_FAILED).then_some(()).ok_or(Error::OutOfMemory)
    }
}

fn memory_file() -> Option<File> {
    // SAFETY: the name is a C string, and nothing else owns a new descriptor.
    unsafe {
        let fd = libc::memfd_create(c"graphwarden-sim".as_ptr(), libc::MFD_CLOEXEC);
        (fd >= 0).then(|| File::from_raw_fd(fd))
    }
}
