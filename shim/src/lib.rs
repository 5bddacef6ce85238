//! The `LD_PRELOAD` library: it follows a process's CUDA driver calls, inserts missing edges
//! and writes events. `docs/development/architecture.md` gives the rules that it keeps.
//!
//! A module imports only from those that are declared after it here. `tests/layers.rs` checks that.

#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod intercept;

mod instrument;

mod autograph;

mod checks;

mod repair;

mod state;

mod telemetry;

#[allow(unsafe_code)]
mod cuda;

#[allow(unsafe_code)]
mod sys;
