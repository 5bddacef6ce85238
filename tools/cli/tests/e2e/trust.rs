//! Clients that are not to be trusted harm nobody else.

use std::fs::{self, File};
use std::io::{IoSlice, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use graphwarden_core::event::{Event, KernelNamed};
use graphwarden_core::hash::{KernelId, mix};
use graphwarden_core::ring::{Region, Shape};
use graphwarden_core::settings::ATTACH_REQUEST;
use graphwarden_core::wire::Frame;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

use crate::service::{client, tell, with_client};
use crate::support::{Launch, PATIENCE, ReportExt, Sandbox, eventually};

/// Where the first ring's head and tail are, in bytes, and where the rings' words begin if there is one.
const HEAD: u64 = 8 * 32;
const TAIL: u64 = 8 * 48;
const DATA: u64 = 8 * 64;

/// One ring, full of events of 32 bytes.
fn rings(ring_words: usize, is_sealed: bool) -> File {
    let shape = Shape { rings: 1, ring_words };
    let words = Vec::from_iter((0..shape.words().unwrap()).map(|_| AtomicU64::new(0)));
    let mut writer = Region::create(&words, shape).unwrap().claim().unwrap();
    for number in 0..ring_words as u64 / 4 {
        writer.push(&Frame::of(&Event::new(
            number,
            KernelNamed { kernel: KernelId(number) },
            b"name",
        )));
    }
    let mut file = File::from(
        memfd_create(c"rings", MFdFlags::MFD_ALLOW_SEALING | MFdFlags::MFD_CLOEXEC).unwrap(),
    );
    file.write_all(&Vec::from_iter(words.iter().flat_map(|word| word.load(Relaxed).to_le_bytes())))
        .unwrap();
    if is_sealed {
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK)).unwrap();
    }
    file
}

fn attach(sandbox: &Sandbox, file: &File) -> UnixStream {
    let daemon = UnixStream::connect(sandbox.socket()).unwrap();
    let rights = [file.as_raw_fd()];
    let (text, control) = ([IoSlice::new(ATTACH_REQUEST)], [ControlMessage::ScmRights(&rights)]);
    sendmsg::<()>(daemon.as_raw_fd(), &text, &control, MsgFlags::empty(), None).unwrap();
    daemon
}

fn last_words(mut daemon: UnixStream) -> String {
    let mut text = String::new();
    daemon.set_read_timeout(Some(PATIENCE)).unwrap();
    daemon.read_to_string(&mut text).unwrap();
    text
}

/// Moves the head a whole ring past the tail.
fn refill(file: &File, ring_words: u64) {
    let mut tail = [0; 8];
    file.read_exact_at(&mut tail, TAIL).unwrap();
    file.write_all_at(&(u64::from_le_bytes(tail) + ring_words).to_le_bytes(), HEAD).unwrap();
}

#[track_caller]
fn assert_others_are_served(sandbox: &Sandbox) {
    let mut honest = client(sandbox, &[]);
    tell(&mut honest, "replay 100", 1);
    tell(&mut honest, "race", 2);
    let report = sandbox.await_report(|report| !report.all("alloc-not-ordered").is_empty());
    let own = &report.processes.iter().find(|it| it.status.pid == honest.pid()).unwrap().status;
    assert_eq!((own.totals.graph_launches, own.dropped), (101, 0));
}

#[test]
fn memory_that_could_shrink_or_is_not_rings_is_refused() {
    let sandbox = with_client();
    let _daemon = sandbox.daemon(&[]);
    let unsealed = rings(64, false);
    let connection = attach(&sandbox, &unsealed);
    unsealed.set_len(0).unwrap();
    assert!(last_words(connection).contains("sealed against shrinking"));
    assert!(
        last_words(attach(&sandbox, &File::open("/dev/null").unwrap())).contains("memory file")
    );
    let foreign = rings(64, true);
    foreign.write_all_at(b"GWRINGS9", 0).unwrap();
    assert!(last_words(attach(&sandbox, &foreign)).contains("this daemon's version"));
    assert_others_are_served(&sandbox);
}

#[test]
fn a_client_that_writes_garbage_is_cut_off() {
    let sandbox = with_client();
    let _daemon = sandbox.daemon(&[]);
    let file = rings(4096, true);
    file.write_all_at(&Vec::from_iter((0..4096).flat_map(|at| mix(at, 1).to_le_bytes())), DATA)
        .unwrap();
    let connection = attach(&sandbox, &file);
    sandbox.await_report(|report| {
        refill(&file, 4096);
        report.coverage.gaps.iter().any(|gap| gap.contains("wrote over"))
    });
    assert_eq!(last_words(connection), "");
    assert_others_are_served(&sandbox);
}

#[test]
fn a_flood_of_events_and_requests_starves_nobody() {
    let sandbox = with_client();
    let daemon = sandbox.daemon(&[]);
    let (file, is_over) = (rings(1 << 17, true), AtomicBool::new(false));
    let _connections = [(); 3].map(|()| attach(&sandbox, &file));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                refill(&file, 1 << 17);
                sandbox.ask("{\"request\":\"histograms\"}\n");
            }
        });
        let served = std::panic::catch_unwind(|| assert_others_are_served(&sandbox));
        is_over.store(true, Relaxed);
        served.unwrap();
    });
    assert_eq!(
        sandbox.status().processes.len(),
        2,
        "one file is one process, however often it is sent"
    );
    assert!(daemon.memory()[1] < 200.0, "{:?}", daemon.memory());
}

fn allow_descriptors() {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard.min(8192), hard).unwrap();
}

#[test]
fn clients_that_stall_lose_their_places_to_those_that_ask() {
    allow_descriptors();
    let sandbox = with_client();
    let daemon = sandbox.daemon(&[]);
    let mut stalled =
        Vec::from_iter((0..300).map(|_| UnixStream::connect(sandbox.socket()).unwrap()));
    assert_others_are_served(&sandbox);
    // One that had been waited for would have been told that its time was up.
    assert_eq!(last_words(stalled.remove(0)), "");
    daemon.terminate().ok();
}

#[test]
fn processes_past_the_limit_are_refused() {
    allow_descriptors();
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon(&[]);
    let mut connections = Vec::new();
    // A busy daemon hangs up on those past its limit on connections. Unlike a shim, these would not come back.
    for attached in (128..=1024).step_by(128) {
        connections.resize_with(attached, || attach(&sandbox, &rings(8, true)));
        eventually("all to show", || (sandbox.status().processes.len() == attached).then_some(()));
    }
    assert!(last_words(attach(&sandbox, &rings(8, true))).contains("1024 processes"));
}

#[test]
fn another_user_is_served_only_through_the_daemons_group() {
    let sandbox = Sandbox::new();
    if !sandbox.can("command -v socat && setpriv --reuid 4001 --regid 4001 --groups 4002 true") {
        return;
    }
    let open = |path, mode| fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
    let ask = |groups: &str| {
        let user = format!("setpriv --reuid 4001 {groups}");
        let script =
            format!(r#"echo '{{"request":"status"}}' | {user} socat -s -t 60 - UNIX:daemon.sock"#);
        sandbox.command("sh", &["-c", &script]).ran().stdout
    };
    open(sandbox.path(""), 0o755);
    let private = sandbox.daemon(&[]);
    // Even with the file open to all, the credentials decide.
    open(sandbox.socket(), 0o666);
    assert!(ask("--regid 4001 --groups 4002").contains("another user"));
    private.terminate().ok();

    let _shared = sandbox.daemon(&["--group", "4002"]);
    let file = fs::metadata(sandbox.socket()).unwrap();
    assert_eq!((file.mode() & 0o777, file.gid()), (0o660, 4002));
    assert!(ask("--regid 4001 --groups 4002").contains("\"processes\""));
    assert!(ask("--regid 4002 --clear-groups").contains("\"processes\""));
    open(sandbox.socket(), 0o666);
    assert!(ask("--regid 4001 --clear-groups").contains("group 4002"));
}
