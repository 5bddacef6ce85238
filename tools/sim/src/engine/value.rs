//! Stream operations that wait for, or write, one word of memory.

use crate::memory::{Address, Space};
use crate::status::{Error, Res};

#[derive(Clone, Copy)]
pub struct Word {
    pub address: Address,
    /// 4 or 8.
    pub size: usize,
}

impl Word {
    pub fn write(self, value: u64, space: &mut Space) {
        space.store(self.address, self.size, value);
    }

    pub fn read(self, space: &Space) -> Option<u64> {
        let mut bytes = [0; 8];
        bytes[..self.size].copy_from_slice(space.bytes(self.address, self.size)?);
        Some(u64::from_le_bytes(bytes))
    }
}

#[derive(Clone, Copy)]
enum Test {
    /// Compares cyclically, as stream waits do.
    AtLeast,
    NotBelow,
    Equal,
    And,
    Nor,
}

#[derive(Clone, Copy)]
pub struct ValueWait {
    word: Word,
    value: u64,
    test: Test,
}

impl ValueWait {
    pub fn new(word: Word, value: u64, flags: u32) -> Res<Self> {
        const FLUSH: u32 = 1 << 30;
        let test = match flags & !FLUSH {
            0 => Test::AtLeast,
            1 => Test::Equal,
            2 => Test::And,
            3 => Test::Nor,
            _ => return Err(Error::InvalidValue),
        };
        Ok(Self { word, value, test })
    }

    pub fn until_not_below(word: Word, value: u64) -> Self {
        Self { word, value, test: Test::NotBelow }
    }

    /// A wait on memory that has gone ends, since nothing could ever satisfy it.
    pub fn is_satisfied(&self, space: &Space) -> bool {
        // Moving the word to the top gives both widths the same sign bit.
        let shift = 64 - 8 * self.word.size;
        self.word.read(space).is_none_or(|found| match self.test {
            Test::AtLeast => ((found.wrapping_sub(self.value) << shift) as i64) >= 0,
            Test::NotBelow => found >= self.value,
            Test::Equal => found == self.value,
            Test::And => found & self.value != 0,
            Test::Nor => !(found | self.value) << shift != 0,
        })
    }
}
