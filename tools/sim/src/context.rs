//! Primary and created contexts, and each thread's stack of current ones.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::call::Call;
use crate::device::Device;
use crate::engine::{OpId, Work};
use crate::green::GreenState;
use crate::handle::{Context, Event, Stream, non_null, null};
use crate::state::{Id, Sim, ThreadIndex};
use crate::status::{Error, Res};

/// The latest operation of a stream, which may have been destroyed since.
#[derive(Clone, Copy)]
pub struct Tail {
    pub op: OpId,
    pub blocking: bool,
}

#[derive(Default)]
pub struct ContextState {
    pub id: Id,
    pub device: Device,
    pub flags: u32,
    /// A primary context keeps its handle while it is inactive.
    pub active: bool,
    /// The calls of `cuCtxAttach` that have not been undone.
    pub attachments: u32,
    pub legacy_stream: Option<Stream>,
    pub thread_streams: BTreeMap<ThreadIndex, Stream>,
    pub tails: BTreeMap<Id, Tail>,
    /// The latest wait of the whole context, which all its later work comes after.
    pub barrier: Option<OpId>,
    pub limits: BTreeMap<u32, usize>,
    pub green: Option<GreenState>,
    /// A primary context's green contexts. Destroyed ones stay, since their work may be pending.
    pub green_contexts: Vec<Context>,
}

impl ContextState {
    pub fn inactive(id: Id, device: Device) -> Self {
        Self { id, device, ..Self::default() }
    }
}

impl Sim {
    pub fn current_context(&mut self) -> Res<Context> {
        let context = *self.thread().contexts.last().ok_or(Error::InvalidContext)?;
        let active = self.contexts.get(context).is_ok_and(|state| state.active);
        active.then_some(context).ok_or(Error::ContextIsDestroyed)
    }

    pub fn context_attach(&mut self) -> Res<Context> {
        let context = self.current_context()?;
        self.contexts.get_mut(context)?.attachments += 1;
        Ok(context)
    }

    /// The context that owns what is created in `context`: for a green one, its primary context.
    pub fn owner(&self, context: Context) -> Context {
        let green = self.contexts.get(context).ok().and_then(|state| state.green);
        green.map_or(context, |green| green.primary)
    }

    pub fn current_owner(&mut self) -> Res<Context> {
        self.current_context().map(|context| self.owner(context))
    }

    /// `context` and its green contexts.
    pub fn with_green_contexts(&self, context: Context) -> Res<Vec<Context>> {
        Ok([&[context], self.contexts.get(context)?.green_contexts.as_slice()].concat())
    }

    /// The latest operation of each stream of `context` and of its green contexts.
    pub fn context_tails(&self, context: Context) -> Res<Vec<OpId>> {
        let mut ops = Vec::new();
        for context in self.with_green_contexts(context)? {
            ops.extend(self.contexts.get(context)?.tails.values().map(|tail| tail.op));
        }
        Ok(ops)
    }

    /// The waits of whole contexts that new work in `context` comes after.
    pub fn barriers(&self, context: Context) -> impl Iterator<Item = OpId> {
        let primary = Some(self.owner(context)).filter(|owner| *owner != context);
        primary
            .into_iter()
            .chain([context])
            .filter_map(|context| self.contexts.get(context).ok()?.barrier)
    }

    /// Makes all later work in `context` and its green contexts come after `op`.
    pub fn add_barrier(&mut self, context: Context, op: OpId) -> Res {
        let earlier = self.contexts.get(context)?.barrier;
        let barrier = self.schedule_after(Work::Nothing, earlier.into_iter().chain([op]));
        self.contexts.get_mut(context)?.barrier = Some(barrier);
        Ok(())
    }

    pub fn context_record_event(&mut self, context: Context, event: Event) -> Res {
        let context = self.context_or_current(context)?;
        if self.events.get(event)?.context != self.owner(context) {
            return Err(Error::InvalidHandle);
        }
        self.refuse_if_context_captures(context)?;
        let mut earlier = self.context_tails(context)?;
        earlier.extend(self.barriers(context));
        let op = self
            .mark_event(event, Instant::now(), |sim, work| Ok(sim.schedule_after(work, earlier)))?;
        // The record is on no stream, but a wait for the context must cover it.
        let state = self.contexts.get_mut(context)?;
        state.tails.insert(state.id, Tail { op, blocking: false });
        Ok(())
    }

    pub fn context_wait_event(&mut self, context: Context, event: Event) -> Res {
        let context = self.context_or_current(context)?;
        self.refuse_if_event_captured(event, Error::CaptureUnsupported)?;
        self.refuse_if_context_captures(context)?;
        self.event_op(event)?.map_or(Ok(()), |op| self.add_barrier(context, op))
    }

    /// Fails the call `name` if the current context has faulted, unless a program needs that call
    /// to leave the context or be rid of it.
    pub fn refuse_if_faulted(&mut self, name: &str) -> Res {
        const SPARED: [&str; 9] = [
            "cuDevice",
            "cuCtxCreate",
            "cuCtxDestroy",
            "cuCtxGetCurrent",
            "cuCtxGetDevice",
            "cuCtxPopCurrent",
            "cuCtxPushCurrent",
            "cuCtxSetCurrent",
            "cuThreadExchangeStreamCaptureMode",
        ];
        let context = self.current_owner().and_then(|context| self.contexts.get(context));
        let faulted = context.is_ok_and(|state| self.engine.faulted.contains(&state.id));
        if faulted && !SPARED.iter().any(|prefix| name.starts_with(prefix)) {
            return Err(Error::IllegalAddress);
        }
        Ok(())
    }

    pub fn context_or_current(&mut self, context: Context) -> Res<Context> {
        match non_null(context) {
            None => self.current_context(),
            Some(_) if self.contexts.get(context)?.active => Ok(context),
            Some(_) => Err(Error::ContextIsDestroyed),
        }
    }

    /// The state of `context`, or of the current one if it is null.
    pub fn context(&mut self, context: Context) -> Res<&mut ContextState> {
        let context = self.context_or_current(context)?;
        self.contexts.get_mut(context)
    }

    pub fn context_create(&mut self, flags: u32, device: Device) -> Res<Context> {
        self.device(device)?;
        let inactive = ContextState::inactive(self.new_id(), device);
        let context = self.contexts.insert(ContextState { flags, active: true, ..inactive });
        self.thread().contexts.push(context);
        Ok(context)
    }

    pub fn context_push(&mut self, context: Context) -> Res {
        self.contexts.check(context)?;
        self.thread().contexts.push(context);
        Ok(())
    }

    pub fn context_pop(&mut self) -> Res<Context> {
        self.thread().contexts.pop().ok_or(Error::InvalidContext)
    }

    pub fn context_set_current(&mut self, context: Context) -> Res {
        let context = non_null(context);
        context.map_or(Ok(()), |context| self.contexts.check(context))?;
        let stack = &mut self.thread().contexts;
        stack.pop();
        stack.extend(context);
        Ok(())
    }

    pub fn context_limit(&mut self, limit: u32) -> Res<usize> {
        const STACK_SIZE: u32 = 0;
        let default = if limit == STACK_SIZE { 1024 } else { 8 << 20 };
        Ok(*self.context(null())?.limits.get(&limit).unwrap_or(&default))
    }

    pub fn primary(&mut self, device: Device) -> Res<&mut ContextState> {
        let primary = self.device(device)?.primary;
        self.contexts.get_mut(primary)
    }

    pub fn primary_retain(&mut self, device: Device) -> Res<Context> {
        self.primary(device)?.active = true;
        let state = self.device(device)?;
        state.retains += 1;
        Ok(state.primary)
    }
}

impl Call {
    pub fn context_synchronize(&mut self, context: Context) -> Res {
        let context = self.context_or_current(context)?;
        self.refuse_if_context_captures(context)?;
        self.drain_context(context)?;
        self.release_pool_memory();
        Ok(())
    }

    pub fn drain_context(&mut self, context: Context) -> Res {
        let ops = self.context_tails(context)?;
        self.wait(&ops);
        Ok(())
    }

    pub fn context_detach(&mut self, context: Context) -> Res {
        let attachments = &mut self.contexts.get_mut(context)?.attachments;
        match attachments.checked_sub(1) {
            Some(fewer) => *attachments = fewer,
            None => self.context_destroy(context)?,
        }
        Ok(())
    }

    pub fn context_destroy(&mut self, context: Context) -> Res {
        let device = self.contexts.get(non_null(context).ok_or(Error::InvalidValue)?)?.device;
        if self.owner(context) == self.device(device)?.primary {
            return Err(Error::InvalidContext);
        }
        self.empty_context(context)?;
        self.contexts.remove(context)?;
        self.thread().contexts.pop_if(|top| *top == context);
        Ok(())
    }

    pub fn primary_release(&mut self, device: Device) -> Res {
        let state = self.device(device)?;
        state.retains = state.retains.checked_sub(1).ok_or(Error::InvalidContext)?;
        if state.retains == 0 {
            self.primary_reset(device)?;
        }
        Ok(())
    }

    pub fn primary_reset(&mut self, device: Device) -> Res {
        let primary = self.device(device)?.primary;
        self.empty_context(primary)?;
        let id = self.new_id();
        *self.primary(device)? = ContextState::inactive(id, device);
        Ok(())
    }

    fn empty_context(&mut self, context: Context) -> Res {
        self.drain_context(context)?;
        for context in self.with_green_contexts(context)? {
            self.abandon_captures(context);
            self.streams.remove_where(|stream| stream.context == context);
        }
        for green in std::mem::take(&mut self.contexts.get_mut(context)?.green_contexts) {
            self.contexts.remove(green)?;
        }
        self.events.remove_where(|event| event.context == context);
        self.modules.remove_where(|module| module.context == Some(context));
        self.functions.remove_where(|function| function.context == Some(context));
        self.release_context_memory(context)
    }
}
