//! Turns work into a call on a stream, or into the parameters of a node.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use super::{Machine, NULL};
use crate::program::{By, Cell, Flag, FlagMemory, Via, Work};

/// The address of a node type's parameter structure.
#[derive(Clone, Copy)]
pub enum Parameters {
    Kernel(*const u64),
    Copy(*const u64),
    Memset(*const u64),
    Host(*const u64),
}

pub extern "C" fn do_nothing(_: usize) {}

pub extern "C" fn set_flag(flag: &AtomicU32) {
    flag.store(1, Ordering::Release);
}

pub extern "C" fn await_flag(flag: &AtomicU32) {
    poll(|| (flag.load(Ordering::Acquire) != 0).then_some(()))
}

/// Asks until there is an answer, or the worker's alarm ends the process.
pub fn poll<T>(probe: impl Fn() -> Option<T>) -> T {
    const BUSY_TRIES: usize = 50;
    const PAUSE: Duration = Duration::from_millis(1);
    let mut tries = 0;
    loop {
        match probe() {
            Some(answer) => return answer,
            None if tries < BUSY_TRIES => tries += 1,
            None => std::thread::sleep(PAUSE),
        }
    }
}

impl Machine<'_> {
    fn address(&self, cell: Cell) -> u64 {
        self.base(cell.buffer) + self.program.offset(cell)
    }

    pub(super) fn host_flag(&self, flag: Flag) -> &AtomicU32 {
        match self.program.flags[flag] {
            FlagMemory::Mapped => &self.device.mapped_flags[flag],
            FlagMemory::Pageable => &self.device.pageable_flags[flag],
            FlagMemory::Device => unreachable!("the host does not touch device memory"),
        }
    }

    fn flag_address(&self, flag: Flag) -> u64 {
        match self.program.flags[flag] {
            FlagMemory::Device => self.device_flags() + 4 * flag as u64,
            _ => self.host_flag(flag).as_ptr() as u64,
        }
    }

    /// The address and the value, if the work is a memset.
    fn as_memset(&self, work: Work) -> Option<(u64, u32)> {
        match work {
            Work::Fill { to, value, via: Via::Driver } => Some((self.address(to), value)),
            Work::Signal { flag, by: By::Memset } => Some((self.flag_address(flag), 1)),
            _ => None,
        }
    }

    /// The function and its argument, if the work is a host function.
    fn as_host_function(&self, work: Work) -> Option<[u64; 2]> {
        let (function, argument) = match work {
            _ if !work.is_host_function() => return None,
            Work::Signal { flag, .. } => (set_flag as *const (), self.flag_address(flag)),
            Work::Await { flag, .. } => (await_flag as *const (), self.flag_address(flag)),
            _ => (do_nothing as *const (), NULL),
        };
        Some([function as u64, argument])
    }

    pub(super) fn enqueue(&self, work: Work, stream: u64) {
        if let Some((address, value)) = self.as_memset(work) {
            return cu!(self, cuMemsetD32Async(address, value, 1, stream));
        }
        if let Some([function, argument]) = self.as_host_function(work) {
            return cu!(self, cuLaunchHostFunc(stream, function, argument));
        }
        match work {
            Work::Copy { from, to, via: Via::Driver } => {
                cu!(self, cuMemcpyDtoDAsync_v2(self.address(to), self.address(from), 4, stream))
            }
            Work::Signal { flag, by: By::StreamValue } => {
                cu!(self, cuStreamWriteValue32_v2(stream, self.flag_address(flag), 1, 0))
            }
            Work::Await { flag, by: By::StreamValue } => {
                cu!(self, cuStreamWaitValue32_v2(stream, self.flag_address(flag), 1, 0))
            }
            _ => self.with_kernel(work, |[function, arguments, extra]| {
                cu!(self, cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, extra))
            }),
        }
    }

    /// Lends `body` the function, `kernelParams` and `extra`.
    fn with_kernel<T>(&self, work: Work, body: impl FnOnce([u64; 3]) -> T) -> T {
        const BUFFER_POINTER: u64 = 1;
        const BUFFER_SIZE: u64 = 2;
        let kernels = &self.current().kernels;
        let on_flag =
            |function, flag| (function, [self.flag_address(flag), 1, 0], 12, Via::Arguments);
        let on_range = |begin, end, via| {
            let function = match via {
                Via::Struct => kernels.read_packed_range,
                Via::Arguments => kernels.read_range,
                _ => kernels.mangled_read_range,
            };
            (function, [begin, end, 0], 16, via)
        };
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
            Work::ReadToEnd { from, via } => {
                let end = self.base(from.buffer) + self.program.sizes[from.buffer];
                on_range(self.address(from), end, via)
            }
            Work::Unfollowed { buffer, via } => {
                let middle = self.base(buffer) + self.program.sizes[buffer] / 4;
                on_range(middle, middle, via)
            }
            Work::Signal { flag, .. } => on_flag(kernels.store, flag),
            Work::Await { flag, .. } => on_flag(kernels.wait, flag),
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
        if let Some((address, value)) = self.as_memset(work) {
            return body(Parameters::Memset(
                [address, 0, 4 << 32 | u64::from(value), 1, 1].as_ptr(),
            ));
        }
        if let Some(host) = self.as_host_function(work) {
            return body(Parameters::Host(host.as_ptr()));
        }
        match work {
            Work::Copy { from, to, via: Via::Driver } => {
                let side = |cell| [0, 0, 0, 0, DEVICE, 0, self.address(cell), 0, 0, 0, 0];
                body(Parameters::Copy([&side(from)[..], &side(to), &[4, 1, 1]].concat().as_ptr()))
            }
            _ => self.with_kernel(work, |[function, arguments, extra]| {
                let node = [function, TWO_ONES, TWO_ONES, TWO_ONES, 0, arguments, extra, 0, 0];
                body(Parameters::Kernel(node.as_ptr()))
            }),
        }
    }
}
