//! What graphwarden's shim, daemon and command line agree on: events, the rings and
//! recordings that carry them, work hashes and the ordering model.
//!
//! Nothing here touches CUDA, starts a thread or reads a clock.

#![forbid(unsafe_code)]

pub mod delays;
pub mod event;
pub mod flight;
pub mod frozen;
pub mod graph;
pub mod hash;
pub mod label;
pub mod order;
pub mod payoff;
pub mod period;
pub mod python_frame;
pub mod recording;
pub mod ring;
pub mod settings;
pub mod status;
pub mod supervision;
pub mod trace;
pub mod wire;
pub mod word;
