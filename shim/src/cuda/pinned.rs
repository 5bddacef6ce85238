//! Reads the program's pinned memory.

use graphwarden_core::hash::mix;

/// Each costs a cache miss. A source of up to this many is read whole.
const MOST_PIECES: u64 = 16;
const PIECE_BYTES: u64 = 64;

/// A hash of pieces that are spread evenly from the range's start to its end. The range lies in a live
/// allocation of `cuMemHostAlloc`, whose free the caller holds up.
pub fn sample(address: u64, bytes: u64) -> u64 {
    let (pieces, length) = (bytes.div_ceil(PIECE_BYTES).min(MOST_PIECES), bytes.min(PIECE_BYTES));
    (0..pieces).fold(0, |hash, piece| {
        let start = address + (bytes - length) * piece / (pieces - 1).max(1);
        let mut words = [0u64; PIECE_BYTES as usize / 8];
        // SAFETY: the piece lies in the range, which is mapped. Another thread may be writing it, and
        // any bytes will do.
        unsafe { libc::memcpy(words.as_mut_ptr().cast(), start as *const _, length as usize) };
        words.into_iter().fold(hash, mix)
    })
}

/// For a range like that of [`sample`].
pub fn read(address: u64, words: &mut [u64]) {
    // SAFETY: the range is mapped. Another thread may be writing it, and any bytes will do.
    unsafe { libc::memcpy(words.as_mut_ptr().cast(), address as *const _, size_of_val(words)) };
}
