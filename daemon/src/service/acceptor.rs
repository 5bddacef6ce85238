//! Accepts connections, and serves each on a thread of its own.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::seats::{Client, Seats};

const MOST_CONNECTIONS: usize = 256;
/// An honest client has asked long before this.
const FAIR_STAY: Duration = Duration::from_millis(250);
const LAST_PATIENCE: Duration = Duration::from_secs(1);
const STACK_BYTES: usize = 512 << 10;

/// Whether `stopped` has closed, after waiting for that or for `other`.
pub fn has_stopped(stopped: &UnixStream, other: Option<BorrowedFd>, wait: PollTimeout) -> bool {
    let watched = std::iter::once(stopped.as_fd()).chain(other);
    let mut watched = Vec::from_iter(watched.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
    poll(&mut watched, wait).is_ok() && watched[0].any() == Some(true)
}

/// Returns once `stopped` closes and every connection made before that has been served. `accept`
/// must not block. What `serve` gives back is done without a seat.
pub fn accept_all<C, Rest>(
    listener: BorrowedFd,
    stopped: &UnixStream,
    accept: impl Fn() -> io::Result<C>,
    serve: impl Fn(&Arc<C>) -> Option<Rest> + Sync,
) where
    C: AsFd + Send + Sync + 'static,
    Rest: FnOnce(),
{
    let seats = Seats::new(MOST_CONNECTIONS, FAIR_STAY);
    thread::scope(|scope| {
        // A client that keeps connecting must not keep the daemon from stopping.
        let (mut stopping, mut stragglers) = (false, 16 * MOST_CONNECTIONS);
        while stragglers > 0 {
            match accept().map(Arc::new) {
                Ok(client) => {
                    let (seat, serve) = (seats.take(Arc::clone(&client) as Client), &serve);
                    // Without a thread, the client is hung up on.
                    let _ = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(
                        scope,
                        move || {
                            let rest = serve(&client);
                            drop(seat);
                            rest.into_iter().for_each(|rest| rest());
                        },
                    );
                    stragglers -= usize::from(has_stopped(stopped, None, PollTimeout::ZERO));
                }
                Err(_) if stopping => break,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    stopping = has_stopped(stopped, Some(listener), PollTimeout::NONE)
                }
                // Out of descriptors, for now.
                Err(_) => stopping = has_stopped(stopped, None, 10u8.into()),
            }
        }
        seats.clear(LAST_PATIENCE);
    });
}
