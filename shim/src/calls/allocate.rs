//! Stream-ordered allocations and frees.

use std::sync::Arc;

use crate::boundary::cuda::{self, StreamHandle};
use crate::boundary::entry::Call;
use crate::memory::{Allocation, index, ledger};
use crate::objects::stream::Stamp;
use crate::repair;
use crate::thread::Thread;

pub fn on_stream(
    call: Call,
    address: cuda::Out<u64>,
    bytes: u64,
    stream: StreamHandle,
) -> Option<()> {
    let Thread { out, streams, .. } = call.thread;
    let stream = streams.get(stream, call.default_stream, out)?;
    stream.prepare()?;
    call.real.run()?;
    let base = address.get().filter(|&base| base != 0 && bytes != 0)?;
    let position = stream.advance();
    stream.fence(position);
    ledger::allocated(Allocation::new(
        base,
        bytes,
        Stamp { timeline: Arc::clone(stream), position },
        out.id,
    ));
    Some(())
}

pub fn free_on_stream(call: Call, address: u64, stream: StreamHandle) -> Option<()> {
    let Thread { out, streams, .. } = call.thread;
    let stream = streams.get(stream, call.default_stream, out)?;
    stream.prepare()?;
    let allocation = starting_at(address)?;
    repair::before_free(out, stream, &allocation);
    call.real.run()?;
    stream.advance();
    ledger::freed(&allocation);
    Some(())
}

pub fn free(call: Call, address: u64) -> Option<()> {
    let allocation = starting_at(address)?;
    call.real.run()?;
    ledger::freed(&allocation);
    Some(())
}

fn starting_at(address: u64) -> Option<Arc<Allocation>> {
    index::find(address).filter(|allocation| allocation.base == address)
}
