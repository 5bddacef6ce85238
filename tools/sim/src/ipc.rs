//! Events and memory that processes share.
//!
//! Both are pages of a file in the exporting process, which the others map.

use std::collections::BTreeMap;

use crate::boundary::layout::IpcHandle;
use crate::call::Call;
use crate::engine::{ValueWait, Word, Work};
use crate::event::DISABLE_TIMING;
use crate::handle::Event;
use crate::memory::{Address, Kind, PAGE_BYTES, Space};
use crate::state::Sim;
use crate::status::{Error, Res, require};

const EVENT_TAG: [u8; 8] = *b"gw-event";
const MEMORY_TAG: [u8; 8] = *b"gw-block";
const LAZY_ENABLE_PEER_ACCESS: u32 = 1;

/// A page whose first word counts an event's records. The others are a ring in which each record
/// writes its number when it is reached, since records on different streams end in any order.
pub struct SharedEvent {
    page: Address,
    /// The latest record that this process knows of.
    known: u64,
}

impl SharedEvent {
    /// Counts a record, and gives the work that completes it.
    pub fn record(&mut self, space: &mut Space) -> Work {
        self.known = space.increment(self.page);
        Work::WriteValue(self.slot(), self.known)
    }

    /// The wait for the latest record, if another process has made one since we last looked.
    pub fn new_record(&mut self, space: &Space) -> Option<ValueWait> {
        let count = Word { address: self.page, size: 8 }.read(space);
        self.known = count.filter(|count| *count > self.known)?;
        Some(ValueWait::until_not_below(self.slot(), self.known))
    }

    fn slot(&self) -> Word {
        const SLOTS: usize = PAGE_BYTES / 8 - 1;
        Word { address: self.page.offset(8 + 8 * (self.known as usize % SLOTS)), size: 8 }
    }
}

struct Opened {
    handle: IpcHandle,
    references: u32,
}

#[derive(Default)]
pub struct Ipc {
    opened: BTreeMap<Address, Opened>,
}

impl Sim {
    pub fn export_event(&mut self, event: Event) -> Res<IpcHandle> {
        if !self.events.get(event)?.exportable {
            return Err(Error::InvalidHandle);
        }
        let page = match &self.events.get(event)?.shared {
            Some(shared) => shared.page,
            None => self.share_event(event)?,
        };
        self.export(EVENT_TAG, page, PAGE_BYTES)
    }

    fn share_event(&mut self, event: Event) -> Res<Address> {
        let earlier = self.event_op(event)?;
        let page = self.memory.space.carve(PAGE_BYTES, PAGE_BYTES)?;
        let mut shared = SharedEvent { page, known: 0 };
        if earlier.is_some_and(|op| self.engine.schedule.is_pending(op)) {
            let work = shared.record(&mut self.memory.space);
            self.schedule_after(work, earlier);
        }
        self.events.get_mut(event)?.shared = Some(shared);
        Ok(page)
    }

    pub fn open_event(&mut self, handle: IpcHandle) -> Res<Event> {
        let page = self.import(EVENT_TAG, handle)?;
        let event = self.event_create(DISABLE_TIMING)?;
        self.events.get_mut(event)?.shared = Some(SharedEvent { page, known: 0 });
        Ok(event)
    }

    /// Like a real driver, exports the whole allocation that `address` lies in.
    pub fn export_memory(&mut self, address: Address) -> Res<IpcHandle> {
        let (base, allocation) = self.memory.containing(address).ok_or(Error::InvalidValue)?;
        require(matches!(allocation.kind, Kind::Plain))?;
        let (id, size) = (allocation.id, allocation.size);
        Ok(IpcHandle { id, ..self.export(MEMORY_TAG, base, size)? })
    }

    pub fn open_memory(&mut self, handle: IpcHandle, flags: u32) -> Res<Address> {
        require(flags <= LAZY_ENABLE_PEER_ACCESS)?;
        let context = self.current_owner()?;
        // A context that has gone took its mappings with it.
        self.ipc.opened.retain(|address, _| self.memory.allocations.contains_key(address));
        if let Some((address, opened)) =
            self.ipc.opened.iter_mut().find(|(_, opened)| opened.handle == handle)
        {
            opened.references += 1;
            return Ok(*address);
        }
        let address = self.import(MEMORY_TAG, handle)?;
        let device = self.contexts.get(context)?.device;
        self.track(address, handle.size, Kind::Imported, device, Some(context))?;
        self.ipc.opened.insert(address, Opened { handle, references: 1 });
        Ok(address)
    }

    fn export(&mut self, tag: [u8; 8], address: Address, size: usize) -> Res<IpcHandle> {
        let descriptor = self.memory.space.export(address, size)?;
        let process = std::process::id();
        Ok(IpcHandle { tag, process, descriptor, address, size, ..IpcHandle::default() })
    }

    fn import(&mut self, tag: [u8; 8], handle: IpcHandle) -> Res<Address> {
        self.current_context()?;
        require(handle.tag == tag)?;
        if handle.process == std::process::id() {
            return Err(Error::InvalidContext);
        }
        let path = format!("/proc/{}/fd/{}", handle.process, handle.descriptor);
        let file = std::fs::File::options().read(true).write(true).open(path);
        self.memory.space.import(&file.map_err(|_| Error::MapFailed)?, handle.address, handle.size)
    }
}

impl Call {
    pub fn close_memory(&mut self, address: Address) -> Res {
        let opened = self.ipc.opened.get_mut(&address).ok_or(Error::InvalidValue)?;
        if opened.references > 1 {
            opened.references -= 1;
            return Ok(());
        }
        self.free_if(address, |kind| matches!(kind, Kind::Imported))?;
        self.ipc.opened.remove(&address);
        Ok(())
    }
}
