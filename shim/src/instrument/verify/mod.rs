//! Finds the node or the launch that faulted or hangs. The GPU writes what it is about to run into
//! host memory, which outlasts a fault and takes no call to read.

pub mod branches;
pub mod launches;
pub mod markers;
mod memory;
pub mod pointer_tables;
pub mod running;
