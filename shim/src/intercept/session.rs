//! What the shim does when it is loaded, at `cuInit`, after a panic, and at `exit` and `fork`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, Once};

use graphwarden_core::event::{GapKind, ProcessStarted};
use graphwarden_core::flight::ExitCall;

use super::attachment::Attachment;
use super::entry::with_thread;
use super::{libc_hooks, table, trampolines};
use crate::autograph::{self, Interposition};
use crate::cuda::driver;
use crate::state::context;
use crate::sys::panics::{self, catching_panics};
use crate::sys::{command_line, daemon_socket, lock, os, phase, python, sabotage, settings};
use crate::telemetry::{EventWriter, privacy, process_info, shared_memory};

/// cudart asks for its entry points before `cuInit`, when no event can be sent yet.
static UNKNOWN_ENTRY_POINTS: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// Reads the settings and the command line before the program can change them, and looks up the
/// functions that may first be called where a lookup is not safe. It does nothing else.
#[ctor::ctor(unsafe)]
fn on_load() {
    panics::on_panic(stop);
    // The library has its own copy of `std`, so a Rust program's hook is not touched.
    std::panic::set_hook(Box::new(|panic| {
        static IS_SAID: AtomicBool = AtomicBool::new(false);
        if !phase::is_off() && !IS_SAID.swap(true, Relaxed) {
            let line = format!("the shim failed and now passes calls through: {panic}");
            os::keeping_errno(|| os::say(&line.replace('\n', " ")));
        }
    }));
    settings::load();
    privacy::load();
    if cfg!(feature = "sabotage") {
        sabotage::chosen();
    }
    command_line::save();
    libc_hooks::look_up();
    super::nvtx::on_load();
}

pub fn start() {
    if phase::is_idle() {
        os::uncancelled(start_once);
    }
}

fn start_once() {
    static STARTED: Once = Once::new();
    // Symbol lookups take the loader's lock, so they stay outside the `Once`.
    let process = ProcessStarted {
        pid: std::process::id(),
        driver_version: driver::version(),
        simulated: driver::is_simulated().into(),
        repairs: settings::repairs(),
    };
    let describes_parameters = driver::describes_parameters();
    os::keeping_errno(|| catching_panics(|| _ = (table::look_up(), python::look_up())));
    STARTED.call_once(|| {
        os::keeping_errno(|| catching_panics(|| begin(&process, describes_parameters)))
    });
    if phase::is_on() {
        let interposition = Interposition {
            is_intercepted: |name| {
                table::by_name(name).is_some() || trampolines::by_name(name).is_some()
            },
            is_also_intercepted_by_another: table::is_interposed,
        };
        os::keeping_errno(|| catching_panics(|| autograph::start(interposition)));
        os::keeping_errno(|| catching_panics(trampolines::direct_links::redirect_new));
        os::keeping_errno(|| catching_panics(super::pytorch::start));
        os::keeping_errno(|| catching_panics(super::record_function::start));
    }
}

fn begin(process: &ProcessStarted, describes_parameters: bool) {
    sabotage::point("start");
    settings::report_errors();
    privacy::start();
    table::number_hooks();
    shared_memory::create(table::names().chain(trampolines::recorded::names()));
    os::at_quick_exit(exiting_quickly);
    let attachment = Attachment::begin(settings::socket());
    os::at_exit_and_fork(exiting, forked);
    let mut out = EventWriter::new();
    out.count_call();
    process_info::send_once(&mut out, *process, &os::program_name());
    process_info::label(&mut out);
    if !describes_parameters {
        out.gap(GapKind::NO_PARAMETER_INFO, b"");
    }
    let unknown = lock(&UNKNOWN_ENTRY_POINTS);
    unknown.iter().for_each(|name| out.gap(GapKind::UNKNOWN_ENTRY_POINT, name));
    super::cupy::report_gap(&mut out);
    super::python_api::report_early_gap(&mut out);
    phase::turn_on();
    if daemon_socket::has_memory_file() {
        attachment.start_thread(out);
    }
}

#[cold]
fn stop() {
    // First, since calls that are passed through flush nothing.
    let _ = std::panic::catch_unwind(|| autograph::stop("the shim failed"));
    if phase::turn_off() {
        EventWriter::new().gap(GapKind::STOPPED, b"");
    }
}

pub fn unknown_entry_point(name: &[u8]) {
    let mut unknown = lock(&UNKNOWN_ENTRY_POINTS);
    if !unknown.iter().any(|known| known == name) {
        unknown.push(name.to_vec());
        with_thread(|thread| thread.out.gap(GapKind::UNKNOWN_ENTRY_POINT, name));
    }
}

/// Sends the runs of launches that are still open, since the program never waited for them.
extern "C" fn exiting() {
    shared_memory::record_exit(ExitCall::Exit);
    with_thread(|thread| {
        autograph::stop("");
        context::all_streams().iter().for_each(|stream| stream.flush(&mut thread.out))
    });
}

extern "C" fn exiting_quickly() {
    shared_memory::record_exit(ExitCall::Exit);
}

/// CUDA does not work in the child of a process that has initialised it.
extern "C" fn forked() {
    phase::turn_off();
    autograph::forked();
    daemon_socket::close_in_child();
}
