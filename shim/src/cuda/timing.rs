//! Events of the shim's own that read the GPU's clock.

use super::driver::{call, fetch, in_context, query_event, record_event, relaxed};
use super::{ContextHandle, EventHandle, Status, StreamHandle};

/// It has to be dropped before its context ends.
pub struct TimingEvent(EventHandle);

impl TimingEvent {
    /// The context tells whose legacy stream is meant.
    pub fn record(context: ContextHandle, stream: StreamHandle) -> Option<Self> {
        let record = || {
            let create = |event: &mut _| call!(cuEventCreate(event => &mut EventHandle, 0 => u32));
            let event = Self(fetch(create)?);
            record_event(event.0, stream).map(|()| event)
        };
        relaxed(|| in_context(context, record))?
    }

    pub fn query(&self) -> Status {
        query_event(self.0)
    }

    /// In nanoseconds. Both must have been reached.
    pub fn since(&self, start: &Self) -> Option<u64> {
        let elapsed = |milliseconds: &mut f32| call!(cuEventElapsedTime(milliseconds => &mut f32, start.0 => EventHandle, self.0 => EventHandle));
        relaxed(|| fetch(elapsed)).map(|milliseconds| (f64::from(milliseconds) * 1e6) as u64)
    }
}

impl Drop for TimingEvent {
    fn drop(&mut self) {
        relaxed(|| call!(cuEventDestroy_v2(self.0 => EventHandle)));
    }
}
