//! Finds the node or the launch that faulted or hangs. The GPU writes what it is about to run into
//! host memory, which outlasts a fault and takes no call to read. `numbers` and `frozen` find the
//! values that a graph has frozen.

pub mod branches;
pub mod frozen;
pub mod launches;
pub mod markers;
mod memory;
pub mod numbers;
pub mod pointer_tables;
pub mod running;
