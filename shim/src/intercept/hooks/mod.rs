//! The hook tables: every driver symbol that the shim catches, and what it does about it.

mod graphs;
mod lifetimes;
mod nodes;
mod waits;
mod work;

use std::ffi::c_char;

use super::table::{Hook, hooks, substitute};
use super::{session, trampolines};
use crate::autograph::attributes;
use crate::cuda::real::{Bypass, Outcome};
use crate::cuda::*;

pub const TABLES: &[&[&Hook]] = &[
    STARTUP,
    ATTRIBUTES,
    graphs::CAPTURE_QUERIES,
    work::LAUNCHES,
    work::OTHER_LAUNCHES,
    work::COPIES,
    waits::ORDER,
    waits::HOST_WAITS,
    waits::TIMINGS,
    waits::DEVICE_WAITS,
    graphs::CAPTURES,
    graphs::GRAPHS,
    graphs::INSTANTIATIONS,
    graphs::UPDATES,
    nodes::EDITS,
    nodes::QUERIES,
    lifetimes::ALLOCATIONS,
    lifetimes::SETUP,
    lifetimes::POSTPONABLE,
    lifetimes::FREES,
    lifetimes::DESTROYS,
    lifetimes::CONTEXTS,
    lifetimes::FUNCTIONS,
];

fn given<T>(parameters: Option<T>) -> Outcome<T> {
    parameters.ok_or(Bypass::NullPointer)
}

hooks! { STARTUP, raw, call, real;
    [cuInit](flags: u32) => {
        let status = real(flags);
        if status == Status::SUCCESS {
            session::start();
        }
        status
    };
    [cuGetProcAddress](name: *const c_char, function: Out<usize>, version: i32, flags: u64) =>
        // SAFETY: these are that call's arguments.
        unsafe { substitute(real(name, function, version, flags), name, function) };
    [cuGetProcAddress_v2](name: *const c_char, function: Out<usize>, version: i32, flags: u64, result: Opaque) =>
        // SAFETY: these are that call's arguments.
        unsafe { substitute(real(name, function, version, flags, result), name, function) };
}

hooks! { ATTRIBUTES, raw, call, real;
    [cuFuncSetAttribute](function: FunctionHandle, attribute: u32, value: i32) => {
        trampolines::delay(b"cuFuncSetAttribute");
        attributes::set(function, attribute, value, None, || real(function, attribute, value))
    };
    [cuKernelSetAttribute](attribute: u32, value: i32, kernel: FunctionHandle, device: Device) => {
        trampolines::delay(b"cuKernelSetAttribute");
        attributes::set(kernel, attribute, value, Some(device), || real(attribute, value, kernel, device))
    };
}
