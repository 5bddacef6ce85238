//! Which executables name which addresses.
//!
//! The ledger is consulted when memory comes or goes and when an executable changes, never at a
//! launch. It is keyed by address, not allocation, because a pool hands the same address out
//! again under a graph that still names it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use graphwarden_core::event::ExecId;
use graphwarden_core::graph::{Access, Leaf};

use super::{Allocation, Use, User, index};
use crate::lock;
use crate::objects::exec::{Exec, Launch};
use crate::repair::Need;

type Ledger = BTreeMap<(u64, ExecId), Naming>;

static LEDGER: Mutex<Ledger> = Mutex::new(BTreeMap::new());

struct Naming {
    exec: Arc<Exec>,
    /// How many accesses name the address, and how many of those are not inferred.
    accesses: u32,
    direct: u32,
    user: User,
    /// How often the executable had been launched when the address got its present meaning.
    since: u64,
}

impl Naming {
    fn user(&self) -> User {
        User { inferred: self.direct == 0, ..self.user }
    }

    /// From here on, launches use `allocation` through this address.
    fn begin(&mut self, launch: &mut Launch, address: u64, allocation: Option<Arc<Allocation>>) {
        self.since = launch.count;
        match allocation.filter(|allocation| !allocation.born.is_finished()) {
            Some(allocation) => {
                launch.arrivals.insert(address, Need { allocation, user: self.user() })
            }
            None => launch.arrivals.remove(&address),
        };
    }

    fn latest_use(&self, launch: &Launch) -> Option<Use> {
        let stamp = launch
            .last
            .stamps()
            .first()
            .filter(|stamp| launch.count > self.since && !stamp.is_finished())?;
        let announced = launch.signals.calls_host_last;
        Some(Use { stamp: stamp.clone(), thread: launch.last_thread, user: self.user(), announced })
    }
}

fn within(allocation: &Allocation) -> Range<(u64, ExecId)> {
    (allocation.base, ExecId::NONE)..(allocation.end(), ExecId::NONE)
}

pub fn allocated(allocation: Allocation) {
    let allocation = Arc::new(allocation);
    let mut ledger = lock(&LEDGER);
    index::insert(&allocation);
    for (&(address, _), naming) in ledger.range_mut(within(&allocation)) {
        let exec = Arc::clone(&naming.exec);
        naming.begin(&mut lock(&exec.launch), address, Some(Arc::clone(&allocation)));
    }
}

/// The uses that a free has to come after.
pub fn uses_of(allocation: &Allocation) -> Vec<Use> {
    for naming in lock(&LEDGER).range(within(allocation)).map(|(_, naming)| naming) {
        let latest = naming.latest_use(&lock(&naming.exec.launch));
        latest.into_iter().for_each(|latest| allocation.add_use(latest));
    }
    lock(&allocation.uses).clone()
}

pub fn freed(allocation: &Arc<Allocation>) {
    let ledger = lock(&LEDGER);
    index::remove(allocation);
    for ((address, _), naming) in ledger.range(within(allocation)) {
        let arrivals = &mut lock(&naming.exec.launch).arrivals;
        if arrivals.get(address).is_some_and(|need| Arc::ptr_eq(&need.allocation, allocation)) {
            arrivals.remove(address);
        }
    }
}

/// A batch of changes to what one executable names. It takes the ledger's lock only once
/// something differs.
pub struct Renaming<'a> {
    exec: &'a Arc<Exec>,
    ledger: Option<MutexGuard<'static, Ledger>>,
}

impl<'a> Renaming<'a> {
    pub fn new(exec: &'a Arc<Exec>) -> Self {
        Self { exec, ledger: None }
    }

    pub fn replace(&mut self, old: Option<&Leaf>, new: Option<&Leaf>) {
        let [old_accesses, new_accesses] =
            [old, new].map(|leaf| leaf.map_or(&[][..], |leaf| &leaf.accesses));
        if old_accesses == new_accesses {
            return;
        }
        let ledger = self.ledger.get_or_insert_with(|| lock(&LEDGER));
        let launch = &mut lock(&self.exec.launch);
        if let Some(new) = new {
            for access in new_accesses {
                name(ledger, self.exec, launch, access, User::new(&new.role, access, self.exec.id));
            }
        }
        old_accesses.iter().for_each(|access| unname(ledger, self.exec.id, launch, access));
    }
}

fn name(ledger: &mut Ledger, exec: &Arc<Exec>, launch: &mut Launch, access: &Access, user: User) {
    let blank = || Naming { exec: Arc::clone(exec), accesses: 0, direct: 0, user, since: 0 };
    let naming = ledger.entry((access.address, exec.id)).or_insert_with(blank);
    naming.accesses += 1;
    if !access.inferred {
        naming.direct += 1;
        naming.user = user;
    }
    if naming.accesses == 1 {
        launch.named += 1;
        naming.begin(launch, access.address, index::find(access.address));
    } else if let Some(need) = launch.arrivals.get_mut(&access.address) {
        need.user = naming.user();
    }
}

fn unname(ledger: &mut Ledger, exec: ExecId, launch: &mut Launch, access: &Access) {
    let Entry::Occupied(mut entry) = ledger.entry((access.address, exec)) else { return };
    let naming = entry.get_mut();
    if naming.accesses > 1 {
        naming.accesses -= 1;
        naming.direct -= u32::from(!access.inferred);
        return;
    }
    // The launch in flight keeps its old arguments, so the allocation takes over the record.
    if let Some(latest) = entry.remove().latest_use(launch)
        && let Some(allocation) = index::find(access.address)
    {
        allocation.add_use(latest);
    }
    launch.named -= 1;
    launch.arrivals.remove(&access.address);
}
