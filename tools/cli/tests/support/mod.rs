//! What the end-to-end tests share: a private place to run in, and ways to read the results.

// Each test binary uses a part of it.
#![allow(dead_code, unused_imports)]

mod process;
mod report;
mod sandbox;
mod twins;

pub use process::{Launch, PATIENCE, Ran, Running, eventually};
pub use report::{ReportExt, Watched};
pub use sandbox::{KERNELS, Sandbox, TESTS, recording};
pub use twins::Twins;
