//! Collects events from CUDA processes, analyses them and answers queries. Live processes and
//! recordings go through the same [`Analysis`], so they give the same findings.

#![deny(unsafe_code)]

pub mod analysis;
pub mod report;
pub mod service;
pub mod units;

pub use analysis::Analysis;
pub use report::Report;
