//! The built `graphwarden` command, driven as a user would, on the simulated driver.

#[path = "../support/mod.rs"]
mod support;

mod daemon;
mod interception;
mod messages;
mod names;
mod ordering;
mod processes;
mod recordings;
mod run;
mod scenarios;
mod steps;
