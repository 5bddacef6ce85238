//! Events: marks in a stream, or in a capture.

use std::sync::Arc;

use crate::call::Call;
use crate::cost;
use crate::engine::{OpId, Stamp, Work};
use crate::graph::NodeKind;
use crate::handle::{Context, Event, Node, Stream};
use crate::state::{Id, Sim};
use crate::status::{Error, Res, require};

const DISABLE_TIMING: u32 = 2;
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
    mark: Mark,
    /// Queries since the latest record.
    polls: u32,
}

impl EventState {
    pub fn op(&self) -> Option<OpId> {
        match self.mark {
            Mark::Submitted(op, _) => Some(op),
            _ => None,
        }
    }
}

impl Sim {
    pub fn event_create(&mut self, flags: u32) -> Res<Event> {
        let context = self.current_context()?;
        require(flags & !ALL_CREATE_FLAGS == 0)?;
        Ok(self.events.insert(EventState {
            context,
            timed: flags & DISABLE_TIMING == 0,
            mark: Mark::Unrecorded,
            polls: 0,
        }))
    }

    pub fn event_record(&mut self, event: Event, stream: Stream, flags: u32) -> Res {
        require(flags & !EXTERNAL == 0)?;
        let stream = self.stream_for_work(stream)?;
        let (state, target) = (self.events.get_mut(event)?, self.streams.get(stream)?);
        if state.context != target.context {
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
                self.mark_event(event, |sim, work| sim.submit(stream, work)).map(drop)
            }
        }
    }

    /// Makes `event` stand for the operation that `place` creates from the given work.
    pub fn mark_event(
        &mut self,
        event: Event,
        place: impl FnOnce(&mut Sim, Work) -> Res<OpId>,
    ) -> Res<OpId> {
        let stamp = self.events.get(event)?.timed.then(Stamp::new);
        let op = place(self, stamp.clone().map_or(Work::Nothing, Work::Stamp))?;
        let state = self.events.get_mut(event)?;
        (state.mark, state.polls) = (Mark::Submitted(op, stamp), 0);
        Ok(op)
    }

    pub fn stream_wait_event(&mut self, stream: Stream, event: Event, flags: u32) -> Res {
        require(flags & !EXTERNAL == 0)?;
        let stream = self.stream_for_work(stream)?;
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

    /// What the host has to wait for, if captures let it ask.
    fn awaited_event(&mut self, event: Event) -> Res<Option<OpId>> {
        if let Mark::Captured(capture, _) = self.events.get(event)?.mark {
            self.captures.get_mut(&capture).ok_or(Error::InvalidValue)?.invalidated = true;
            return Err(Error::CapturedEvent);
        }
        self.refuse_if_unsafe_for_capture()?;
        Ok(self.events.get(event)?.op())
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
        Ok(())
    }
}
