//! Everything that touches C: the ways in from the program, and the ways out to the driver
//! and the operating system. All of the shim's `unsafe` is here.

#[cfg(test)]
mod abi;
pub mod about;
mod api;
pub mod arguments;
mod c10;
pub mod callback;
pub mod command_line;
pub mod cuda;
mod deep_binding;
mod detour;
mod dlopen;
mod dlsym;
pub mod driver;
pub mod entry;
pub mod fault;
mod forks;
mod hooks;
pub mod imports;
pub mod latch;
pub mod libc_hooks;
pub mod link;
mod loader;
mod local;
pub mod nodes;
pub mod os;
mod passages;
mod pool;
pub mod python;
pub mod replay;
pub mod stack;
pub mod table;
