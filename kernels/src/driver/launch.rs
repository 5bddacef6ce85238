//! The embedded kernels, each behind a method that has its signature and picks its grid.

use std::ffi::{CStr, CString, c_void};
use std::marker::PhantomData;
use std::ptr;
use std::time::Duration;

use cudarc::driver::sys::{CUfunction, CUmodule};

use super::{Gpu, Span, Stream};
use crate::cpu::Shape;
use crate::{Error, PTX};

const COPY_THREADS: u32 = 256;
const WARP: u32 = 32;
const MATVEC_ROWS_PER_BLOCK: u32 = 4;

/// The arrays of one routed matrix-vector product. Each may be longer than the shape needs.
#[derive(Clone, Copy)]
pub struct MatvecOperands {
    pub weights: Span<u8>,
    pub ids: Span<i32>,
    pub x: Span<f32>,
    pub y: Span<f32>,
}

pub struct Kernels<'gpu> {
    copy_s: CUfunction,
    copy: CUfunction,
    spin: CUfunction,
    routed_matvec: CUfunction,
    _module: Module<'gpu>,
}

impl<'gpu> Kernels<'gpu> {
    pub fn load(gpu: &'gpu Gpu) -> Result<Self, Error> {
        let module = Module::load(gpu)?;
        Ok(Self {
            copy_s: module.function(c"gw_copy_s")?,
            copy: module.function(c"gw_copy")?,
            spin: module.function(c"gw_spin")?,
            routed_matvec: module.function(c"gw_routed_matvec")?,
            _module: module,
        })
    }

    /// Sets all of `out` to the first element of `value`.
    pub fn copy_s(&self, stream: &Stream, value: Span<f32>, out: Span<f32>) -> Result<(), Error> {
        let (value, n) = (value.part(0, 1).address, narrow(out.len));
        let grid = [n.div_ceil(4 * COPY_THREADS), 1, 1];
        let mut arguments = [by_ref(&value), by_ref(&out.address), by_ref(&n)];
        // SAFETY: the kernel takes two pointers and an unsigned.
        unsafe { launch(self.copy_s, grid, [COPY_THREADS, 1], stream, &mut arguments) }
    }

    /// Copies `from` to the start of `to`.
    pub fn copy(&self, stream: &Stream, from: Span<f32>, to: Span<f32>) -> Result<(), Error> {
        let (to, n) = (to.part(0, from.len).address, narrow(from.len));
        let grid = [n.div_ceil(COPY_THREADS), 1, 1];
        let mut arguments = [by_ref(&from.address), by_ref(&to), by_ref(&n)];
        // SAFETY: the kernel takes two pointers and an unsigned.
        unsafe { launch(self.copy, grid, [COPY_THREADS, 1], stream, &mut arguments) }
    }

    pub fn spin(&self, stream: &Stream, time: Duration) -> Result<(), Error> {
        let nanoseconds = time.as_nanos() as u64;
        let mut arguments = [by_ref(&nanoseconds)];
        // SAFETY: the kernel takes one 64-bit integer.
        unsafe { launch(self.spin, [1, 1, 1], [1, 1], stream, &mut arguments) }
    }

    pub fn routed_matvec(
        &self,
        stream: &Stream,
        shape: Shape,
        operands: MatvecOperands,
    ) -> Result<(), Error> {
        let weights = operands.weights.part(0, shape.weight_bytes()).address;
        let ids = operands.ids.part(0, shape.routes()).address;
        let x = operands.x.part(0, shape.inputs()).address;
        let y = operands.y.part(0, shape.outputs()).address;
        let (rows, cols) = (narrow(shape.rows), narrow(shape.cols));
        let (used, batch) = (narrow(shape.used), narrow(shape.batch));
        let grid = [rows.div_ceil(MATVEC_ROWS_PER_BLOCK), used, batch];
        let block = [WARP, rows.min(MATVEC_ROWS_PER_BLOCK)];
        let mut arguments = [
            by_ref(&weights),
            by_ref(&ids),
            by_ref(&x),
            by_ref(&y),
            by_ref(&rows),
            by_ref(&cols),
            by_ref(&used),
            by_ref(&batch),
        ];
        // SAFETY: the kernel takes four pointers and four unsigneds.
        unsafe { launch(self.routed_matvec, grid, block, stream, &mut arguments) }
    }
}

fn narrow(size: usize) -> u32 {
    u32::try_from(size).expect("the scenarios' sizes are small constants")
}

/// The driver only reads arguments, though its signature asks for mutable pointers.
fn by_ref<T>(argument: &T) -> *mut c_void {
    ptr::from_ref(argument).cast_mut().cast()
}

/// # Safety
///
/// `function` must be loaded, and `arguments` must point at one live value for each of its
/// parameters, of that parameter's type.
unsafe fn launch(
    function: CUfunction,
    grid: [u32; 3],
    block: [u32; 2],
    stream: &Stream,
    arguments: &mut [*mut c_void],
) -> Result<(), Error> {
    // SAFETY: the caller vouches for the function and its arguments, and the stream is alive.
    unsafe {
        call!(cuLaunchKernel(
            function,
            grid[0],
            grid[1],
            grid[2],
            block[0],
            block[1],
            1,
            0,
            stream.raw,
            arguments.as_mut_ptr(),
            ptr::null_mut(),
        ))
    }
}

struct Module<'gpu> {
    raw: CUmodule,
    gpu: PhantomData<&'gpu Gpu>,
}

impl<'gpu> Module<'gpu> {
    fn load(_: &'gpu Gpu) -> Result<Self, Error> {
        let ptx = CString::new(PTX).expect("PTX is text without a NUL");
        let mut raw = ptr::null_mut();
        // SAFETY: `ptx` is a C string, and `raw` is a valid place for the answer.
        unsafe { call!(cuModuleLoadData(&mut raw, ptx.as_ptr().cast())) }?;
        Ok(Self { raw, gpu: PhantomData })
    }

    fn function(&self, name: &CStr) -> Result<CUfunction, Error> {
        let mut function = ptr::null_mut();
        // SAFETY: the module is loaded, and `function` is a valid place for the answer.
        unsafe { call!(cuModuleGetFunction(&mut function, self.raw, name.as_ptr())) }?;
        Ok(function)
    }
}

impl Drop for Module<'_> {
    fn drop(&mut self) {
        // SAFETY: `self` owns the module, and its functions are dropped with it.
        let _ = unsafe { call!(cuModuleUnload(self.raw)) };
    }
}
