//! The shim's life in a process: idle until `cuInit` succeeds, then on until it fails or forks.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Mutex, Once, OnceLock};

use graphwarden_core::event::{GapKind, ProcessStarted};
use graphwarden_core::flight::{Board, Parting};
use graphwarden_core::ring::{Region, Writer};
use graphwarden_core::settings::{self, AutoGraph, BadSetting, Repairs};

use crate::attachment::Attachment;
use crate::boundary::entry::{shielded, with_thread};
use crate::boundary::link::memory::SharedMemory;
use crate::boundary::{driver, link, os, python, table};
use crate::objects::context;
use crate::thread::Out;
use crate::{auto, introductions, listings, lock, sabotage};

const IDLE: u8 = 0;
const ON: u8 = 1;
const OFF: u8 = 2;

static STATE: AtomicU8 = AtomicU8::new(IDLE);
static MEMORY: OnceLock<SharedMemory> = OnceLock::new();
/// With the process that it is of. A forked child shares the memory, and must not write it.
static BOARD: OnceLock<(Board<'static>, u32)> = OnceLock::new();
/// cudart asks for its entry points before `cuInit`, when there is nobody to tell yet.
static UNKNOWN_ENTRY_POINTS: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

struct Settings {
    socket: Option<PathBuf>,
    repairs: Result<Repairs, BadSetting>,
    auto_graph: Result<AutoGraph, BadSetting>,
}

/// What the library does when it is loaded.
pub fn load() {
    // The library has its own copy of `std`, so a Rust program's hook is not touched.
    std::panic::set_hook(Box::new(|panic| {
        if STATE.load(Ordering::Acquire) != OFF {
            let line = format!("the shim failed and now passes calls through: {panic}");
            os::keeping_errno(|| os::say(&line.replace('\n', " ")));
        }
    }));
    settings();
    listings::privacy::load();
    if cfg!(feature = "sabotage") {
        sabotage::chosen();
    }
}

fn settings() -> &'static Settings {
    static SETTINGS: OnceLock<Settings> = OnceLock::new();
    SETTINGS.get_or_init(|| Settings {
        socket: std::env::var_os(settings::SOCKET)
            .filter(|path| !path.is_empty())
            .map(PathBuf::from),
        repairs: Repairs::from_environment(std::env::var_os),
        auto_graph: AutoGraph::from_environment(std::env::var_os),
    })
}

pub fn repairs() -> Repairs {
    *settings().repairs.as_ref().unwrap_or(&Repairs::EDGES)
}

pub fn auto_graph() -> AutoGraph {
    *settings().auto_graph.as_ref().unwrap_or(&AutoGraph::Off)
}

#[inline]
pub fn is_on() -> bool {
    STATE.load(Ordering::Acquire) == ON
}

/// The rings, unless there was no shared memory to be had.
pub fn region() -> Option<&'static Region<'static>> {
    MEMORY.get().map(|memory| &memory.region)
}

pub fn claim_ring() -> Option<Writer<'static>> {
    MEMORY.get()?.claim()
}

/// For callers that run only while the shim is on.
#[inline]
pub fn board() -> Option<&'static Board<'static>> {
    BOARD.get().map(|(board, _)| board)
}

/// For callers that may be in a signal handler, or in a child of `fork` or `vfork`.
pub fn own_board() -> Option<&'static Board<'static>> {
    BOARD.get().filter(|(_, pid)| *pid == std::process::id()).map(|(board, _)| board)
}

/// Lets the daemon tell this end from a kill, where the kernel does not say.
pub fn part(parting: Parting) {
    if let Some(board) = own_board() {
        board.set_parting(parting);
    }
}

pub fn start() {
    if STATE.load(Ordering::Acquire) == IDLE {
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
        repairs: repairs(),
    };
    let describes_parameters = driver::describes_parameters();
    os::keeping_errno(|| shielded(|| _ = (table::look_up(), python::look_up())));
    STARTED.call_once(|| os::keeping_errno(|| shielded(|| begin(&process, describes_parameters))));
    if is_on() {
        os::keeping_errno(|| shielded(auto::start));
    }
}

fn begin(process: &ProcessStarted, describes_parameters: bool) {
    sabotage::point("start");
    if let Err(cause) = &settings().repairs {
        os::say(&format!("{cause}. Going on with the default repair."));
    }
    if let Err(cause) = &settings().auto_graph {
        os::say(&format!("{cause}. Going on without it."));
    }
    listings::privacy::start();
    table::number_hooks();
    if let Some(memory) = SharedMemory::create() {
        if let Some(board) = Board::create(memory.board, table::names()) {
            BOARD.get_or_init(|| (board, process.pid));
            os::at_quick_exit(exiting_quickly);
        }
        MEMORY.get_or_init(|| memory);
    }
    let attachment = Attachment::begin(settings().socket.as_ref());
    os::at_exit_and_fork(exiting, forked);
    let mut out = Out::new();
    out.count_call();
    introductions::tell(&mut out, *process, &os::program_name());
    introductions::label(&mut out);
    if !describes_parameters {
        out.gap(GapKind::NO_PARAMETER_INFO, b"");
    }
    let unknown = lock(&UNKNOWN_ENTRY_POINTS);
    unknown.iter().for_each(|name| out.gap(GapKind::UNKNOWN_ENTRY_POINT, name));
    // A hook may have failed meanwhile.
    let _ = STATE.compare_exchange(IDLE, ON, Ordering::AcqRel, Ordering::Acquire);
    if link::has_file() {
        attachment.keep(out);
    }
}

#[cold]
pub fn stop() {
    // First, since calls that are passed through flush nothing.
    let _ = std::panic::catch_unwind(|| auto::stop("the shim failed"));
    if STATE.swap(OFF, Ordering::AcqRel) == ON {
        Out::new().gap(GapKind::STOPPED, b"");
    }
}

pub fn unknown_entry_point(name: &[u8]) {
    let mut unknown = lock(&UNKNOWN_ENTRY_POINTS);
    if !unknown.iter().any(|known| known == name) {
        unknown.push(name.to_vec());
        with_thread(|thread| thread.out.gap(GapKind::UNKNOWN_ENTRY_POINT, name));
    }
}

/// Launches that the program never waited for are still being folded.
extern "C" fn exiting() {
    part(Parting::Exit);
    with_thread(|thread| {
        auto::stop("");
        context::all_streams().iter().for_each(|stream| stream.flush(&mut thread.out))
    });
}

extern "C" fn exiting_quickly() {
    part(Parting::Exit);
}

/// CUDA does not work in the child of a process that has initialised it.
extern "C" fn forked() {
    STATE.store(OFF, Ordering::Release);
    auto::forked();
    link::close_in_child();
}
