//! Holds a stream up, for a bounded time.
//!
//! The program may wait for the held work in a way that the shim does not see, as by polling memory.
//! So a thread ends each hold that has lasted too long. It makes no driver call, and its lock is never
//! held across one.

use std::sync::{Condvar, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use crate::state::stream::Stream;
use crate::state::words::Word;
use crate::sys::{lock, os};

/// In nanoseconds.
pub const LONGEST_HOLD: u64 = 10_000_000;
const TICK: u64 = 2_000_000;

struct Holds {
    /// Each with its number, and the time at which it began.
    words: Vec<(u64, u64, Word)>,
    count: u64,
    is_timer_asleep: bool,
}

static HOLDS: Mutex<Holds> =
    Mutex::new(Holds { words: Vec::new(), count: 0, is_timer_asleep: false });
static ADDED: Condvar = Condvar::new();

/// Ends when it is dropped.
pub struct Hold(u64);

impl Hold {
    pub fn begin(stream: &Stream) -> Option<Self> {
        static HAS_TIMER: OnceLock<bool> = OnceLock::new();
        HAS_TIMER.get_or_init(|| os::spawn("gw-hold-timer", end_long_holds)).then_some(())?;
        let word = Word::await_on(stream)?;
        let holds = &mut *lock(&HOLDS);
        holds.count += 1;
        holds.words.push((holds.count, os::now(), word));
        if std::mem::take(&mut holds.is_timer_asleep) {
            ADDED.notify_one();
        }
        Some(Self(holds.count))
    }

    pub fn has_expired(&self) -> bool {
        !lock(&HOLDS).words.iter().any(|(number, ..)| *number == self.0)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        lock(&HOLDS).words.retain(|(number, ..)| *number != self.0);
    }
}

fn end_long_holds() {
    loop {
        let mut holds = lock(&HOLDS);
        holds.words.retain(|(_, began, _)| os::now() - began < LONGEST_HOLD - TICK);
        holds.is_timer_asleep = holds.words.is_empty();
        drop(
            ADDED
                .wait_while(holds, |it| it.is_timer_asleep)
                .unwrap_or_else(PoisonError::into_inner),
        );
        std::thread::sleep(Duration::from_nanos(TICK));
    }
}
