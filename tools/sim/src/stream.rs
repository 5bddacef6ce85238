//! Streams, and the order that they give to work.

use crate::boundary::layout::ValueOperation;
use crate::boundary::layout::{HostFn, StreamCallback};
use crate::call::Call;
use crate::capture::Member;
use crate::context::Tail;
use crate::engine::{HostCall, OpId, Rank, ValueWait, Word, Work};
use crate::graph::NodeKind;
use crate::handle::{Context, Handle, Stream};
use crate::memory::{Address, Place};
use crate::state::{Id, Sim};
use crate::status::{Error, Res, require};

pub const NON_BLOCKING: u32 = 1;
const LEGACY_HANDLE: usize = 1;
const PER_THREAD_HANDLE: usize = 2;
pub const GREATEST_PRIORITY: i32 = -5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StreamKind {
    Legacy,
    /// Ordered against the legacy stream. Per-thread streams are of this kind.
    Blocking,
    NonBlocking,
}

pub struct StreamState {
    pub id: Id,
    pub context: Context,
    pub kind: StreamKind,
    pub priority: i32,
    pub capture: Option<Member>,
    pub from_green_stream_create: bool,
    tail: Option<OpId>,
    /// Queries since the latest submission.
    polls: u32,
}

impl StreamState {
    pub fn flags(&self) -> u32 {
        u32::from(self.kind == StreamKind::NonBlocking)
    }
}

impl Sim {
    pub fn stream_create(&mut self, flags: u32, priority: i32) -> Res<Stream> {
        let context = self.current_context()?;
        self.stream_create_in(context, flags, priority)
    }

    pub fn stream_create_in(&mut self, context: Context, flags: u32, priority: i32) -> Res<Stream> {
        let kind = match flags {
            0 => StreamKind::Blocking,
            NON_BLOCKING => StreamKind::NonBlocking,
            _ => return Err(Error::InvalidValue),
        };
        Ok(self.add_stream(context, kind, priority.clamp(GREATEST_PRIORITY, 0)))
    }

    fn add_stream(&mut self, context: Context, kind: StreamKind, priority: i32) -> Stream {
        let id = self.new_id();
        self.streams.insert(StreamState {
            id,
            context,
            kind,
            priority,
            capture: None,
            from_green_stream_create: false,
            tail: None,
            polls: 0,
        })
    }

    pub fn stream_destroy(&mut self, stream: Stream) -> Res {
        self.streams.check(stream)?;
        self.leave_capture(stream)?;
        let context = self.streams.remove(stream)?.context;
        let tails = &mut self.contexts.get_mut(context)?.tails;
        tails.retain(|_, tail| self.engine.schedule.is_pending(tail.op));
        Ok(())
    }

    /// Replaces the handles of the default streams with those of the streams behind them.
    pub fn resolve_stream(&mut self, stream: Stream) -> Res<Stream> {
        let per_thread = match stream.bits() {
            0 => self.caller.per_thread_stream,
            LEGACY_HANDLE => false,
            PER_THREAD_HANDLE => true,
            // A stream outlives its green context, but can only be destroyed then.
            _ => return self.context_or_current(self.streams.get(stream)?.context).map(|_| stream),
        };
        let (context, thread) = (self.current_context()?, self.caller.thread);
        let state = self.contexts.get(context)?;
        if per_thread && state.green.is_some() {
            return Err(Error::InvalidHandle);
        }
        if !per_thread {
            return self.legacy_stream(context);
        }
        if let Some(&stream) = state.thread_streams.get(&thread) {
            return Ok(stream);
        }
        let stream = self.add_stream(context, StreamKind::Blocking, 0);
        self.contexts.get_mut(context)?.thread_streams.insert(thread, stream);
        Ok(stream)
    }

    pub fn legacy_stream(&mut self, context: Context) -> Res<Stream> {
        if let Some(stream) = self.contexts.get(context)?.legacy_stream {
            return Ok(stream);
        }
        let stream = self.add_stream(context, StreamKind::Legacy, 0);
        self.contexts.get_mut(context)?.legacy_stream = Some(stream);
        Ok(stream)
    }

    pub fn stream(&mut self, stream: Stream) -> Res<&StreamState> {
        let stream = self.resolve_stream(stream)?;
        self.streams.get(stream)
    }

    /// Resolves a stream that is about to be given work, which captures may forbid.
    pub fn stream_for_work(&mut self, stream: Stream) -> Res<Stream> {
        let stream = self.resolve_stream(stream)?;
        self.check_capture_allows_work(stream)?;
        Ok(stream)
    }

    /// The operations that the next one on `stream` comes after.
    pub fn predecessors(&self, stream: Stream) -> Res<Vec<OpId>> {
        let mut ops = self.stream_tails(stream)?;
        ops.extend(self.barriers(self.streams.get(stream)?.context));
        Ok(ops)
    }

    /// The latest operation of `stream`, and of each stream that it is implicitly ordered with.
    fn stream_tails(&self, stream: Stream) -> Res<Vec<OpId>> {
        let state = self.streams.get(stream)?;
        let context = self.contexts.get(state.context)?;
        let mut ops = Vec::from_iter(state.tail);
        match (state.kind, context.legacy_stream) {
            (StreamKind::Legacy, _) => {
                let blocking = context.tails.values().filter(|tail| tail.blocking);
                ops.extend(blocking.map(|tail| tail.op));
            }
            (StreamKind::Blocking, Some(legacy)) => ops.extend(self.streams.get(legacy)?.tail),
            _ => {}
        }
        Ok(ops)
    }

    pub fn submit(&mut self, stream: Stream, work: Work) -> Res<OpId> {
        self.submit_after(stream, work, None)
    }

    pub fn submit_after(
        &mut self,
        stream: Stream,
        work: Work,
        also: impl IntoIterator<Item = OpId>,
    ) -> Res<OpId> {
        let predecessors = self.predecessors(stream)?;
        let op = self.schedule_after(work, predecessors.into_iter().chain(also));
        let context = self.contexts.get(self.owner(self.streams.get(stream)?.context))?.id;
        self.engine.schedule.set_context(op, Some(context));
        self.set_tail(stream, op)?;
        Ok(op)
    }

    /// Adds an operation that is on no stream.
    pub fn schedule_after(&mut self, work: Work, earlier: impl IntoIterator<Item = OpId>) -> OpId {
        let op = self.hold(work);
        earlier.into_iter().for_each(|earlier| self.engine.schedule.order(earlier, op));
        self.engine.schedule.release(op);
        op
    }

    /// Adds an operation of the current call that does not start until it is released.
    pub fn hold(&mut self, work: Work) -> OpId {
        self.engine.schedule.hold(work, Rank(self.calls, 0))
    }

    pub fn set_tail(&mut self, stream: Stream, op: OpId) -> Res {
        let state = self.streams.get_mut(stream)?;
        (state.tail, state.polls) = (Some(op), 0);
        let tail = Tail { op, blocking: state.kind == StreamKind::Blocking };
        self.contexts.get_mut(state.context)?.tails.insert(state.id, tail);
        Ok(())
    }

    /// Resolves a stream that the host asks about, and finds what it has to finish.
    fn awaited(&mut self, stream: Stream) -> Res<(Stream, Vec<OpId>)> {
        let stream = self.stream_for_work(stream)?;
        self.refuse_if_capturing(stream)?;
        self.refuse_if_unsafe_for_capture()?;
        let state = self.streams.get(stream)?;
        // A blocking stream waits for the legacy stream only once it is given something to do.
        let ops = match state.kind {
            StreamKind::Legacy => self.stream_tails(stream)?,
            _ => Vec::from_iter(state.tail),
        };
        Ok((stream, ops))
    }

    pub fn stream_query(&mut self, stream: Stream) -> Res {
        let (stream, ops) = self.awaited(stream)?;
        let polls = self.streams.get(stream)?.polls;
        let result = self.poll(&ops, polls);
        self.streams.get_mut(stream)?.polls =
            if result.is_ok() { 0 } else { polls.saturating_add(1) };
        result
    }

    pub fn launch_host_function(
        &mut self,
        stream: Stream,
        function: Option<HostFn>,
        data: usize,
    ) -> Res {
        let stream = self.stream_for_work(stream)?;
        let function = function.ok_or(Error::InvalidValue)?;
        if self.is_capturing(stream) {
            return self.capture_node(stream, NodeKind::Host(function, data), false);
        }
        self.submit(stream, Work::Host(HostCall::Function(function, data))).map(drop)
    }

    pub fn add_callback(
        &mut self,
        handle: Stream,
        callback: Option<StreamCallback>,
        data: usize,
        flags: u32,
    ) -> Res {
        let stream = self.stream_for_work(handle)?;
        let callback = callback.filter(|_| flags == 0).ok_or(Error::InvalidValue)?;
        self.refuse_if_capturing(stream)?;
        self.submit(stream, Work::Host(HostCall::Callback(callback, handle, data))).map(drop)
    }

    pub fn wait_value<T: Into<u64>>(
        &mut self,
        stream: Stream,
        address: Address,
        value: T,
        flags: u32,
    ) -> Res {
        let wait = ValueWait::new(self.word::<T>(address)?, value.into(), flags)?;
        self.submit_value_operation(stream, Work::WaitValue(wait))
    }

    pub fn write_value<T: Into<u64>>(&mut self, stream: Stream, address: Address, value: T) -> Res {
        let word = self.word::<T>(address)?;
        self.submit_value_operation(stream, Work::WriteValue(word, value.into()))
    }

    pub fn value_work(&self, operation: ValueOperation) -> Res<Work> {
        let ValueOperation { kind, address, value, flags, .. } = operation;
        let (word, value) = match kind {
            1 | 2 => (self.word::<u32>(address)?, u64::from(value as u32)),
            4 | 5 => (self.word::<u64>(address)?, value),
            _ => return Err(Error::NotSupported),
        };
        Ok(match kind {
            1 | 4 => Work::WaitValue(ValueWait::new(word, value, flags)?),
            _ => Work::WriteValue(word, value),
        })
    }

    fn word<T>(&self, address: Address) -> Res<Word> {
        let size = size_of::<T>();
        require(address.0.is_multiple_of(size as u64))?;
        require(self.memory.place(address, size)? != Place::Pageable)?;
        Ok(Word { address, size })
    }

    fn submit_value_operation(&mut self, stream: Stream, work: Work) -> Res {
        let stream = self.stream_for_work(stream)?;
        if self.is_capturing(stream) {
            return Err(Error::NotSupported);
        }
        self.submit(stream, work).map(drop)
    }
}

impl Call {
    pub fn stream_synchronize(&mut self, stream: Stream) -> Res {
        let (_, ops) = self.awaited(stream)?;
        self.wait(&ops);
        self.release_pool_memory();
        Ok(())
    }
}
