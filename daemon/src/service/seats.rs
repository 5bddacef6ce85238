//! A limit on the clients that are served at once, which a stalled client cannot hog.

use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::socket::{Shutdown, shutdown};

pub type Client = Arc<dyn AsFd + Send + Sync>;

pub struct Seats {
    most: usize,
    /// Once all are taken, a client that has had its seat this long is hung up on.
    fair_stay: Duration,
    /// The oldest first.
    taken: Mutex<VecDeque<(Instant, Client)>>,
    vacated: Condvar,
}

pub struct Seat<'a> {
    seats: &'a Seats,
    client: Client,
}

fn hang_up(client: &Client) {
    // It may have gone by itself.
    let _ = shutdown(client.as_fd().as_raw_fd(), Shutdown::Both);
}

impl Seats {
    pub fn new(most: usize, fair_stay: Duration) -> Self {
        Self { most, fair_stay, taken: Mutex::default(), vacated: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<(Instant, Client)>> {
        self.taken.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take(&self, client: Client) -> Seat<'_> {
        let mut taken = self.lock();
        while taken.len() >= self.most {
            taken
                .iter()
                .take(1)
                .filter(|(since, _)| since.elapsed() >= self.fair_stay)
                .for_each(|(_, it)| hang_up(it));
            let waited = self.vacated.wait_timeout(taken, self.fair_stay / 4);
            taken = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        taken.push_back((Instant::now(), Arc::clone(&client)));
        Seat { seats: self, client }
    }

    /// Waits for the clients to leave, and hangs up on those that have not after `patience`.
    pub fn clear(&self, patience: Duration) {
        let waited = self.vacated.wait_timeout_while(self.lock(), patience, |all| !all.is_empty());
        waited.unwrap_or_else(PoisonError::into_inner).0.iter().for_each(|(_, it)| hang_up(it));
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.seats.lock().retain(|(_, client)| !Arc::ptr_eq(client, &self.client));
        self.seats.vacated.notify_all();
    }
}
