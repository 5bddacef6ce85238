//! Keeps the values of kernel arguments in the process.
//!
//! They can be token ids, seeds or keys, and so can a pointer's offset in its buffer. The hash that a
//! launch takes of them is made to be quick, and a small value can be worked out from it. So what
//! leaves the process is hashed again, with SipHash under a random key that never does.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use graphwarden_core::hash::Work;
use graphwarden_core::settings::{ARGUMENT_VALUES, switch};
use graphwarden_core::trace::Trace;

use crate::sys::os;

static KEY: LazyLock<RandomState> = LazyLock::new(|| os::keeping_errno(RandomState::new));

/// The variable's text, where that is neither on nor off.
static SENDS_VALUES: LazyLock<Result<bool, String>> = LazyLock::new(|| {
    let text = std::env::var_os(ARGUMENT_VALUES).unwrap_or_default();
    let text = text.to_string_lossy().trim().to_ascii_lowercase();
    switch(&text).ok_or(text)
});

/// Reads the variable while the program has no thread that could be changing its environment.
pub fn load() {
    LazyLock::force(&SENDS_VALUES);
}

pub fn start() {
    LazyLock::force(&KEY);
    if let Err(text) = &*SENDS_VALUES {
        os::say(&format!("{ARGUMENT_VALUES} is {text:?}; set it to 1 or 0. Going on without it."));
    }
}

/// What an event may carry of `work`. Its variant stays as it is, and so is the same in every run.
#[inline]
pub fn redacted(work: Work) -> Work {
    Work { arguments: KEY.hash_one((work.structure, work.arguments)), ..work }
}

pub fn redact(trace: &mut Trace) {
    trace.redact(&*KEY, *SENDS_VALUES == Ok(true));
}
