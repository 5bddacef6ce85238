//! Inserted waits. A stream waits for a word in host memory, which the host can always release.
//!
//! One thread polls the fences and sets the words. A stream of the shim's own could do that sooner,
//! but `cuStreamCreate` can block until running kernels end. A second thread releases the waits
//! that stall. It makes no driver call, so no lock of the driver's can hold it up.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use graphwarden_core::event::{Action, StreamId};

use super::race::Race;
use super::words::Word;
use crate::boundary::entry::shielded;
use crate::boundary::{driver, os};
use crate::objects::fence;
use crate::objects::stream::{Stamp, Stream};
use crate::thread::Out;
use crate::{captures, lock};

const LONGEST_WAIT: &str = "GRAPHWARDEN_LONGEST_WAIT_MS";
const DEFAULT_LONGEST_WAIT: Duration = Duration::from_secs(2);
/// A wait for what may be only an end pointer gets this many times less.
const DOUBT: u32 = 10;
/// The pause between polls is an eighth of the time since a wait began or ended, within these.
const PAUSES: [Duration; 2] = [Duration::from_micros(10), Duration::from_millis(1)];
const TIMER_TICK: Duration = Duration::from_millis(10);
const STACK_BYTES: usize = 1 << 20;

struct Wait {
    race: Race,
    word: Word,
    /// A wait behind a long queue holds nothing up yet, so its time runs from here.
    reached: Option<Instant>,
}

/// By the stream and the position that they wait for.
type Waits = BTreeMap<(StreamId, u64), Vec<Wait>>;

static WAITS: Mutex<Waits> = Mutex::new(BTreeMap::new());
static ADDED: Condvar = Condvar::new();

/// How long a repair may hold the program up.
pub fn longest() -> Duration {
    static LONGEST: OnceLock<Duration> = OnceLock::new();
    *LONGEST.get_or_init(|| {
        let Some(text) = std::env::var_os(LONGEST_WAIT) else { return DEFAULT_LONGEST_WAIT };
        let milliseconds = text.to_string_lossy().trim().parse::<u32>();
        milliseconds.map(|it| Duration::from_millis(it.into())).unwrap_or_else(|_| {
            os::say(&format!(
                "{LONGEST_WAIT} is {text:?}; set it to a whole number. Going on with the default."
            ));
            DEFAULT_LONGEST_WAIT
        })
    })
}

/// Makes `later` wait for the race's earlier operation, if that is called for, and reports the race.
pub fn repair(out: &mut Out, race: Race, later: &Arc<Stream>) {
    let Some(word) = race.is_to_be_repaired().then(|| insert(later)).flatten() else {
        return race.report_unrepaired(out);
    };
    later.put_after(&race.earlier);
    let key = (race.earlier.timeline.id, race.earlier.position);
    lock(&WAITS).entry(key).or_default().push(Wait { race: race.clone(), word, reached: None });
    ADDED.notify_all();
    race.report(out, Action::WAIT);
}

fn insert(stream: &Stream) -> Option<Word> {
    static HAS_THREADS: OnceLock<bool> = OnceLock::new();
    let has_threads = *HAS_THREADS.get_or_init(|| {
        spawn("gw-wait-timer", release_stalled) && spawn("gw-wait-poller", release_finished)
    });
    let may_touch_capture = captures::any_open() && !driver::is_outside_capture(stream.handle);
    (has_threads && !may_touch_capture).then(|| Word::await_on(stream))?
}

fn spawn(name: &str, work: fn()) -> bool {
    let thread = thread::Builder::new().name(name.into()).stack_size(STACK_BYTES);
    os::with_signals_blocked(|| thread.spawn(move || shielded(work))).is_ok()
}

fn await_any() -> MutexGuard<'static, Waits> {
    ADDED.wait_while(lock(&WAITS), |all| all.is_empty()).unwrap_or_else(PoisonError::into_inner)
}

/// For each stream, the first operation that is waited for.
fn earliest(waits: &Waits) -> Vec<Stamp> {
    let all = std::iter::successors(waits.first_key_value(), |((stream, _), _)| {
        waits.range((Excluded((*stream, u64::MAX)), Unbounded)).next()
    });
    all.map(|(_, waits)| waits[0].race.earlier.clone()).collect()
}

fn release_finished() {
    loop {
        let (mut awaited, began) = (earliest(&await_any()), Instant::now());
        // Until one has finished, or there may be a new one.
        loop {
            let finished = awaited.iter().find(|stamp| fence::is_reached(stamp));
            let mut waits = lock(&WAITS);
            if let Some(stamp) = finished {
                // Dropping a word releases its wait.
                waits.remove(&(stamp.timeline.id, stamp.position));
                break;
            }
            let pause = (began.elapsed() / 8).clamp(PAUSES[0], PAUSES[1]);
            let woken = ADDED.wait_timeout(waits, pause).unwrap_or_else(PoisonError::into_inner);
            awaited = earliest(&woken.0);
            if awaited.is_empty() || !woken.1.timed_out() {
                break;
            }
        }
    }
}

fn release_stalled() {
    loop {
        drop(await_any());
        thread::sleep(TIMER_TICK);
        let (longest, mut released) = (longest(), Vec::new());
        lock(&WAITS).retain(|_, waits| {
            let stalled = waits.extract_if(.., |Wait { race, word, reached }| {
                let limit = if race.may_be_no_use() { longest / DOUBT } else { longest };
                *reached = reached.or_else(|| word.is_reached().then(Instant::now));
                if reached.is_some_and(|reached| reached.elapsed() >= limit) {
                    race.leave_alone();
                }
                race.is_left_alone()
            });
            released.extend(stalled);
            !waits.is_empty()
        });
        if !released.is_empty() {
            // Before the words go, since the program may end the moment that they have.
            let mut out = Out::new();
            released.iter().for_each(|wait| wait.race.report(&mut out, Action::RELEASED));
        }
    }
}
