//! Runs the queue's protocol under loom. A record that the worker sleeps through is a deadlock, which
//! loom reports. The driver's flags are relaxed, so only the protocol can order their uses.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use loom::sync::Mutex;
use loom::sync::atomic::{AtomicBool, AtomicU64};
use loom::thread::{self, Thread};

use super::{Atomic, Ring, Writer};

/// Two records, so that a third has to wait for room and wraps round.
const WORDS: usize = 5;

impl Atomic for AtomicU64 {
    fn load(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    fn store(&self, value: u64, order: Ordering) {
        self.store(value, order)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Queue,
    /// The same, with no look at whether the worker sleeps.
    QueueSilently,
    /// A call that needs the driver to have the thread's launches.
    Flush,
    /// The same, content with their having been read.
    FlushCarelessly,
    /// Lets the worker run. loom alone does not put a store before another thread's load of the word,
    /// if a load of the storing thread's comes between.
    Yield,
}

struct Process {
    ring: Ring<WORDS, AtomicU64>,
    /// With the number of the next launch.
    writer: Mutex<(Writer, u64)>,
    /// The launches that have been read and are held back, as for a graph.
    reader: Mutex<Vec<u64>>,
    /// Whether the driver has each launch.
    driver: [AtomicBool; 3],
    worker: Thread,
}

impl Process {
    fn read(&self, held: &mut Vec<u64>) {
        let (end, mut record) = (self.ring.written(), Vec::new());
        while self.ring.read(end, &mut record).is_some() {
            held.extend(&record);
        }
    }

    /// Gives the number of the last launch that the driver has, plus one.
    fn submit(&self) -> usize {
        let held = &mut *self.reader.lock().unwrap();
        self.read(held);
        for number in held.drain(..).map(|it| it as usize) {
            assert!(number == 0 || self.has(number - 1), "out of order");
            assert!(!self.driver[number].swap(true, Ordering::Relaxed), "launched twice");
        }
        self.ring.mark_submitted();
        (0..self.driver.len()).filter(|&it| self.has(it)).count()
    }

    fn has(&self, number: usize) -> bool {
        self.driver[number].load(Ordering::Relaxed)
    }

    fn queue(&self, wakes: bool) -> u64 {
        loop {
            let mut guard = self.writer.lock().unwrap();
            let (writer, next) = &mut *guard;
            let number = *next;
            if self.ring.write(writer, &[number], &[]).is_some() {
                *next += 1;
                let must_wake = wakes && writer.take_sleeping_worker();
                drop(guard);
                must_wake.then(|| self.worker.unpark());
                return number;
            }
            drop(guard);
            self.read(&mut self.reader.lock().unwrap());
        }
    }

    fn run(&self, steps: &[Step]) {
        let mut last = 0;
        for &step in steps {
            let reached = match step {
                Step::Queue | Step::QueueSilently => {
                    last = self.queue(step == Step::Queue);
                    continue;
                }
                Step::Yield => {
                    thread::yield_now();
                    continue;
                }
                Step::Flush => self.ring.is_drained(),
                Step::FlushCarelessly => self.ring.written() <= self.ring.read_position(),
            };
            if !reached {
                self.submit();
            }
            assert!(self.has(last as usize), "overtaken");
        }
    }

    /// A worker that sleeps whenever it may, and holds launches back for one turn.
    fn work(&self, launches: usize) {
        while self.submit() < launches {
            if self.ring.may_worker_sleep(&mut self.writer.lock().unwrap().0) {
                // Another thread's flush may have left it nothing to do.
                if self.ring.submitted() == 2 * launches as u64 {
                    return;
                }
                thread::park();
            }
            self.read(&mut self.reader.lock().unwrap());
            thread::yield_now();
        }
    }
}

/// Each program is a thread.
fn check(programs: &'static [&'static [Step]]) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let (written, read, submitted, words) = Default::default();
        let process = Arc::new(Process {
            ring: Ring { written, read, submitted, words },
            writer: Mutex::new((Writer::new(), 0)),
            reader: Mutex::default(),
            driver: Default::default(),
            worker: thread::current(),
        });
        for steps in programs {
            let process = Arc::clone(&process);
            thread::spawn(move || process.run(steps));
        }
        let steps = programs.iter().copied().flatten();
        process.work(steps.filter(|it| matches!(it, Step::Queue | Step::QueueSilently)).count());
    });
}

#[test]
fn launches_reach_the_driver_once_and_in_order_with_no_further_call() {
    check(&[&[Step::Queue, Step::Queue, Step::Queue]]);
    check(&[&[Step::Queue, Step::Queue, Step::Yield, Step::Queue]]);
    check(&[&[Step::Queue], &[Step::Queue]]);
}

#[test]
fn a_flush_leaves_the_driver_with_the_threads_launches() {
    check(&[&[Step::Queue, Step::Flush, Step::Queue]]);
    check(&[&[Step::Queue, Step::Yield, Step::Flush, Step::Queue, Step::Yield, Step::Flush]]);
    check(&[&[Step::Queue, Step::Flush], &[Step::Queue]]);
}

#[test]
#[should_panic(expected = "deadlock")]
fn a_write_without_a_wake_up_is_never_submitted() {
    check(&[&[Step::QueueSilently]]);
}

#[test]
#[should_panic(expected = "overtaken")]
fn a_launch_that_has_only_been_read_can_be_overtaken() {
    check(&[&[Step::Queue, Step::Yield, Step::FlushCarelessly]]);
}
