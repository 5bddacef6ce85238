//! The shim's allocator: `malloc`, behind a few free lists for each thread that makes CUDA calls.
//!
//! A program that rebuilds its graphs makes the shim read hundreds of nodes a millisecond, and the
//! C library keeps only seven free blocks of a size at hand.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;

use super::local;

/// Sizes go in steps of the smallest up to `FINE`, and double from there.
const SMALLEST: usize = 32;
const FINE: usize = 512;
const LARGEST: usize = 32 << 10;
const CLASSES: usize = FINE / SMALLEST + (LARGEST / FINE).ilog2() as usize;
const ALIGN: usize = 16;
/// What one thread keeps at most, of all sizes together.
const MOST_BYTES: usize = 256 << 10;

pub struct Pool {
    /// A free block's first word points to the next.
    lists: [*mut u8; CLASSES],
    bytes: usize,
}

/// The list for a layout, and the layout that its blocks really have.
#[inline(always)]
fn class(layout: Layout) -> Option<(usize, Layout)> {
    let size = layout.size().max(1);
    let (index, size) = match size {
        _ if layout.align() > ALIGN || size > LARGEST => return None,
        ..=FINE => ((size - 1) / SMALLEST, size.next_multiple_of(SMALLEST)),
        _ => {
            let size = size.next_power_of_two();
            (FINE / SMALLEST - 1 + (size / FINE).ilog2() as usize, size)
        }
    };
    Some((index, Layout::from_size_align(size, ALIGN).ok()?))
}

/// From here on the calling thread keeps what it frees.
pub fn open() {
    let pool = Box::new(Pool { lists: [null_mut(); CLASSES], bytes: 0 });
    if local::get().pool.get().is_null() {
        local::get().pool.set(Box::into_raw(pool));
    }
}

pub fn close() {
    let pool = local::get().pool.replace(null_mut());
    if pool.is_null() {
        return;
    }
    // SAFETY: `open` made the box, and every block in the lists came from `malloc` and is free.
    unsafe {
        for mut block in Box::from_raw(pool).lists {
            while !block.is_null() {
                let next = block.cast::<*mut u8>().read();
                libc::free(std::mem::replace(&mut block, next).cast());
            }
        }
    }
}

struct Pooled;

#[global_allocator]
static ALLOCATOR: Pooled = Pooled;

// SAFETY: a block of a class always has the class's whole layout, whichever thread allocated it,
// and a pool is reached only by its own thread.
unsafe impl GlobalAlloc for Pooled {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe {
            let Some((index, whole)) = class(layout) else { return System.alloc(layout) };
            match local::get().pool.get().as_mut().filter(|pool| !pool.lists[index].is_null()) {
                Some(pool) => {
                    pool.bytes -= whole.size();
                    let next = pool.lists[index].cast::<*mut u8>().read();
                    std::mem::replace(&mut pool.lists[index], next)
                }
                None => System.alloc(whole),
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe {
            let Some((index, whole)) = class(layout) else { return System.dealloc(block, layout) };
            match local::get().pool.get().as_mut().filter(|pool| pool.bytes < MOST_BYTES) {
                Some(pool) => {
                    pool.bytes += whole.size();
                    block.cast::<*mut u8>().write(std::mem::replace(&mut pool.lists[index], block));
                }
                None => System.dealloc(block, whole),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_holds_one_size_that_fits_all_of_its_requests() {
        let mut sizes = [0; CLASSES];
        for size in 1..=LARGEST {
            let (index, whole) = class(Layout::from_size_align(size, 8).unwrap()).unwrap();
            assert!(whole.size() >= size && [0, whole.size()].contains(&sizes[index]), "{size}");
            sizes[index] = whole.size();
        }
        assert!(!sizes.contains(&0));
        assert!(class(Layout::from_size_align(64, 128).unwrap()).is_none());
    }

    #[test]
    fn a_freed_block_is_the_next_to_be_given_out() {
        open();
        let address = |block: Vec<u8>| std::hint::black_box(&block).as_ptr().addr();
        assert_eq!(address(vec![7; 1000]), address(Vec::with_capacity(600)));
        close();
    }
}
