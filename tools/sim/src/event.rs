//! Events: marks in a stream, or in a capture.

use std::sync::Arc;
use std::time::Instant;

use crate::call::Call;
use crate::cost;
use crate::engine::{OpId, Stamp, Work};
use crate::graph::NodeKind;
use crate::handle::{Context, Event, Node, Stream};
use crate::ipc::SharedEvent;
use crate::state::{Id, Sim};
use crate::status::{Error, Res, require};

pub const DISABLE_TIMING: u32 = 2;
const INTERPROCESS: u32 = 4;
const ALL_CREATE_FLAGS: u32 = 7;
/// In a capture, makes a record or a wait a node rather than an edge.
const EXTERNAL: u32 = 1;

#[derive(Clone)]
enum Mark {
    Unrecorded,
    Submitted(OpId, Option<Arc<Stamp>>),
    Captured(Id, Vec<Node>),
}

pub struct EventState {
    pub context: Context,
    timed: bool,
    pub exportable: bool,
    /// Set once the event has been exported, or if it was opened from a handle.
    pub shared: Option<SharedEvent>,
    mark: Mark,
    /// Queries since the latest record.
    polls: u32,
}

impl Sim {
    pub fn event_create(&mut self, flags: u32) -> Res<Event> {
        let context = self.current_owner()?;
        require(flags & !ALL_CREATE_FLAGS == 0)?;
        require(flags & (INTERPROCESS | DISABLE_TIMING) != INTERPROCESS)?;
        Ok(self.events.insert(EventState {
            context,
            timed: flags & DISABLE_TIMING == 0,
            exportable: flags & INTERPROCESS != 0,
            shared: None,
            mark: Mark::Unrecorded,
            polls: 0,
        }))
    }

    pub fn event_record(&mut self, event: Event, stream: Stream, flags: u32) -> Res {
        require(flags & !EXTERNAL == 0)?;
        let stream = self.stream_for_work(stream)?;
        let context = self.owner(self.streams.get(stream)?.context);
        let (state, target) = (self.events.get_mut(event)?, self.streams.get(stream)?);
        if state.context != context {
            return Err(Error::InvalidHandle);
        }
        match (&target.capture, flags) {
            (Some(_), EXTERNAL) => self.capture_node(stream, NodeKind::Record(event), false),
            (Some(member), _) => {
                state.mark = Mark::Captured(member.capture, member.frontier.clone());
                Ok(())
            }
            (None, EXTERNAL) => Err(Error::IllegalState),
            (None, _) => {
                self.cost +=
                    if state.timed { cost::TIMED_EVENT_RECORD } else { cost::EVENT_RECORD };
                self.mark_event(event, Instant::now(), |sim, work| sim.submit(stream, work))
                    .map(drop)
            }
        }
    }

    /// Makes `event` stand for the operation that `place` creates from the given work.
    pub fn mark_event(
        &mut self,
        event: Event,
        submitted: Instant,
        place: impl FnOnce(&mut Sim, Work) -> Res<OpId>,
    ) -> Res<OpId> {
        let state = self.events.get_mut(event)?;
        let stamp = state.timed.then(|| Stamp::new(submitted));
        let work = match &mut state.shared {
            Some(shared) => shared.record(&mut self.memory.space),
            None => stamp.clone().map_or(Work::Nothing, Work::Stamp),
        };
        let op = place(self, work)?;
        let state = self.events.get_mut(event)?;
        (state.mark, state.polls) = (Mark::Submitted(op, stamp), 0);
        Ok(op)
    }

    /// The operation that stands for the event's latest record, in whichever process.
    pub fn event_op(&mut self, event: Event) -> Res<Option<OpId>> {
        self.follow_other_processes(event)?;
        Ok(match self.events.get(event)?.mark {
            Mark::Submitted(op, _) => Some(op),
            _ => None,
        })
    }

    fn follow_other_processes(&mut self, event: Event) -> Res {
        let (state, space) = (self.events.get_mut(event)?, &self.memory.space);
        if let Some(wait) = state.shared.as_mut().and_then(|shared| shared.new_record(space)) {
            let mark = match wait.is_satisfied(space) {
                true => Mark::Unrecorded,
                false => Mark::Submitted(self.schedule_after(Work::WaitValue(wait), None), None),
            };
            let state = self.events.get_mut(event)?;
            (state.mark, state.polls) = (mark, 0);
        }
        Ok(())
    }

    pub fn stream_wait_event(&mut self, stream: Stream, event: Event, flags: u32) -> Res {
        require(flags & !EXTERNAL == 0)?;
        let stream = self.stream_for_work(stream)?;
        self.follow_other_processes(event)?;
        match (self.events.get(event)?.mark.clone(), self.is_capturing(stream)) {
            (_, true) if flags == EXTERNAL => {
                self.capture_node(stream, NodeKind::Wait(event), false)
            }
            (_, false) if flags == EXTERNAL => Err(Error::IllegalState),
            (Mark::Unrecorded, _) => Ok(()),
            (Mark::Captured(capture, nodes), _) => self.join_capture(stream, capture, &nodes),
            (Mark::Submitted(..), true) => self.fail_capture(stream, Error::CaptureIsolation),
            (Mark::Submitted(op, _), false) => {
                self.submit_after(stream, Work::Nothing, Some(op)).map(drop)
            }
        }
    }

    /// Invalidates the capture that `event` was last recorded in, if any, and then fails with `error`.
    pub fn refuse_if_event_captured(&mut self, event: Event, error: Error) -> Res {
        if let Mark::Captured(capture, _) = self.events.get(event)?.mark {
            self.captures.get_mut(&capture).ok_or(Error::InvalidValue)?.invalidated = true;
            return Err(error);
        }
        Ok(())
    }

    /// What the host has to wait for, if captures let it ask.
    fn awaited_event(&mut self, event: Event) -> Res<Option<OpId>> {
        self.refuse_if_event_captured(event, Error::CapturedEvent)?;
        self.refuse_if_unsafe_for_capture()?;
        self.event_op(event)
    }

    pub fn event_query(&mut self, event: Event) -> Res {
        let op = self.awaited_event(event)?;
        let state = self.events.get_mut(event)?;
        let polls = state.polls;
        state.polls = polls.saturating_add(1);
        self.poll(op.as_slice(), polls)
    }

    pub fn elapsed_milliseconds(&mut self, start: Event, end: Event) -> Res<f32> {
        let reached = |event| match &self.events.get(event)?.mark {
            Mark::Submitted(_, Some(stamp)) => Ok(stamp.reached.get().copied()),
            Mark::Captured(..) => Err(Error::CapturedEvent),
            _ => Err(Error::InvalidHandle),
        };
        let (start, end) = reached(start)?.zip(reached(end)?).ok_or(Error::NotReady)?;
        Ok((end.wrapping_sub(start) as i64 as f64 / 1e6) as f32)
    }
}

impl Call {
    pub fn event_synchronize(&mut self, event: Event) -> Res {
        let op = self.awaited_event(event)?;
        self.wait(op.as_slice());
        self.release_pool_memory();
        Ok(())
    }
}
