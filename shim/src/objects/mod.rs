//! The shim's picture of each kind of CUDA object.

pub mod additions;
pub mod contents;
pub mod context;
pub mod event;
pub mod exec;
pub mod fence;
pub mod flags;
pub mod graph;
pub mod kernel;
pub mod reader;
pub mod registry;
pub mod stream;
pub mod streams;
pub mod transcript;
