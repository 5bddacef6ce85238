//! Inserted waits. A stream, or a node in a graph, waits for a word in host memory, which the host can always release.
//!
//! One thread polls the fences and sets the streams' words. A stream of the shim's own could do that sooner,
//! but `cuStreamCreate` can block until running kernels end. A second thread releases the waits
//! that stall. It makes no driver call, so no lock of the driver's can hold it up.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use graphwarden_core::event::{Action, Outcome, StreamId, UnorderedNodes};

use super::race::Race;
use super::words::{GraphWord, Word};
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

/// The waits inside an executable.
pub struct GraphWaits {
    words: Vec<Arc<GraphWord>>,
    /// The pairs that they are reported to repair.
    pairs: Vec<UnorderedNodes>,
    /// Since when each word has been awaited by the launch that is running.
    since: Mutex<Vec<Option<Instant>>>,
}

impl GraphWaits {
    pub fn new(words: Vec<Arc<GraphWord>>, pairs: Vec<UnorderedNodes>) -> Option<Arc<Self>> {
        let since = Mutex::new(vec![None; words.len()]);
        (!words.is_empty()).then(|| Arc::new(Self { words, pairs, since }))
    }

    fn release_stalled(&self) {
        let mut since = lock(&self.since);
        for (word, since) in self.words.iter().zip(since.iter_mut()) {
            *since = word.is_awaited().then(|| since.unwrap_or_else(Instant::now));
            let has_stalled = since.is_some_and(|since| since.elapsed() >= longest());
            if has_stalled && !self.words.iter().all(|word| word.is_abandoned()) {
                let mut out = Out::new();
                let released = |&pair| UnorderedNodes { outcome: Outcome::RELEASED, ..pair };
                self.pairs.iter().for_each(|pair| out.emit(&released(pair)));
                self.words.iter().for_each(|word| word.abandon());
            } else if since.is_some() && word.is_abandoned() {
                word.abandon();
            }
        }
    }
}

/// It is dropped once what it waits for has finished.
enum Wait {
    Stream {
        race: Race,
        word: Word,
        /// A wait behind a long queue holds nothing up yet, so its time runs from here.
        reached: Option<Instant>,
    },
    /// A launch with waits inside it.
    Launch { end: Stamp, waits: Arc<GraphWaits>, last_needed: Vec<Arc<Needless>> },
}

/// A word that only launches in flight still need. It is abandoned when they have all ended.
struct Needless(Arc<GraphWord>);

impl Drop for Needless {
    fn drop(&mut self) {
        self.0.abandon();
    }
}

impl Wait {
    fn awaited(&self) -> &Stamp {
        match self {
            Self::Stream { race, .. } => &race.earlier,
            Self::Launch { end, .. } => end,
        }
    }

    /// Says whether it is to be dropped.
    fn has_stalled(&mut self) -> bool {
        let Self::Stream { race, word, reached } = self else { return false };
        let limit = if race.may_be_no_use() { longest() / DOUBT } else { longest() };
        *reached = reached.or_else(|| word.is_reached().then(Instant::now));
        if reached.is_some_and(|reached| reached.elapsed() >= limit) {
            race.leave_alone();
        }
        race.is_left_alone()
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        if let Self::Launch { waits, .. } = self {
            lock(&waits.since).fill(None);
        }
    }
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
    // Such a wait is soon released, and the host's next wait for `later` would be taken to cover both.
    if !race.may_be_no_use() {
        later.put_after(&race.earlier);
    }
    add(Wait::Stream { race: race.clone(), word, reached: None });
    race.report(out, Action::WAIT);
}

/// Watches over a launch's waits until its fence at `end` is reached.
pub fn launched(end: Stamp, waits: Arc<GraphWaits>) {
    add(Wait::Launch { end, waits, last_needed: Vec::new() });
}

pub fn abandon_after_launches(word: Arc<GraphWord>) {
    let needless = Arc::new(Needless(word));
    for wait in lock(&WAITS).values_mut().flatten() {
        if let Wait::Launch { waits, last_needed, .. } = wait
            && waits.words.iter().any(|word| Arc::ptr_eq(word, &needless.0))
        {
            last_needed.push(Arc::clone(&needless));
        }
    }
}

fn add(wait: Wait) {
    let key = (wait.awaited().timeline.id, wait.awaited().position);
    lock(&WAITS).entry(key).or_default().push(wait);
    ADDED.notify_all();
}

fn insert(stream: &Stream) -> Option<Word> {
    start_threads()?;
    let may_touch_capture = captures::any_open() && !driver::is_outside_capture(stream.handle);
    (!may_touch_capture).then(|| Word::await_on(stream))?
}

/// Without them no wait may be inserted.
pub fn start_threads() -> Option<()> {
    static HAS_THREADS: OnceLock<bool> = OnceLock::new();
    let start =
        || spawn("gw-wait-timer", release_stalled) && spawn("gw-wait-poller", release_finished);
    HAS_THREADS.get_or_init(start).then_some(())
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
    all.map(|(_, waits)| waits[0].awaited().clone()).collect()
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
        let (mut released, mut graphs) = (Vec::new(), HashMap::new());
        lock(&WAITS).retain(|_, waits| {
            released.extend(waits.extract_if(.., Wait::has_stalled));
            for wait in waits.iter() {
                if let Wait::Launch { waits, .. } = wait {
                    graphs.entry(Arc::as_ptr(waits)).or_insert_with(|| Arc::clone(waits));
                }
            }
            !waits.is_empty()
        });
        graphs.values().for_each(|waits| waits.release_stalled());
        if !released.is_empty() {
            // Before the words go, since the program may end the moment that they have.
            let mut out = Out::new();
            for wait in &released {
                if let Wait::Stream { race, .. } = wait {
                    race.report(&mut out, Action::RELEASED);
                }
            }
        }
    }
}
