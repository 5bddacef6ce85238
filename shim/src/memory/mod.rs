//! Stream-ordered allocations, and who uses them.

pub mod index;
pub mod ledger;

use std::sync::Mutex;

use graphwarden_core::event::{ExecId, ThreadId, UseKind};
use graphwarden_core::graph::{Access, Role};
use graphwarden_core::hash::KernelId;

use crate::lock;
use crate::objects::stream::Stamp;

/// One life of a block. The next allocation at the same address is another `Allocation`.
pub struct Allocation {
    pub base: u64,
    pub bytes: u64,
    pub born: Stamp,
    pub thread: ThreadId,
    /// For each stream, the latest use that no executable's own record stands for.
    uses: Mutex<Vec<Use>>,
}

/// The operation that names an allocation.
#[derive(Clone, Copy)]
pub struct User {
    pub kind: UseKind,
    pub kernel: KernelId,
    pub exec: ExecId,
    pub inferred: bool,
}

impl User {
    pub fn new(role: &Role, access: &Access, exec: ExecId) -> Self {
        let (kind, kernel) = role.user();
        Self { kind, kernel, exec, inferred: access.inferred }
    }
}

#[derive(Clone)]
pub struct Use {
    pub stamp: Stamp,
    pub thread: ThreadId,
    pub user: User,
    /// Whether the program can learn that the use is over before its fence is reached.
    pub announced: bool,
}

impl Allocation {
    pub fn new(base: u64, bytes: u64, born: Stamp, thread: ThreadId) -> Self {
        Self { base, bytes, born, thread, uses: Mutex::default() }
    }

    pub fn end(&self) -> u64 {
        self.base.saturating_add(self.bytes)
    }

    pub fn add_use(&self, new: Use) {
        let mut uses = lock(&self.uses);
        match uses.iter_mut().find(|old| old.stamp.is_on(&new.stamp.timeline)) {
            Some(old)
                if (old.stamp.position, !old.user.inferred)
                    < (new.stamp.position, !new.user.inferred) =>
            {
                *old = new;
            }
            Some(_) => {}
            None => {
                uses.retain(|old| !old.stamp.is_finished());
                uses.push(new);
            }
        }
    }
}
