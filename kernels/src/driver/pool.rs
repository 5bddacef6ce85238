//! Stream-ordered memory.

use std::marker::PhantomData;
use std::ptr;

use cudarc::driver::sys::{
    CUmemAllocationHandleType, CUmemAllocationType, CUmemPool_attribute, CUmemPoolProps,
    CUmemoryPool,
};

use super::{Gpu, Span, Stream};
use crate::Error;

/// Floats from a pool or an allocation node. Only a free returns them, since what a free is ordered
/// after is the very choice under test.
#[must_use]
pub struct Block(pub(super) Span<f32>);

impl Block {
    pub fn span(&self) -> Span<f32> {
        self.0
    }

    /// The block that another launch of its graph allocates, which has the same address.
    pub fn again(&self) -> Self {
        Self(self.0)
    }
}

/// A pool of the program's own, which keeps its memory as [`Gpu::keep_pool_memory`] describes.
pub struct Pool<'gpu> {
    raw: CUmemoryPool,
    gpu: PhantomData<&'gpu Gpu>,
}

impl<'gpu> Pool<'gpu> {
    pub fn new(gpu: &'gpu Gpu) -> Result<Self, Error> {
        let mut raw = ptr::null_mut();
        // SAFETY: the properties are initialised, and `raw` is a valid place for the answer.
        unsafe { call!(cuMemPoolCreate(&mut raw, &gpu.pool_properties())) }?;
        let pool = Self { raw, gpu: PhantomData };
        // SAFETY: the pool was just made.
        unsafe { keep_memory(raw) }?;
        Ok(pool)
    }

    pub fn allocate(&self, stream: &Stream, len: usize) -> Result<Block, Error> {
        let (mut address, bytes) = (0, len * size_of::<f32>());
        // SAFETY: `address` is a valid place for the answer, and the pool and stream are alive.
        unsafe { call!(cuMemAllocFromPoolAsync(&mut address, bytes, self.raw, stream.raw)) }?;
        Ok(Block(Span::new(address, len)))
    }
}

impl Drop for Pool<'_> {
    fn drop(&mut self) {
        // SAFETY: `self` owns the pool, and the driver keeps it until its last free has run.
        let _ = unsafe { call!(cuMemPoolDestroy(self.raw)) };
    }
}

impl Gpu {
    /// Stops the default pool from unmapping freed memory at every wait, as frameworks do. A late
    /// access to a freed block then gives wrong data, where it might otherwise fault.
    pub fn keep_pool_memory(&self) -> Result<(), Error> {
        let mut pool = ptr::null_mut();
        // SAFETY: `pool` is a valid place for the answer, and a default pool is always alive.
        unsafe {
            call!(cuDeviceGetDefaultMemPool(&mut pool, self.device))?;
            keep_memory(pool)
        }
    }

    pub(super) fn pool_properties(&self) -> CUmemPoolProps {
        CUmemPoolProps {
            allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: self.location(),
            win32SecurityAttributes: ptr::null_mut(),
            reserved: [0; 64],
        }
    }
}

/// # Safety
///
/// `pool` must be alive.
unsafe fn keep_memory(pool: CUmemoryPool) -> Result<(), Error> {
    let mut threshold = u64::MAX;
    let attribute = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    // SAFETY: the caller vouches for the pool, and this attribute is a 64-bit integer.
    unsafe { call!(cuMemPoolSetAttribute(pool, attribute, (&raw mut threshold).cast())) }
}

impl Stream<'_> {
    /// From the default pool, or by an allocation node during a capture.
    pub fn allocate(&self, len: usize) -> Result<Block, Error> {
        let (mut address, bytes) = (0, len * size_of::<f32>());
        // SAFETY: `address` is a valid place for the answer, and the stream is alive.
        unsafe { call!(cuMemAllocAsync(&mut address, bytes, self.raw)) }?;
        Ok(Block(Span::new(address, len)))
    }

    pub fn free(&self, block: Block) -> Result<(), Error> {
        // SAFETY: the stream is alive, and the driver refuses a block that is not allocated.
        unsafe { call!(cuMemFreeAsync(block.0.address, self.raw)) }
    }
}
