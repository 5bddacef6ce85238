//! `execl`, `execlp` and `execle`, which take the new program's arguments as a variadic list.
//!
//! Such a call cannot be passed on and still return through the shim. So each becomes the call that
//! takes an array, as it does in the C library.

use std::arch::naked_asm;
use std::ffi::{c_char, c_int};

use super::exec::{Strings, execv, execve, execvp};

/// Exports functions that call `$with_array` with their first argument and an array of the others. The
/// arguments in registers are stored just below those on the stack, so the array needs no other memory.
macro_rules! with_array {
    ($($name:ident: $with_array:path;)*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            // The return address lies between the two, and is moved for the length of the call.
            #[cfg(target_arch = "x86_64")]
            naked_asm!(
                "pop r11",
                "push r9", "push r8", "push rcx", "push rdx", "push rsi",
                "mov rsi, rsp",
                "push r11",
                "call {with_array}",
                "pop r11",
                "add rsp, 40",
                "push r11",
                "ret",
                with_array = sym $with_array,
            );
            #[cfg(target_arch = "aarch64")]
            naked_asm!(
                "stp x29, x30, [sp, #-80]!",
                "str x1, [sp, #24]", "stp x2, x3, [sp, #32]", "stp x4, x5, [sp, #48]", "stp x6, x7, [sp, #64]",
                "add x1, sp, #24",
                "bl {with_array}",
                "ldp x29, x30, [sp], #80",
                "ret",
                with_array = sym $with_array,
            );
        }
    )*};
}

with_array! {
    execl: execv::call;
    execlp: execvp::call;
    execle: with_environment;
}

/// The environment follows the null pointer that ends the list. As in glibc, the first argument is not that one.
unsafe extern "C-unwind" fn with_environment(path: *const c_char, argv: Strings) -> c_int {
    // SAFETY: the list is the program's, as `execle` requires it.
    unsafe {
        let mut end = argv.add(1);
        while !(*end).is_null() {
            end = end.add(1);
        }
        execve::call(path, argv, *end.add(1).cast())
    }
}
