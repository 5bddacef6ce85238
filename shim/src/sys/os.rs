//! The few services that the shim takes from the C library.

use std::io::Write;

use graphwarden_core::event::ThreadId;

/// Nanoseconds of the monotonic clock, read without a system call.
#[inline(never)]
pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn thread_id() -> ThreadId {
    // SAFETY: the call takes nothing and cannot fail. glibc before 2.30 has no wrapper.
    ThreadId(unsafe { libc::syscall(libc::SYS_gettid) } as u32)
}

/// The name of any thread of this process, padded with zeros. Safe in a signal handler.
pub fn thread_name(thread: ThreadId) -> Option<[u8; 16]> {
    let mut name = [0u8; 16];
    if thread == thread_id() {
        // SAFETY: the kernel writes at most 16 bytes.
        return (unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) } == 0).then_some(name);
    }
    // The kernel ends it with a newline.
    let newline = read_of_thread(thread, "comm", &mut name)?.len().checked_sub(1)?;
    name[newline] = 0;
    Some(name)
}

/// Whether a signal or a debugger has stopped a thread of this process.
pub fn is_stopped(thread: ThreadId) -> bool {
    let mut text = [0; 64];
    // The state follows the name, which may hold anything.
    let stat = read_of_thread(thread, "stat", &mut text).unwrap_or_default();
    matches!(stat.rsplit(|&byte| byte == b')').next(), Some([b' ', b'T' | b't', ..]))
}

/// The start of one of a thread's files in `/proc`. Safe in a signal handler.
pub fn read_of_thread<'a>(thread: ThreadId, file: &str, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let mut path = [0u8; 40];
    write!(&mut path[..39], "/proc/self/task/{}/{file}", thread.0).ok()?;
    // Bare system calls, since the C library's would act on a pending `pthread_cancel`.
    // SAFETY: the path ends in zeros, the buffer is passed with its size, and the descriptor is new.
    let read = unsafe {
        let flags = libc::O_RDONLY | libc::O_CLOEXEC;
        let file = libc::syscall(libc::SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags);
        if file < 0 {
            return None;
        }
        let read = libc::syscall(libc::SYS_read, file, buffer.as_mut_ptr(), buffer.len());
        libc::syscall(libc::SYS_close, file);
        read
    };
    buffer.get(..usize::try_from(read).ok()?)
}

/// Reads this process's memory by way of the kernel, which fails where a load would fault.
pub fn read_memory(address: u64, words: &mut [u64]) -> Option<()> {
    let iov_len = size_of_val(words);
    let [to, from] =
        [words.as_mut_ptr().cast(), address as _].map(|iov_base| libc::iovec { iov_base, iov_len });
    // SAFETY: the buffer is passed with its size, and the kernel checks the other range.
    let read = unsafe { libc::process_vm_readv(thread_id().0 as i32, &to, 1, &from, 1, 0) };
    (read == iov_len as isize).then_some(())
}

/// By the bare system call, which is no cancellation point. A signal may cut it short.
pub fn sleep_in_handler(nanoseconds: u64) {
    let (seconds, rest) = (nanoseconds / 1_000_000_000, nanoseconds % 1_000_000_000);
    let pause = libc::timespec { tv_sec: seconds as _, tv_nsec: rest as _ };
    // SAFETY: the pointer is to a local.
    unsafe { libc::syscall(libc::SYS_nanosleep, &pause, std::ptr::null_mut::<libc::timespec>()) };
}

/// The file name that the program was started by, or the title that it has taken since.
pub fn program_name() -> Vec<u8> {
    super::command_line::label().name
}

pub fn page_bytes() -> usize {
    // SAFETY: the call takes a constant.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub fn user_id() -> u32 {
    // SAFETY: the call takes nothing and cannot fail.
    unsafe { libc::geteuid() }
}

/// Writes one line to stderr. Unlike `eprintln!` it cannot panic.
pub fn say(line: &str) {
    let line = format!("graphwarden: {line}\n");
    // SAFETY: the pointer and length are those of a live string.
    uncancelled(|| unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) });
}

/// A pending `pthread_cancel` would unwind from a system call in `work`, and end the process.
pub fn uncancelled<T>(work: impl FnOnce() -> T) -> T {
    unsafe extern "C" {
        fn pthread_setcancelstate(state: i32, before: &mut i32) -> i32;
    }
    const DISABLE: i32 = 1;
    let mut before = 0;
    // SAFETY: both states are valid ones.
    unsafe {
        pthread_setcancelstate(DISABLE, &mut before);
        let result = work();
        pthread_setcancelstate(before, &mut 0);
        result
    }
}

/// Where one thread's `errno` is. It cannot be sent to another.
#[derive(Clone, Copy)]
pub struct Errno(*mut std::ffi::c_int);

impl Errno {
    pub fn own() -> Self {
        // SAFETY: the call takes nothing and cannot fail.
        Self(unsafe { libc::__errno_location() })
    }

    #[inline(always)]
    pub fn keep<T>(self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the location is this thread's own and lives as long as it does.
        unsafe {
            let saved = *self.0;
            let result = work();
            *self.0 = saved;
            result
        }
    }
}

pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    Errno::own().keep(work)
}

/// Runs `other` on a thread of its own during `own`, or afterwards if no thread can be started.
pub fn in_parallel<A, B: Send>(own: impl FnOnce() -> A, other: impl Fn() -> B + Sync) -> (A, B) {
    const STACK_BYTES: usize = 1 << 20;
    // Joining is a cancellation point.
    uncancelled(|| {
        std::thread::scope(|scope| {
            let thread =
                std::thread::Builder::new().name("gw-analysis".into()).stack_size(STACK_BYTES);
            let thread = with_signals_blocked(|| thread.spawn_scoped(scope, &other));
            let first = own();
            let second = thread.map_or_else(|_| Ok(other()), |thread| thread.join());
            (first, second.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    })
}

/// Starts a thread of the shim's own. Says whether it could.
pub fn spawn(name: &str, work: fn()) -> bool {
    const STACK_BYTES: usize = 1 << 20;
    let thread = std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES);
    with_signals_blocked(|| thread.spawn(move || super::panics::catching_panics(work))).is_ok()
}

/// A thread that `work` starts will take none of the program's signals.
pub fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: zeros are a valid set, and the pointers are to locals.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        result
    }
}

pub fn at_exit_and_fork(exiting: extern "C" fn(), in_child: extern "C" fn()) {
    super::forks::watch();
    // SAFETY: both functions stay mapped, as the library cannot be unloaded.
    unsafe {
        libc::atexit(exiting);
        libc::pthread_atfork(None, None, Some(in_child));
    }
}

pub fn at_quick_exit(exiting: extern "C" fn()) {
    unsafe extern "C" {
        fn at_quick_exit(function: extern "C" fn()) -> std::ffi::c_int;
    }
    // SAFETY: the function stays mapped, as the library cannot be unloaded.
    unsafe { at_quick_exit(exiting) };
}
