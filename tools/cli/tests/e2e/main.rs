//! The built `graphwarden` command, driven as a user would, on the simulated driver.

#[path = "../support/mod.rs"]
mod support;

mod run;
