//! Copies and memsets, and when they make the host wait.

use std::sync::Arc;

use super::{Address, Memory, Place, Space};
use crate::boundary::layout::{Memcpy3d, MemoryType, Memset, Side};
use crate::call::Call;
use crate::cost;
use crate::engine::Work;
use crate::graph::NodeKind;
use crate::handle::{Context, Stream, null};
use crate::status::{Error, Res, require};

#[derive(Clone, Copy)]
pub enum Mode {
    /// The call has no `Async` in its name, and uses the default stream.
    Synchronous,
    Async(Stream),
}

impl Mode {
    fn stream(self) -> Stream {
        match self {
            Mode::Synchronous => null(),
            Mode::Async(stream) => stream,
        }
    }
}

/// One end of a copy, with its offsets applied.
#[derive(Clone, Copy)]
struct Region {
    start: Address,
    row_pitch: usize,
    slice_pitch: usize,
    place: Place,
}

/// A copy that has been checked.
pub struct Transfer {
    pub description: Memcpy3d,
    from: Region,
    to: Region,
}

impl Transfer {
    pub fn run(&self, space: &mut Space) {
        for (to, from) in self.rows(self.to).zip(self.rows(self.from)) {
            space.copy(to, from, self.description.width);
        }
    }

    pub fn run_staged(&self, bytes: &[u8], space: &mut Space) {
        for (to, row) in self.rows(self.to).zip(bytes.chunks(self.description.width)) {
            space.write(to, row);
        }
    }

    /// An executable graph's copy cannot move between host and device memory.
    pub fn has_memory_types_of(&self, other: &Transfer) -> bool {
        self.from.is_host() == other.from.is_host() && self.to.is_host() == other.to.is_host()
    }

    fn stage(&self, space: &Space) -> Vec<u8> {
        let rows = self.rows(self.from).filter_map(|row| space.bytes(row, self.description.width));
        rows.collect::<Vec<_>>().concat()
    }

    fn rows(&self, region: Region) -> impl Iterator<Item = Address> {
        let Memcpy3d { height, depth, .. } = self.description;
        (0..depth).flat_map(move |z| {
            (0..height)
                .map(move |y| region.start.offset(z * region.slice_pitch + y * region.row_pitch))
        })
    }
}

impl Region {
    fn is_host(&self) -> bool {
        matches!(self.place, Place::Pinned | Place::Pageable)
    }
}

impl Memset {
    pub fn run(&self, space: &mut Space) {
        let [a, b, c, d] = self.value.to_le_bytes();
        for row in (0..self.height).map(|y| self.address.offset(y * self.pitch)) {
            match self.element_size {
                1 => space.fill(row, self.width, [a]),
                2 => space.fill(row, self.width, [a, b]),
                _ => space.fill(row, self.width, [a, b, c, d]),
            }
        }
    }
}

impl Memory {
    pub fn check_copy(&self, description: Memcpy3d) -> Res<Arc<Transfer>> {
        require(!description.is_empty())?;
        let from = self.region(&description.from, &description)?;
        let to = self.region(&description.to, &description)?;
        Ok(Arc::new(Transfer { description, from, to }))
    }

    fn region(&self, side: &Side, copy: &Memcpy3d) -> Res<Region> {
        let base = match side.memory_type {
            MemoryType::HOST => side.host,
            MemoryType::DEVICE | MemoryType::UNIFIED => side.device,
            _ => return Err(Error::InvalidValue),
        };
        require(side.pitch >= copy.width || (copy.height == 1 && copy.depth == 1))?;
        require(side.height >= copy.height || copy.depth == 1)?;
        let slice_pitch = side.pitch.saturating_mul(side.height);
        // Saturating is enough: no range that large passes the check below.
        let offset = |x: usize, y: usize, z: usize| {
            x.saturating_add(y.saturating_mul(side.pitch))
                .saturating_add(z.saturating_mul(slice_pitch))
        };
        let start = base.offset(offset(side.x, side.y, side.z));
        let place = match self.place(start, offset(copy.width, copy.height - 1, copy.depth - 1))? {
            Place::Pageable if side.memory_type == MemoryType::DEVICE => {
                return Err(Error::InvalidValue);
            }
            place => place,
        };
        Ok(Region { start, row_pitch: side.pitch, slice_pitch, place })
    }

    pub fn check_memset(&self, memset: &Memset) -> Res<Place> {
        require(matches!(memset.element_size, 1 | 2 | 4) && memset.width > 0 && memset.height > 0)?;
        require(memset.address.0.is_multiple_of(memset.element_size.into()))?;
        let row = memset.width.saturating_mul(memset.element_size as usize);
        require(memset.height == 1 || memset.pitch >= row)?;
        let size = memset.pitch.saturating_mul(memset.height - 1).saturating_add(row);
        let place = self.place(memset.address, size)?;
        require(place != Place::Pageable).map(|()| place)
    }
}

impl Call {
    pub fn copy(&mut self, description: Memcpy3d, mode: Mode) -> Res {
        let stream = self.stream_for_work(mode.stream())?;
        if description.is_empty() {
            return Ok(());
        }
        let transfer = self.memory.check_copy(description)?;
        let (from, to) = (transfer.from, transfer.to);
        let waits = match mode {
            Mode::Synchronous => {
                self.refuse_if_capturing(stream)?;
                from.place != Place::Device || to.place != Place::Device
            }
            Mode::Async(_) if self.is_capturing(stream) => {
                return self.capture_node(stream, NodeKind::Copy(transfer), false);
            }
            Mode::Async(_) => to.place == Place::Pageable || (from.is_host() && to.is_host()),
        };
        let work = if from.place == Place::Pageable && !waits {
            let bytes = transfer.stage(&self.memory.space);
            Work::StagedCopy(transfer, bytes)
        } else {
            Work::Copy(transfer)
        };
        self.submit_transfer(stream, work, waits)
    }

    /// `cuMemcpyPeer` also takes a place in the legacy streams of the two contexts that it names.
    /// The host does not wait for it.
    pub fn copy_between_contexts(&mut self, description: Memcpy3d) -> Res {
        let stream = self.stream_for_work(null())?;
        let named = [description.from.context, description.to.context];
        let contexts = named.map(|context| self.context_or_current(context));
        let contexts: Vec<Context> = contexts.into_iter().collect::<Res<_>>()?;
        if description.is_empty() {
            return Ok(());
        }
        self.memory.check_copy(description)?;
        self.refuse_if_capturing(stream)?;
        let (mut ends, mut earlier) = (Vec::new(), Vec::new());
        for context in contexts {
            let legacy = self.legacy_stream(context)?;
            earlier.extend(self.predecessors(legacy)?);
            ends.push(legacy);
        }
        self.submit_after(stream, Work::Nothing, earlier)?;
        self.copy(description, Mode::Synchronous)?;
        let copied = self.submit(stream, Work::Nothing)?;
        ends.into_iter()
            .try_for_each(|end| self.submit_after(end, Work::Nothing, [copied]).map(drop))
    }

    pub fn memset(&mut self, memset: Memset, mode: Mode) -> Res {
        let stream = self.stream_for_work(mode.stream())?;
        if memset.width == 0 || memset.height == 0 {
            return Ok(());
        }
        let place = self.memory.check_memset(&memset)?;
        if self.is_capturing(stream) {
            return self.capture_node(stream, NodeKind::Memset(memset), false);
        }
        let waits = matches!(mode, Mode::Synchronous) && place != Place::Device;
        self.submit_transfer(stream, Work::Memset(memset), waits)
    }

    /// Waits for all of the current context's work, and reads one word.
    pub fn peek(&mut self, address: Address) -> Res<u32> {
        self.context_synchronize(null())?;
        let word = self.memory.space.bytes(address, 4).and_then(<[u8]>::first_chunk);
        word.copied().map(u32::from_le_bytes).ok_or(Error::InvalidValue)
    }

    fn submit_transfer(&mut self, stream: Stream, work: Work, waits: bool) -> Res {
        self.cost += cost::TRANSFER;
        let op = self.submit(stream, work)?;
        if waits {
            self.wait(&[op]);
        }
        Ok(())
    }
}
