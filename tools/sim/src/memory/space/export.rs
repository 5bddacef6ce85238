//! Pages that other processes can map. As on a GPU, a block takes its pages' other blocks along.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileExt;

use super::{Address, PAGE_BYTES, Space, memory_file};
use crate::status::{Error, Res, require};

#[derive(Default)]
pub struct Exports {
    /// A sparse file that holds each exported page at the offset of its address.
    file: Option<File>,
    pages: BTreeSet<Address>,
}

/// The start and the length of the pages that a range touches.
fn pages(address: Address, size: usize) -> (Address, usize) {
    let lead = address.0 as usize % PAGE_BYTES;
    (Address(address.0 - lead as u64), (lead + size).next_multiple_of(PAGE_BYTES))
}

impl Space {
    /// Moves a range into a file, content and all, and gives that file's descriptor.
    pub fn export(&mut self, address: Address, size: usize) -> Res<RawFd> {
        if self.exports.file.is_none() {
            self.exports.file = memory_file();
        }
        let file = self.exports.file.as_ref().ok_or(Error::OperatingSystem)?;
        let (start, length) = pages(address, size);
        for page in (0..length).step_by(PAGE_BYTES).map(|offset| start.offset(offset)) {
            if !self.exports.pages.contains(&page) {
                let content = self.bytes(page, PAGE_BYTES).ok_or(Error::InvalidValue)?;
                file.write_all_at(content, page.0).map_err(|_| Error::OutOfMemory)?;
                self.map_file(page, PAGE_BYTES, Some((file, page.0)))?;
                self.exports.pages.insert(page);
            }
        }
        Ok(file.as_raw_fd())
    }

    /// Maps a range that another process has exported into `file`, and gives its address here.
    pub fn import(&mut self, file: &File, theirs: Address, size: usize) -> Res<Address> {
        require(file.metadata().is_ok_and(|file| theirs.offset(size).0 <= file.len()))?;
        let (start, length) = pages(theirs, size);
        let ours = self.carve(length, PAGE_BYTES)?;
        self.map_file(ours, length, Some((file, start.0)))?;
        Ok(ours.offset((theirs.0 - start.0) as usize))
    }

    /// Leaves zeroes in place of an imported range, and the exporter's memory as it is.
    pub fn close_import(&mut self, address: Address, size: usize) -> Res {
        let (start, length) = pages(address, size);
        self.map_file(start, length, None)
    }
}
