//! End pointers. Nothing tells one from the address of the next block, so the shim may note that
//! block and order it. It has to say that this is a guess, and the guess must fit the addresses.

use crate::effects::{Effects, does, submits};
use crate::program::{Job, Program, Step, Via, Work};
use crate::trace::Trace;

/// Whether the work is given `address` as the end of its range, or is a kernel that looks so: it
/// copies to there from the block before.
fn ends_at(program: &Program, trace: &Trace, work: Work, address: u64) -> bool {
    let from = match work {
        Work::ReadToEnd { from, .. } => from,
        Work::Copy { from, to, via }
            if via != Via::Driver && trace.addresses[to.buffer] + program.offset(to) == address =>
        {
            from
        }
        _ => return false,
    };
    trace.addresses[from.buffer] + program.sizes[from.buffer] == address
}

pub fn step_ends_at(program: &Program, trace: &Trace, step: &Step, address: u64) -> bool {
    submits(program, step, |work| ends_at(program, trace, work, address))
}

/// Whether an end pointer of `user` is the address that `other` allocates or frees.
pub fn seems_to_use(program: &Program, trace: &Trace, user: &Job, other: &Job) -> bool {
    let (Job::Allocate(buffer) | Job::Free(buffer)) = *other else { return false };
    does(user, |work| ends_at(program, trace, work, trace.addresses[buffer]))
}

/// Whether the end pointer of any step was the address of a block that was live then.
pub fn adjoin(program: &Program, trace: &Trace) -> bool {
    let mut live: Vec<usize> = Vec::new();
    program.steps.iter().any(|step| {
        let is_end = |buffer: &usize| step_ends_at(program, trace, step, trace.addresses[*buffer]);
        let found = live.iter().any(is_end);
        if let Step::Allocate { .. } | Step::Free { .. } | Step::HostFree { .. } = step {
            let Effects { allocates, frees, .. } = Effects::of_step(program, step);
            live.extend(allocates);
            live.retain(|buffer| !frees.contains(buffer));
        }
        found
    })
}
