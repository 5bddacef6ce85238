//! What each family of driver calls means. A handler has up to three phases: it checks and
//! repairs, makes the program's call, and records what that did.

pub mod allocate;
pub mod allocator;
pub mod blocks;
pub mod capture;
pub mod copy;
pub mod edges;
pub mod exec;
pub mod graph;
pub mod instrumented;
pub mod launch;
pub mod lifetime;
pub mod profiled;
pub mod steady;
pub mod wait;

/// For a call that matters only for its class and the objects that it names.
pub fn pass(call: crate::intercept::entry::Call) -> crate::cuda::real::Outcome {
    call.real.run()
}
