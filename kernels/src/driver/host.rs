//! Host memory that the device reaches, and copies to and from it.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::{ptr, slice};

use cudarc::driver::sys::{CU_MEMHOSTALLOC_DEVICEMAP, CUdeviceptr};

use super::{Gpu, Span, Stream};
use crate::Error;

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

    /// An empty span at its start, which a kernel can name and cannot touch.
    pub fn start(&self) -> Span<f32> {
        Span::new(self.start as CUdeviceptr, 0)
    }
}

impl Drop for Pinned<'_> {
    fn drop(&mut self) {
        // SAFETY: `self` owns the allocation, and every copy into it was waited for.
        let _ = unsafe { call!(cuMemFreeHost(self.start.cast())) };
    }
}

/// The source of a copy that is not waited for. It is never freed, because a graph that captured
/// the copy reads it at every launch.
pub struct Staging<'gpu> {
    start: *mut f32,
    len: usize,
    gpu: PhantomData<&'gpu Gpu>,
}

impl<'gpu> Staging<'gpu> {
    pub fn pageable(_: &'gpu Gpu, len: usize) -> Self {
        Self { start: vec![0.0; len].leak().as_mut_ptr(), len, gpu: PhantomData }
    }

    pub fn pinned(gpu: &'gpu Gpu, len: usize) -> Result<Self, Error> {
        let pinned = ManuallyDrop::new(Pinned::new(gpu, len)?);
        Ok(Self { start: pinned.start, len, gpu: PhantomData })
    }

    pub fn fill(&mut self, value: f32) {
        for index in 0..self.len {
            // SAFETY: the index is in range, and the memory lasts as long as the context.
            unsafe { self.start.add(index).write_volatile(value) };
        }
    }
}

/// One word of mapped host memory, at first 0, through which kernels wait for each other.
pub struct Flag<'gpu> {
    host: *mut c_void,
    pub(super) address: CUdeviceptr,
    gpu: PhantomData<&'gpu Gpu>,
}

impl<'gpu> Flag<'gpu> {
    pub fn new(_: &'gpu Gpu) -> Result<Self, Error> {
        let mut host = ptr::null_mut();
        // SAFETY: `host` is a valid place for the answer.
        unsafe { call!(cuMemHostAlloc(&mut host, size_of::<u32>(), CU_MEMHOSTALLOC_DEVICEMAP)) }?;
        let mut flag = Self { host, address: 0, gpu: PhantomData };
        // SAFETY: `host` is a new, aligned word, and `address` is a valid place for the answer.
        unsafe {
            host.cast::<u32>().write(0);
            call!(cuMemHostGetDevicePointer_v2(&mut flag.address, host, 0))?;
        }
        Ok(flag)
    }
}

impl Drop for Flag<'_> {
    fn drop(&mut self) {
        // SAFETY: `self` owns the allocation, and the host holds no reference into it.
        let _ = unsafe { call!(cuMemFreeHost(self.host)) };
    }
}

impl Stream<'_> {
    /// Copies `from` to the start of `to`, and does not wait.
    pub fn send(&self, from: &Staging, to: Span<f32>) -> Result<(), Error> {
        let (to, bytes) = (to.part(0, from.len).address, from.len * size_of::<f32>());
        // SAFETY: `from` holds `bytes` bytes for as long as the context lasts.
        unsafe { call!(cuMemcpyHtoDAsync_v2(to, from.start.cast(), bytes, self.raw)) }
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
