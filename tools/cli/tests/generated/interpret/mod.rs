//! Runs a program through the driver API.

#[macro_use]
pub mod boundary;

/// Calls an entry point for a [`Machine`], which notes a failure against the current step.
macro_rules! cu {
    ($machine:expr, $name:ident $args:tt) => {
        $machine.note(call!($machine.program.per_thread_abi, $name $args))
    };
}

/// The same for an entry point whose first parameter receives a word. Gives that word.
macro_rules! make {
    ($machine:expr, $name:ident($($arg:expr),* $(,)?)) => {{
        let mut out = 0u64;
        cu!($machine, $name(&raw mut out, $($arg),*));
        out
    }};
}

mod device;
mod edges;
mod edits;
mod graphs;
mod objects;
mod steps;
mod work;

use std::cell::Cell;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::thread::Scope;

pub use device::Device;
use objects::Objects;

use crate::generate::prerequisites;
use crate::oracle::Set;
use crate::program::{Program, Step};
use crate::trace::Trace;

const NULL: u64 = 0;
const LEGACY: u64 = 1;
const PER_THREAD: u64 = 2;
const NON_BLOCKING: u32 = 1;
const DISABLE_TIMING: u32 = 2;
/// `CUmemPoolProps` for pinned memory on device 0.
const ON_DEVICE: [u64; 11] = [1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0];

/// What a program's threads share. No CUDA call is made with one of its locks held.
#[derive(Default)]
struct Shared {
    objects: Mutex<Objects>,
    trace: Mutex<Trace>,
    progress: Mutex<Progress>,
    advanced: Condvar,
}

#[derive(Default)]
struct Progress {
    /// The steps whose calls have returned, and then the program's end.
    done: Set,
    /// A call had a result that the later steps do not allow for, so they are left out.
    abandoned: bool,
}

/// One thread of a program.
struct Machine<'a> {
    device: &'a Device,
    program: &'a Program,
    shared: &'a Shared,
    /// The first failure of the current step.
    status: Cell<u32>,
    context: Cell<Option<usize>>,
}

impl Device {
    pub fn run(&self, program: &Program) -> Trace {
        // The pointers of a faulty program would do harm on a real device.
        assert!(self.is_simulated || program.portable);
        let (shared, end) = (Shared::default(), program.steps.len());
        let prerequisites = &match program.thread_count() {
            1 => vec![Set::default(); end],
            _ => prerequisites(program),
        };
        let main = Machine::new(self, program, &shared);
        *main.trace() = Trace::new(end);
        main.create_objects();
        main.record_status(end);
        std::thread::scope(|scope| {
            for thread in 1..program.thread_count() {
                let other = Machine::new(self, program, &shared);
                scope.spawn(move || {
                    other.run_steps(thread, prerequisites, scope);
                    // Its default stream ends with it.
                    other.await_steps(Set::default().with(end));
                });
            }
            main.run_steps(0, prerequisites, scope);
            let abandoned = main.await_steps((0..end).fold(Set::default(), Set::with));
            main.trace().times[end] = boundary::new_moment();
            if abandoned {
                main.signal_all_flags();
            }
            main.read_result();
            main.complete(end);
        });
        main.destroy_objects();
        main.record_status(end);
        std::mem::take(&mut main.trace())
    }
}

impl<'a> Machine<'a> {
    fn new(device: &'a Device, program: &'a Program, shared: &'a Shared) -> Self {
        Self { device, program, shared, status: 0.into(), context: None.into() }
    }

    fn objects(&self) -> MutexGuard<'a, Objects> {
        self.shared.objects.lock().unwrap()
    }

    fn trace(&self) -> MutexGuard<'a, Trace> {
        self.shared.trace.lock().unwrap()
    }

    fn run_steps(&self, thread: usize, prerequisites: &[Set], scope: &'a Scope<'a, '_>) {
        let steps = self.program.steps.iter().enumerate();
        for (index, step) in steps.filter(|(index, _)| self.program.threads[*index] == thread) {
            let abandoned = self.await_steps(prerequisites[index]);
            self.trace().times[index] = boundary::new_moment();
            if !abandoned {
                self.enter(self.program.context_of(step).or(self.context.get()).unwrap_or(0));
                match *step {
                    Step::BackgroundWait { stream } => {
                        self.wait_in_background(index, stream, scope)
                    }
                    _ => self.step(index, *step),
                }
                if self.record_status(index) != step.expected_status() {
                    self.shared.progress.lock().unwrap().abandoned = true;
                }
            }
            self.complete(index);
        }
    }

    /// Says whether the program was abandoned.
    fn await_steps(&self, steps: Set) -> bool {
        let progress = self.shared.progress.lock().unwrap();
        let is_early = |progress: &mut Progress| !progress.done.includes(steps);
        self.shared.advanced.wait_while(progress, is_early).unwrap().abandoned
    }

    fn complete(&self, step: usize) {
        self.shared.progress.lock().unwrap().done.add(Set::default().with(step));
        self.shared.advanced.notify_all();
    }

    fn enter(&self, context: usize) {
        if self.context.replace(Some(context)) != Some(context) {
            cu!(self, cuCtxSetCurrent(self.device.contexts[context].handle));
        }
    }

    fn current(&self) -> &'a device::Context {
        &self.device.contexts[self.context.get().expect("every step enters a context")]
    }

    fn note(&self, status: u32) {
        if self.status.get() == 0 {
            self.status.set(status);
        }
    }

    fn record_status(&self, step: usize) -> u64 {
        let status = self.status.take().into();
        if status != 0 {
            self.trace().statuses[step] = status;
        }
        status
    }
}
