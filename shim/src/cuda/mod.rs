//! The driver's types, and the calls that the shim itself makes to it.

#[cfg(test)]
pub mod abi;
pub mod arguments;
pub mod call_info;
pub mod driver;
pub mod error_log;
pub mod instruments;
pub mod loader;
pub mod nodes;
pub mod pinned;
pub mod pools;
pub mod real;
pub mod replay;
pub mod timing;
mod types;

pub use types::*;
