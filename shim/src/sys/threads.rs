//! What the process's threads are blocked in, as the kernel shows it.

use graphwarden_core::event::ThreadId;
use libc::c_long;

use super::os;

/// The system call that a thread sleeps in, with its first four arguments.
fn blocked_in(thread: ThreadId) -> Option<(c_long, [u64; 4])> {
    let mut buffer = [0; 128];
    let text = str::from_utf8(os::read_of_thread(thread, "syscall", &mut buffer)?).ok()?;
    let (call, arguments) = text.split_once(' ')?;
    let arguments = arguments.split(' ').take(4);
    let arguments = arguments.filter_map(|it| u64::from_str_radix(it.strip_prefix("0x")?, 16).ok());
    Some((call.parse().ok()?, Vec::from_iter(arguments).try_into().ok()?))
}

/// Whether it is blocked until a socket, a pipe, a terminal or a message queue has something for it.
pub fn awaits_input(thread: ThreadId) -> bool {
    let Some((call, [first, second, ..])) = blocked_in(thread) else { return false };
    // With no descriptors, `poll` and `select` are ways to sleep.
    match call {
        libc::SYS_accept | libc::SYS_accept4 | libc::SYS_mq_timedreceive | libc::SYS_msgrcv => true,
        libc::SYS_recvfrom | libc::SYS_recvmsg | libc::SYS_recvmmsg => true,
        libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2 => true,
        libc::SYS_read | libc::SYS_readv => {
            std::fs::metadata(format!("/proc/thread-self/fd/{first}")).is_ok_and(|it| !it.is_file())
        }
        libc::SYS_ppoll => second != 0,
        libc::SYS_pselect6 => first != 0,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => true,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll => second != 0,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_select => first != 0,
        _ => false,
    }
}

/// Whether only another of the process's threads can wake it.
pub fn is_parked(thread: ThreadId) -> bool {
    let is_private = |operation| operation as i32 & libc::FUTEX_PRIVATE_FLAG != 0;
    matches!(blocked_in(thread), Some((libc::SYS_futex, [_, operation, _, 0])) if is_private(operation))
}

/// All but the shim's and the driver's, which are known by their names.
pub fn of_program() -> impl Iterator<Item = ThreadId> {
    let entries = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let all = entries.filter_map(|entry| Some(ThreadId(entry.file_name().to_str()?.parse().ok()?)));
    let others = [&b"graphwarden\0"[..], b"gw-", b"cuda-EvtHandlr", b"cuda0"];
    all.filter(move |&thread| {
        os::thread_name(thread).is_some_and(|name| !others.iter().any(|it| name.starts_with(it)))
    })
}
