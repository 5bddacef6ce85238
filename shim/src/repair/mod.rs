//! The only places where the shim changes what a program does. Both add order, and nothing else.

pub mod graphs;
mod streams;

pub use streams::{Need, before_free, before_use};
