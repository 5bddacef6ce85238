//! Trampolines for the entry points that have no hook, so that a crash can show them,
//! `--auto-graph` can flush first and `--shake` can delay them.
//!
//! Their signatures are not known, so each saves the argument registers, asks [`route`] where to
//! go, and jumps there with the stack as the caller left it.

pub mod direct_links;
mod exports;
pub mod recorded;

use std::arch::{global_asm, naked_asm};
use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use super::entry::with_thread;
use super::table;
use crate::autograph;
use crate::autograph::effects;
use crate::autograph::effects::Effect;
use crate::cuda::Status;
use crate::instrument::shake;
use crate::sys::library::Library;
use crate::sys::panics::catching_panics;
use crate::sys::{sabotage, settings};
use exports::EXPORTS;

/// Where one trampoline leads.
#[repr(C)]
pub struct Trampoline {
    /// For an exported one. It ends in a zero.
    name: &'static str,
    target: AtomicUsize,
    call: OnceLock<EntryPoint>,
}

struct EntryPoint {
    /// Without a version's suffix.
    name: Box<[u8]>,
    effect: Effect,
    /// Among a thread's last calls.
    number: Option<u16>,
}

impl Trampoline {
    const fn new(name: &'static str) -> Self {
        Self { name, target: AtomicUsize::new(0), call: OnceLock::new() }
    }

    fn lead_to(&self, name: &CStr, target: usize) {
        self.call.get_or_init(|| EntryPoint {
            name: table::family(name).into(),
            effect: effects::of(name.to_bytes()),
            number: recorded::number_of(name),
        });
        self.target.store(target, Release);
    }

    /// Another interposer's function, else the driver's, else zero.
    pub fn next(&self) -> usize {
        if self.target.load(Acquire) == 0
            && let Ok(name) = CStr::from_bytes_with_nul(self.name.as_bytes())
        {
            self.lead_to(name, crate::sys::os::keeping_errno(|| Library::after_shim(name)));
        }
        self.target.load(Acquire)
    }
}

/// `arguments` is where those on the stack begin.
extern "C" fn route(trampoline: &'static Trampoline, arguments: usize) -> usize {
    extern "C" fn missing() -> Status {
        Status::NOT_INITIALIZED
    }
    let target = trampoline.next();
    catching_panics(|| {
        sabotage::point("trampoline");
        let call = trampoline.call.get().map(|it| (&*it.name, it.effect));
        let (name, effect) = call.unwrap_or((b"an unknown call", Effect::Flush));
        autograph::before_other_call(name, effect);
    });
    trampoline.call.get().inspect(|call| delay(&call.name));
    match trampoline.call.get().and_then(|call| call.number) {
        _ if target == 0 => missing as *const () as usize,
        Some(number) => recorded::enter(number, target, arguments),
        None => target,
    }
}

/// Comes before an entry point that is not followed.
#[inline]
pub fn delay(name: &[u8]) {
    if settings::delays().is_some() {
        with_thread(|thread| {
            direct_links::redirect_new();
            shake::before_call(&mut thread.out, name, None)
        });
    }
}

/// Saves the arguments, calls [`route`] and jumps. The trampoline's address comes in a register that no call uses for an argument.
#[unsafe(naked)]
unsafe extern "C" fn enter() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc",
        "sub rsp, 184", ".cfi_adjust_cfa_offset 184",
        ".irp n,0,1,2,3,4,5,6,7", "movups [rsp + 16 * \\n], xmm\\n", ".endr",
        "mov [rsp + 128], rdi", "mov [rsp + 136], rsi", "mov [rsp + 144], rdx", "mov [rsp + 152], rcx",
        "mov [rsp + 160], r8", "mov [rsp + 168], r9", "mov [rsp + 176], rax",
        "mov rdi, r11", "lea rsi, [rsp + 192]", "call {route}", "mov r11, rax",
        ".irp n,0,1,2,3,4,5,6,7", "movups xmm\\n, [rsp + 16 * \\n]", ".endr",
        "mov rdi, [rsp + 128]", "mov rsi, [rsp + 136]", "mov rdx, [rsp + 144]", "mov rcx, [rsp + 152]",
        "mov r8, [rsp + 160]", "mov r9, [rsp + 168]", "mov rax, [rsp + 176]",
        "add rsp, 184", ".cfi_adjust_cfa_offset -184",
        "jmp r11",
        ".cfi_endproc",
        route = sym route,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "stp x29, x30, [sp, #-224]!",
        "stp x0, x1, [sp, #16]", "stp x2, x3, [sp, #32]", "stp x4, x5, [sp, #48]", "stp x6, x7, [sp, #64]",
        "str x8, [sp, #80]",
        "stp q0, q1, [sp, #96]", "stp q2, q3, [sp, #128]", "stp q4, q5, [sp, #160]", "stp q6, q7, [sp, #192]",
        "mov x0, x9", "add x1, sp, #224", "bl {route}", "mov x16, x0",
        "ldp x0, x1, [sp, #16]", "ldp x2, x3, [sp, #32]", "ldp x4, x5, [sp, #48]", "ldp x6, x7, [sp, #64]",
        "ldr x8, [sp, #80]",
        "ldp q0, q1, [sp, #96]", "ldp q2, q3, [sp, #128]", "ldp q4, q5, [sp, #160]", "ldp q6, q7, [sp, #192]",
        "ldp x29, x30, [sp], #224",
        "br x16",
        route = sym route,
    );
}

/// The instructions that jump to `{enter}` with the trampoline at the given address. They take at most
/// `STUB_BYTES`.
#[cfg(target_arch = "x86_64")]
macro_rules! stub {
    ($trampoline:literal) => {
        concat!("lea r11, [rip + ", $trampoline, "]\n jmp {enter}")
    };
}
#[cfg(target_arch = "aarch64")]
macro_rules! stub {
    ($trampoline:literal) => {
        concat!("adrp x9, ", $trampoline, "\n add x9, x9, :lo12:", $trampoline, "\n b {enter}")
    };
}
use stub;

const STUB_BYTES: usize = 16;
/// A driver has some 700 entry points, and most have a hook or need nothing.
const SPARES: usize = 1024;

static SPARE: [Trampoline; SPARES] = [const { Trampoline::new("") }; SPARES];

global_asm!(
    ".pushsection .text.graphwarden_spare_stubs,\"ax\",@progbits",
    ".balign {bytes}",
    ".globl graphwarden_spare_stubs", ".hidden graphwarden_spare_stubs", "graphwarden_spare_stubs:",
    ".set .Lspare, 0",
    ".rept {count}",
    stub!("{spare} + .Lspare"), ".balign {bytes}",
    ".set .Lspare, .Lspare + {size}",
    ".endr",
    ".popsection",
    spare = sym SPARE, enter = sym enter,
    count = const SPARES, bytes = const STUB_BYTES, size = const size_of::<Trampoline>(),
);

unsafe extern "C" {
    fn graphwarden_spare_stubs();
}

pub fn look_up() {
    EXPORTS.iter().for_each(|(trampoline, _)| _ = trampoline.next());
}

/// The exported one of that name, and its address.
pub fn by_name(name: &CStr) -> Option<(&'static Trampoline, usize)> {
    let name = name.to_bytes_with_nul();
    let (trampoline, export) = effects::is_driver_style(name)
        .then(|| EXPORTS.iter().find(|(trampoline, _)| trampoline.name.as_bytes() == name))??;
    Some((trampoline, *export as usize))
}

/// Whether an entry point that has no hook needs one.
pub fn is_needed(name: &CStr) -> bool {
    // cudart checks what it gets from this one.
    (settings::delays().is_some() && name != c"cuGetExportTable")
        || recorded::number_of(name).is_some()
        || (autograph::is_wanted() && effects::of(name.to_bytes()) != Effect::None)
}

/// What to give the program in place of the driver's function at `address`.
pub fn handed_out(name: &CStr, address: usize) -> usize {
    let stubs = graphwarden_spare_stubs as *const () as usize;
    let is_ours = || {
        (stubs..stubs + SPARES * STUB_BYTES).contains(&address)
            || EXPORTS.iter().any(|(_, export)| *export as usize == address)
    };
    if !is_needed(name) || is_ours() {
        return address;
    }
    // With no lock, which a forked child could find taken. Two threads may take a spare each.
    let is_its =
        |spare: &Trampoline| match spare.target.compare_exchange(0, address, AcqRel, Acquire) {
            Ok(_) => {
                spare.lead_to(name, address);
                true
            }
            Err(target) => target == address && spare.call.get().is_some(),
        };
    let Some(index) = SPARE.iter().position(is_its) else {
        autograph::stop("the program asked for more entry points than there are trampolines");
        return address;
    };
    stubs + index * STUB_BYTES
}
