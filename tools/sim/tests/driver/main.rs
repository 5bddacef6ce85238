//! Tests of the built shared library, through its C interface as a program sees it.

#[macro_use]
mod support;

mod capture;
mod context_order;
mod faults;
mod graph_memory;
mod graphs;
mod green;
mod ipc;
mod launches;
mod log;
mod memory;
mod nesting;
mod objects;
mod ordering;
mod pools;
mod progress;
mod resolver;
mod value_waits;
