//! A simulated `libcuda.so.1`. See `docs/development/simulator.md` for what it models.
//!
//! A call enters through the table in `boundary`, locks the one `Sim`, and turns into
//! operations that `engine` runs late and in a hostile order. The crate shares no code
//! with graphwarden's ordering model, so that it can judge it.

#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod boundary;
mod call;
mod capture;
mod cluster;
mod context;
mod cost;
mod device;
mod engine;
mod event;
mod function;
mod graph;
mod green;
mod handle;
mod ipc;
mod launch;
mod log;
mod memory;
mod module;
mod ptx;
mod settings;
mod state;
mod status;
mod stream;
