//! Turns work into a call on a stream, or into the parameters of a node.

use std::ffi::CStr;

use super::{Machine, NULL};
use crate::program::{Cell, Via, Work};

/// The simulated driver needs only the names and parameters of the reference kernels.
const PTX: &CStr = c".version 8.0
.entry gw_copy(.param .u64 in, .param .u64 out, .param .u32 n) { ret; }
.entry _ZN2gw4copyEPKfPfj(.param .u64 in, .param .u64 out, .param .u32 n) { ret; }
.entry gw_copy_packed(.param .align 8 .b8 job[24]) { ret; }
.entry gw_signal(.param .u64 flag, .param .u32 value) { ret; }
.entry gw_spin(.param .u64 nanoseconds) { ret; }";

pub struct Kernels {
    copy: u64,
    mangled_copy: u64,
    packed_copy: u64,
    store: u64,
    spin: u64,
}

impl Kernels {
    pub fn load() -> Self {
        let mut module = 0u64;
        assert_eq!(call!(cuModuleLoadData(&raw mut module, PTX.as_ptr())), 0);
        let find = |name: &CStr| {
            let mut function = 0u64;
            assert_eq!(call!(cuModuleGetFunction(&raw mut function, module, name.as_ptr())), 0);
            function
        };
        Self {
            copy: find(c"gw_copy"),
            mangled_copy: find(c"_ZN2gw4copyEPKfPfj"),
            packed_copy: find(c"gw_copy_packed"),
            store: find(c"gw_signal"),
            spin: find(c"gw_spin"),
        }
    }
}

/// The address of a node type's parameter structure.
#[derive(Clone, Copy)]
pub enum Parameters {
    Kernel(*const u64),
    Copy(*const u64),
    Memset(*const u64),
    Host(*const u64),
}

extern "C" fn do_nothing(_: usize) {}

impl Machine<'_> {
    fn address(&self, cell: Cell) -> u64 {
        self.addresses[cell.buffer] + self.program.offset(cell)
    }

    pub(super) fn enqueue(&self, work: Work, stream: u64) {
        match work {
            Work::Fill { to, value, via: Via::Driver } => {
                cu!(self, cuMemsetD32Async(self.address(to), value, 1, stream))
            }
            Work::Copy { from, to, via: Via::Driver } => {
                cu!(self, cuMemcpyDtoDAsync_v2(self.address(to), self.address(from), 4, stream))
            }
            Work::HostFunction => cu!(self, cuLaunchHostFunc(stream, do_nothing as *const (), 0)),
            _ => self.with_kernel(work, |[function, arguments, extra]| {
                cu!(self, cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, extra))
            }),
        }
    }

    /// Lends `body` the function, `kernelParams` and `extra`.
    fn with_kernel<T>(&self, work: Work, body: impl FnOnce([u64; 3]) -> T) -> T {
        const BUFFER_POINTER: u64 = 1;
        const BUFFER_SIZE: u64 = 2;
        let kernels = &self.device.kernels;
        let (function, words, bytes, via): (_, _, usize, _) = match work {
            Work::Fill { to, value, via } => {
                (kernels.store, [self.address(to), value.into(), 0], 12, via)
            }
            Work::Copy { from, to, via } => {
                let function = match via {
                    Via::Struct => kernels.packed_copy,
                    Via::MangledKernel => kernels.mangled_copy,
                    _ => kernels.copy,
                };
                (function, [self.address(from), self.address(to), 1], 20, via)
            }
            Work::Spin { nanoseconds } => (kernels.spin, [nanoseconds, 0, 0], 8, Via::Arguments),
            Work::HostFunction => unreachable!("a host function is not a kernel"),
        };
        // A struct argument reads all three words through the first pointer.
        let first = words.as_ptr() as u64;
        let pointers = [first, first + 8, first + 16];
        let extra = [BUFFER_POINTER, first, BUFFER_SIZE, &raw const bytes as u64, NULL];
        body(match via {
            Via::Extra => [function, NULL, extra.as_ptr() as u64],
            _ => [function, pointers.as_ptr() as u64, NULL],
        })
    }

    pub(super) fn with_parameters<T>(&self, work: Work, body: impl FnOnce(Parameters) -> T) -> T {
        const DEVICE: u64 = 2;
        const TWO_ONES: u64 = 1 << 32 | 1;
        match work {
            Work::Fill { to, value, via: Via::Driver } => body(Parameters::Memset(
                [self.address(to), 0, 4 << 32 | u64::from(value), 1, 1].as_ptr(),
            )),
            Work::Copy { from, to, via: Via::Driver } => {
                let side = |cell| [0, 0, 0, 0, DEVICE, 0, self.address(cell), 0, 0, 0, 0];
                body(Parameters::Copy([&side(from)[..], &side(to), &[4, 1, 1]].concat().as_ptr()))
            }
            Work::HostFunction => {
                body(Parameters::Host([do_nothing as *const () as u64, 0].as_ptr()))
            }
            _ => self.with_kernel(work, |[function, arguments, extra]| {
                let node = [function, TWO_ONES, TWO_ONES, TWO_ONES, 0, arguments, extra, 0, 0];
                body(Parameters::Kernel(node.as_ptr()))
            }),
        }
    }
}
