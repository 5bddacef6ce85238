//! Device memory, stream-ordered blocks, pinned host memory, and copies between them.

use std::marker::PhantomData;
use std::{ptr, slice};

use cudarc::driver::sys::CUdeviceptr;

use super::{Gpu, Stream};
use crate::Error;

/// A run of `T` in device memory. It owns nothing, so it can outlive its memory, as a race needs.
#[derive(Clone, Copy)]
pub struct Span<T> {
    pub(super) address: CUdeviceptr,
    pub(super) len: usize,
    element: PhantomData<T>,
}

impl<T> Span<T> {
    fn new(address: CUdeviceptr, len: usize) -> Self {
        Self { address, len, element: PhantomData }
    }

    /// The `len` elements from `start` on. Panics if they are out of range, as slicing does.
    pub fn part(self, start: usize, len: usize) -> Self {
        assert!(start + len <= self.len, "the part lies outside its span");
        Self::new(self.address + (start * size_of::<T>()) as u64, len)
    }
}

/// Device memory that is valid on every stream until it is dropped.
pub struct Buffer<'gpu, T> {
    span: Span<T>,
    gpu: PhantomData<&'gpu Gpu>,
}

impl<'gpu, T: Copy> Buffer<'gpu, T> {
    pub fn new(_: &'gpu Gpu, len: usize) -> Result<Self, Error> {
        let mut address = 0;
        // SAFETY: `address` is a valid place for the answer.
        unsafe { call!(cuMemAlloc_v2(&mut address, len * size_of::<T>())) }?;
        Ok(Self { span: Span::new(address, len), gpu: PhantomData })
    }

    pub fn span(&self) -> Span<T> {
        self.span
    }
}

impl<T> Drop for Buffer<'_, T> {
    fn drop(&mut self) {
        // SAFETY: `self` owns the allocation.
        let _ = unsafe { call!(cuMemFree_v2(self.span.address)) };
    }
}

/// Floats from the stream-ordered pool. Only [`Stream::free`] returns them, since the stream that a
/// free is ordered on is the very choice under test.
#[must_use]
pub struct Block(Span<f32>);

impl Block {
    pub fn span(&self) -> Span<f32> {
        self.0
    }
}

/// Page-locked host memory for results.
pub struct Pinned<'gpu> {
    start: *mut f32,
    len: usize,
    gpu: PhantomData<&'gpu Gpu>,
}

impl<'gpu> Pinned<'gpu> {
    pub fn new(_: &'gpu Gpu, len: usize) -> Result<Self, Error> {
        let mut start = ptr::null_mut();
        // SAFETY: `start` is a valid place for the answer.
        unsafe { call!(cuMemAllocHost_v2(&mut start, len * size_of::<f32>())) }?;
        Ok(Self { start: start.cast(), len, gpu: PhantomData })
    }
}

impl Drop for Pinned<'_> {
    fn drop(&mut self) {
        // SAFETY: `self` owns the allocation, and every copy into it was waited for.
        let _ = unsafe { call!(cuMemFreeHost(self.start.cast())) };
    }
}

impl Stream<'_> {
    pub fn allocate(&self, len: usize) -> Result<Block, Error> {
        let mut address = 0;
        let bytes = len * size_of::<f32>();
        // SAFETY: `address` is a valid place for the answer, and the stream is alive.
        unsafe { call!(cuMemAllocAsync(&mut address, bytes, self.raw)) }?;
        Ok(Block(Span::new(address, len)))
    }

    pub fn free(&self, block: Block) -> Result<(), Error> {
        // SAFETY: the block came from the pool and is given up here, so it is freed once.
        unsafe { call!(cuMemFreeAsync(block.0.address, self.raw)) }
    }

    /// Copies `from` to the start of `to` and waits for the stream.
    pub fn upload<T: Copy>(&self, from: &[T], to: Span<T>) -> Result<(), Error> {
        let to = to.part(0, from.len()).address;
        let (start, bytes) = (from.as_ptr().cast(), size_of_val(from));
        // SAFETY: `from` holds `bytes` bytes and stays borrowed until the wait below has ended.
        unsafe { call!(cuMemcpyHtoDAsync_v2(to, start, bytes, self.raw)) }?;
        self.synchronize()
    }

    /// Copies `from` to the start of `to`, waits for the stream, and returns what arrived.
    pub fn download<'a>(&self, from: Span<f32>, to: &'a mut Pinned) -> Result<&'a [f32], Error> {
        assert!(from.len <= to.len, "the pinned buffer is too small");
        let (start, bytes) = (to.start.cast(), from.len * size_of::<f32>());
        // SAFETY: `to` has room for `bytes` bytes and is borrowed exclusively.
        unsafe { call!(cuMemcpyDtoHAsync_v2(start, from.address, bytes, self.raw)) }?;
        self.synchronize()?;
        // SAFETY: the finished copy initialised these floats, and any bit pattern is a float.
        Ok(unsafe { slice::from_raw_parts(to.start, from.len) })
    }
}
