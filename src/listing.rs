//! What lies behind a work hash, operation by operation, so that two hashes that differ can be
//! told apart in words.
//!
//! It travels in the `postcard` encoding, which is part of the recording format: the order of
//! fields and cases never changes.

use serde::{Deserialize, Serialize};

use crate::event::UseKind;
use crate::hash::{ByteHasher, Geometry, KernelId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    lines: Vec<Line>,
}

/// An `Operation` begins each operation, and the lines up to the next describe it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Line {
    Operation {
        kind: u32,
        kernel: u64,
    },
    Geometry(Geometry),
    /// The size of a copy or memset.
    Bytes(u64),
    /// It depends on the operation this many before it.
    After(u32),
    /// The next argument, of at most eight bytes.
    Value {
        bytes: u8,
        value: u64,
    },
    /// The next argument, a struct. Its bytes stay in the process.
    Digest {
        bytes: u32,
        digest: u32,
    },
    /// A word of that struct that points into an allocation.
    Address {
        offset: u32,
        value: u64,
    },
}

/// Lower words are counts and higher ones floating point.
pub fn may_be_address(word: u64) -> bool {
    (1 << 32..1 << 57).contains(&word)
}

impl Listing {
    pub const fn new() -> Self {
        Self { lines: Vec::new() }
    }

    /// Keeps the room for the next listing, up to that of `most_lines`.
    pub fn clear(&mut self, most_lines: usize) {
        self.lines.clear();
        self.lines.shrink_to(most_lines);
    }

    pub fn begin(&mut self, (kind, kernel): (UseKind, KernelId)) {
        self.add(Line::Operation { kind: kind.0, kernel: kernel.0 });
    }

    pub fn add(&mut self, line: Line) {
        self.lines.push(line);
    }

    pub fn add_argument(&mut self, argument: &[u8]) {
        let mut word = [0; 8];
        if let Some(low) = word.get_mut(..argument.len()) {
            low.copy_from_slice(argument);
            let value = u64::from_le_bytes(word);
            return self.add(Line::Value { bytes: argument.len() as u8, value });
        }
        let mut hasher = ByteHasher::default();
        hasher.write(argument);
        self.add(Line::Digest { bytes: argument.len() as u32, digest: hasher.finish() as u32 });
        let words = argument.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let addresses = words.zip((0..).step_by(8)).filter(|(word, _)| may_be_address(*word));
        self.lines.extend(addresses.map(|(value, offset)| Line::Address { offset, value }));
    }

    /// Drops the words of structs that only looked like addresses.
    pub fn keep_addresses(&mut self, mut is_allocated: impl FnMut(u64) -> bool) {
        self.lines.retain(|line| match line {
            Line::Address { value, .. } => is_allocated(*value),
            _ => true,
        });
    }

    pub fn lines(&self) -> &[Line] {
        &self.lines
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("a vector has room, and every line has an encoding")
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_encoding_stays_as_it_was_recorded() {
        let mut listing = Listing::default();
        listing.begin((UseKind::COPY, KernelId(300)));
        listing.add(Line::Geometry(Geometry {
            grid: [1, 2, 3],
            block: [4, 5, 6],
            shared_bytes: 7,
        }));
        listing.add(Line::Bytes(8));
        listing.add(Line::After(9));
        listing.add_argument(&[10, 0]);
        listing.add(Line::Digest { bytes: 11, digest: 12 });
        listing.add(Line::Address { offset: 13, value: 14 });
        let bytes =
            [7, 0, 1, 172, 2, 1, 1, 2, 3, 4, 5, 6, 7, 2, 8, 3, 9, 4, 2, 10, 5, 11, 12, 6, 13, 14];
        assert_eq!(listing.to_bytes(), bytes);
        assert_eq!(Listing::from_bytes(&bytes), Some(listing));
        assert_eq!(Listing::from_bytes(&bytes[..20]), None);
    }

    #[test]
    fn of_a_struct_only_addresses_of_allocations_are_kept() {
        let (allocated, stray) = (0x7f00_0000_1000_u64, 0x7ffd_1234_5678);
        let mut listing = Listing::default();
        listing.add_argument([42, stray, allocated].map(u64::to_le_bytes).as_flattened());
        listing.keep_addresses(|address| address == allocated);
        let [Line::Digest { bytes: 24, .. }, address] = listing.lines() else {
            panic!("{listing:?}")
        };
        assert_eq!(*address, Line::Address { offset: 16, value: allocated });
    }
}
