//! An address range, and the physical memory that is mapped into it for a while.

use std::ptr;

use cudarc::driver::sys::{
    CUdeviceptr, CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationGranularity_flags,
    CUmemAllocationHandleType, CUmemAllocationProp, CUmemAllocationProp_st__bindgen_ty_1,
    CUmemAllocationType,
};

use super::{Gpu, Span};
use crate::Error;

pub struct Reservation<'gpu> {
    gpu: &'gpu Gpu,
    address: CUdeviceptr,
    /// `len` floats, rounded up to the driver's granularity.
    bytes: usize,
    len: usize,
}

impl<'gpu> Reservation<'gpu> {
    pub fn new(gpu: &'gpu Gpu, len: usize) -> Result<Self, Error> {
        let (mut granularity, mut address) = (0, 0);
        let least = CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        // SAFETY: the properties are initialised, and the answer has a valid place.
        unsafe { call!(cuMemGetAllocationGranularity(&mut granularity, &properties(gpu), least)) }?;
        let bytes = (len * size_of::<f32>()).next_multiple_of(granularity);
        // SAFETY: `address` is a valid place for the answer.
        unsafe { call!(cuMemAddressReserve(&mut address, bytes, 0, 0, 0)) }?;
        Ok(Self { gpu, address, bytes, len })
    }

    /// Puts new physical memory behind the whole range.
    pub fn map(&self) -> Result<Mapping<'_>, Error> {
        let mut physical = 0;
        // SAFETY: the properties are initialised, and `physical` is a valid place for the answer.
        unsafe { call!(cuMemCreate(&mut physical, self.bytes, &properties(self.gpu), 0)) }?;
        // SAFETY: the range is reserved and the handle is new. A mapping keeps its memory alive
        // without the handle.
        let (mapped, released) = unsafe {
            (
                call!(cuMemMap(self.address, self.bytes, 0, physical, 0)),
                call!(cuMemRelease(physical)),
            )
        };
        let mapping = mapped.map(|()| Mapping(self))?;
        released?;
        let flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = CUmemAccessDesc { location: self.gpu.location(), flags };
        // SAFETY: the range is mapped, and `access` is one descriptor.
        unsafe { call!(cuMemSetAccess(self.address, self.bytes, &access, 1)) }?;
        Ok(mapping)
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        // SAFETY: `self` owns the range, and no mapping borrows it any more.
        let _ = unsafe { call!(cuMemAddressFree(self.address, self.bytes)) };
    }
}

pub struct Mapping<'a>(&'a Reservation<'a>);

impl Mapping<'_> {
    pub fn span(&self) -> Span<f32> {
        Span::new(self.0.address, self.0.len)
    }
}

impl Drop for Mapping<'_> {
    fn drop(&mut self) {
        // SAFETY: `self` owns the mapping of this whole range.
        let _ = unsafe { call!(cuMemUnmap(self.0.address, self.0.bytes)) };
    }
}

fn properties(gpu: &Gpu) -> CUmemAllocationProp {
    CUmemAllocationProp {
        type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        requestedHandleTypes: CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
        location: gpu.location(),
        win32HandleMetaData: ptr::null_mut(),
        allocFlags: CUmemAllocationProp_st__bindgen_ty_1 {
            compressionType: 0,
            gpuDirectRDMACapable: 0,
            usage: 0,
            reserved: [0; 4],
        },
    }
}
