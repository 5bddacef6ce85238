//! Stream-ordered allocation.

use std::collections::HashSet;

use super::heap::{ALIGNMENT, Block, Heap};
use super::{Address, Arena, Kind, Memory};
use crate::boundary::Ptr;
use crate::boundary::layout::PoolCreateProps;
use crate::cost;
use crate::device::Device;
use crate::engine::{OpId, Work};
use crate::graph::NodeKind;
use crate::handle::{Pool, Stream};
use crate::state::Sim;
use crate::status::{Error, Res, require};

const FOLLOW_EVENT_DEPENDENCIES: u32 = 1;
const ALLOW_OPPORTUNISTIC: u32 = 2;
const ALLOW_INTERNAL_DEPENDENCIES: u32 = 3;
const RELEASE_THRESHOLD: u32 = 4;
const RESERVED_CURRENT: u32 = 5;
const RESERVED_HIGH: u32 = 6;
const USED_CURRENT: u32 = 7;
const USED_HIGH: u32 = 8;

const MIB: u64 = 1 << 20;
/// A pool gives back only whole multiples of this.
const RELEASE_UNIT: u64 = 32 * MIB;

#[derive(Default)]
pub struct PoolState {
    device: Device,
    heap: Heap,
    max_size: Option<usize>,
    /// With a `max_size`, the blocks whose frees may not have run yet, oldest first.
    being_freed: Vec<(Address, usize, OpId)>,
    /// The three reuse policies. Only the last changes anything, and only at the `max_size`.
    policies: [i32; 3],
    release_threshold: u64,
    reserved: u64,
    /// The part of that which waits have given back. Its addresses stay usable.
    released: u64,
    used: u64,
    used_high: u64,
    /// A destroyed pool lingers until its last allocation is freed.
    destroyed: bool,
}

impl Memory {
    pub fn add_pool(&mut self, device: Device, max_size: Option<usize>) -> Pool {
        self.pools.insert(PoolState { device, max_size, policies: [1; 3], ..PoolState::default() })
    }

    fn pool(&mut self, pool: Pool) -> Res<&mut PoolState> {
        let state = self.pools.get_mut(pool)?;
        require(!state.destroyed)?;
        Ok(state)
    }

    pub fn check_pool(&mut self, pool: Pool) -> Res {
        self.pool(pool).map(drop)
    }

    pub(super) fn return_to_pool(&mut self, pool: Pool, size: usize, block: Block) -> Res {
        let state = self.pools.get_mut(pool)?;
        state.used -= size as u64;
        state.heap.give(size, block);
        if let (Some(_), Some((_, op))) = (state.max_size, block.freed_by) {
            state.being_freed.push((block.address, size, op));
        }
        self.forget_pool_if_over(pool)
    }

    fn forget_pool_if_over(&mut self, pool: Pool) -> Res {
        let state = self.pools.get(pool)?;
        if state.destroyed && state.used == 0 {
            self.pools.remove(pool)?;
        }
        Ok(())
    }

    pub fn pool_attribute(&mut self, pool: Pool, attribute: u32, out: Ptr<u64>) -> Res {
        let state = self.pool(pool)?;
        match attribute {
            FOLLOW_EVENT_DEPENDENCIES | ALLOW_OPPORTUNISTIC | ALLOW_INTERNAL_DEPENDENCIES => {
                out.cast().write(state.policies[attribute as usize - 1])
            }
            RELEASE_THRESHOLD => out.write(state.release_threshold),
            RESERVED_CURRENT => out.write(state.reserved - state.released),
            RESERVED_HIGH => out.write(state.reserved),
            USED_CURRENT => out.write(state.used),
            USED_HIGH => out.write(state.used_high),
            _ => Err(Error::InvalidValue),
        }
    }

    pub fn set_pool_attribute(&mut self, pool: Pool, attribute: u32, value: Ptr<u64>) -> Res {
        let state = self.pool(pool)?;
        match attribute {
            FOLLOW_EVENT_DEPENDENCIES | ALLOW_OPPORTUNISTIC | ALLOW_INTERNAL_DEPENDENCIES => {
                state.policies[attribute as usize - 1] = value.cast().read()?
            }
            RELEASE_THRESHOLD => state.release_threshold = value.read()?,
            RESERVED_HIGH => {}
            USED_HIGH => state.used_high = state.used,
            _ => return Err(Error::InvalidValue),
        }
        Ok(())
    }
}

impl Sim {
    pub fn pool_create(&mut self, props: PoolCreateProps) -> Res<Pool> {
        let device = props.common.device()?;
        self.device(device)?;
        Ok(self.memory.add_pool(device, Some(props.max_size).filter(|size| *size > 0)))
    }

    /// Follows a synchronization.
    pub fn release_pool_memory(&mut self) {
        for state in self.memory.pools.values_mut() {
            let kept = state.used.max(state.release_threshold);
            let spare = (state.reserved - state.released).saturating_sub(kept);
            let released = spare - spare % RELEASE_UNIT;
            state.released += released;
            self.cost += released / MIB * cost::UNMAP_MIB;
        }
    }

    pub fn pool_destroy(&mut self, pool: Pool) -> Res {
        let device = self.memory.pool(pool)?.device;
        let device = self.device(device)?;
        require(pool != device.default_pool)?;
        if device.pool == pool {
            device.pool = device.default_pool;
        }
        self.memory.pool(pool)?.destroyed = true;
        self.memory.forget_pool_if_over(pool)
    }

    pub fn set_device_pool(&mut self, device: Device, pool: Pool) -> Res {
        require(self.memory.pool(pool)?.device == device)?;
        self.device(device)?.pool = pool;
        Ok(())
    }

    pub fn allocate_async(
        &mut self,
        size: usize,
        pool: Option<Pool>,
        stream: Stream,
    ) -> Res<Address> {
        let stream = self.stream_for_work(stream)?;
        let device = self.contexts.get(self.streams.get(stream)?.context)?.device;
        let pool = pool.unwrap_or(self.device(device)?.pool);
        let device = self.memory.pool(pool)?.device;
        if size == 0 {
            return Ok(Address(0));
        }
        if self.is_capturing(stream) {
            let (graph, edges) = self.capture_point(stream)?;
            let allocation = self.plan_allocation(graph, &edges, device, size)?;
            let address = allocation.address();
            self.capture_node(stream, NodeKind::Allocate(allocation), false)?;
            return Ok(address);
        }
        self.refuse_if_unsafe_for_capture()?;
        self.check_room(device, size)?;
        self.make_room_in_pool(pool, size, stream)?;
        let address = self.take_from_pool(pool, size, stream)?;
        self.track(address, size, Kind::Pooled(pool), device, None)?;
        self.submit(stream, Work::Scramble(address, size))?;
        Ok(address)
    }

    /// Holds a pool to its `max_size`. A block counts until its free has run or precedes `stream`,
    /// so the stream is made to wait for other streams' frees if the pool's policy allows that.
    fn make_room_in_pool(&mut self, pool: Pool, size: usize, stream: Stream) -> Res {
        let Some(max_size) = self.memory.pools.get(pool)?.max_size else {
            return Ok(());
        };
        let predecessors = self.predecessors(stream)?;
        let (state, schedule) = (self.memory.pools.get_mut(pool)?, &self.engine.schedule);
        let mut spare =
            max_size.checked_sub(state.used as usize + size).ok_or(Error::OutOfMemory)?;
        state.being_freed.retain(|(.., op)| schedule.is_pending(*op));
        let (mut awaited, mut dead_ends) = (Vec::new(), HashSet::new());
        for &(_, bytes, op) in state.being_freed.iter().rev() {
            if !schedule.precedes(op, &predecessors, &mut dead_ends) {
                match spare.checked_sub(bytes) {
                    Some(left) => spare = left,
                    None => awaited.push(op),
                }
            }
        }
        if awaited.is_empty() {
            return Ok(());
        }
        if state.policies[ALLOW_INTERNAL_DEPENDENCIES as usize - 1] == 0 {
            return Err(Error::OutOfMemory);
        }
        self.submit_after(stream, Work::Nothing, awaited).map(drop)
    }

    /// Prefers a block freed on this stream, then one whose free precedes the stream's next work.
    fn take_from_pool(&mut self, pool: Pool, size: usize, stream: Stream) -> Res<Address> {
        let (id, predecessors) = (self.streams.get(stream)?.id, self.predecessors(stream)?);
        let (state, schedule) = (self.memory.pools.get_mut(pool)?, &self.engine.schedule);
        let (mut dead_ends, mapped) = (HashSet::new(), state.reserved - state.released);
        let own = |block: &Block| block.freed_by.is_some_and(|(stream, _)| stream == id);
        let ordered = |block: &Block| {
            block
                .freed_by
                .is_none_or(|(_, op)| schedule.precedes(op, &predecessors, &mut dead_ends))
        };
        let address = match state.heap.take(size, own).or_else(|| state.heap.take(size, ordered)) {
            Some(address) => address,
            None => {
                state.reserved += size.next_multiple_of(ALIGNMENT) as u64;
                self.memory.space.new_block(Arena::Pools, size)?
            }
        };
        state.being_freed.retain(|(freed, ..)| *freed != address);
        state.used += size as u64;
        state.used_high = state.used_high.max(state.used);
        state.released = state.released.min(state.reserved.saturating_sub(state.used));
        self.cost += (state.reserved - state.released - mapped) / MIB * cost::MAP_MIB;
        Ok(address)
    }

    pub fn free_async(&mut self, address: Address, stream: Stream) -> Res {
        let stream = self.stream_for_work(stream)?;
        if address.0 == 0 {
            return Ok(());
        }
        if self.is_capturing(stream) {
            let kind = self.plan_free(self.capture_point(stream)?.0, address)?;
            return self.capture_node(stream, kind, false);
        }
        let allocation = self.allocation(address)?;
        require(matches!(allocation.kind, Kind::Plain | Kind::Pooled(_) | Kind::Graph(_)))?;
        self.refuse_if_unsafe_for_capture()?;
        let op = self.submit(stream, Work::Scramble(address, allocation.size))?;
        if let Kind::Graph(lease) = &allocation.kind {
            lease.busy_until(op);
        }
        self.release(address, Some((self.streams.get(stream)?.id, op)))
    }
}
