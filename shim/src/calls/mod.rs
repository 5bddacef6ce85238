//! What each family of driver calls means. A handler that gives up with `?` before it has run
//! the real call leaves that to its caller.

pub mod allocate;
pub mod copy;
pub mod graph;
pub mod launch;
pub mod lifetime;
pub mod wait;
