//! The ordering model: vector clocks over streams.
//!
//! The host has no clock of its own. Threads hand work to each other unseen, so whatever any
//! of them has seen finish counts for all: one watermark per stream.

use std::sync::Arc;

/// A stream, as far as order goes. Its operations are numbered from 1.
pub trait Timeline {
    /// The position up to which its work is known to have finished.
    fn finished(&self) -> u64;
}

/// One operation: a position on a timeline.
pub struct Stamp<T> {
    pub timeline: Arc<T>,
    pub position: u64,
}

impl<T> Clone for Stamp<T> {
    fn clone(&self) -> Self {
        Self { timeline: Arc::clone(&self.timeline), position: self.position }
    }
}

impl<T: Timeline> Stamp<T> {
    pub fn is_on(&self, timeline: &Arc<T>) -> bool {
        Arc::ptr_eq(&self.timeline, timeline)
    }

    pub fn is_finished(&self) -> bool {
        self.position <= self.timeline.finished()
    }
}

/// For each timeline, the latest operation known to come before some point.
///
/// Finished entries say nothing that the watermarks do not, so they are shed. That bounds a
/// clock by the streams with work in flight.
pub struct Clock<T>(Vec<Stamp<T>>);

impl<T> Clock<T> {
    pub const EMPTY: Self = Self(Vec::new());
}

impl<T> Default for Clock<T> {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl<T: Timeline> Clock<T> {
    /// Whether `earlier` is certain to finish before this point.
    pub fn covers(&self, earlier: &Stamp<T>) -> bool {
        earlier.is_finished()
            || self
                .0
                .iter()
                .any(|own| own.is_on(&earlier.timeline) && own.position >= earlier.position)
    }

    pub fn raise(&mut self, timeline: &Arc<T>, position: u64) {
        match self.0.iter_mut().find(|own| own.is_on(timeline)) {
            Some(own) => own.position = own.position.max(position),
            None => self.0.push(Stamp { timeline: Arc::clone(timeline), position }),
        }
    }

    /// Puts this point after everything that comes before `other`.
    pub fn join(&mut self, other: &Self) {
        self.0.retain(|own| !own.is_finished());
        for stamp in other.0.iter().filter(|stamp| !stamp.is_finished()) {
            self.raise(&stamp.timeline, stamp.position);
        }
    }

    /// Becomes `base` raised to `position` on `timeline`. Done at every launch and mostly with
    /// the same timelines, so it then neither allocates nor touches a reference count.
    #[inline(always)]
    pub fn set(&mut self, base: &Self, timeline: &Arc<T>, position: u64) {
        match &mut self.0[..] {
            [only] if base.0.is_empty() && only.is_on(timeline) => only.position = position,
            _ => self.set_all(base, timeline, position),
        }
    }

    #[inline(never)]
    fn set_all(&mut self, base: &Self, timeline: &Arc<T>, position: u64) {
        let others = base.0.iter().filter(|stamp| !stamp.is_on(timeline) && !stamp.is_finished());
        let mut len = 0;
        for (timeline, position) in std::iter::once((timeline, position))
            .chain(others.map(|stamp| (&stamp.timeline, stamp.position)))
        {
            match self.0.get_mut(len) {
                Some(own) if own.is_on(timeline) => own.position = position,
                Some(own) => *own = Stamp { timeline: Arc::clone(timeline), position },
                None => self.0.push(Stamp { timeline: Arc::clone(timeline), position }),
            }
            len += 1;
        }
        self.0.truncate(len);
    }

    /// Becomes an exact copy of `other`, in the memory that it already has.
    pub fn copy_from(&mut self, other: &Self) {
        self.0.clone_from(&other.0);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// After [`Clock::set`], the operation that it was set to comes first.
    pub fn stamps(&self) -> &[Stamp<T>] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    #[derive(Default)]
    struct Line(AtomicU64);

    impl Timeline for Line {
        fn finished(&self) -> u64 {
            self.0.load(Relaxed)
        }
    }

    fn at(timeline: &Arc<Line>, position: u64) -> Stamp<Line> {
        Stamp { timeline: Arc::clone(timeline), position }
    }

    #[test]
    fn order_passes_along_a_chain_of_waits_and_no_further() {
        let [a, b] = [Arc::default(), Arc::default()];
        let (mut event, mut on_b, mut on_c) =
            (Clock::default(), Clock::default(), Clock::default());
        event.set(&Clock::default(), &a, 3);
        on_b.join(&event);
        event.set(&on_b, &b, 1);
        on_c.join(&event);
        assert!(on_c.covers(&at(&a, 3)) && on_c.covers(&at(&b, 1)));
        assert!(!on_c.covers(&at(&a, 4)) && !on_c.covers(&at(&b, 2)));
    }

    #[test]
    fn finished_work_is_covered_everywhere_and_shed() {
        let a: Arc<Line> = Arc::default();
        let mut clock = Clock::default();
        clock.raise(&a, 3);
        a.0.store(3, Relaxed);
        assert!(Clock::default().covers(&at(&a, 3)));
        clock.join(&Clock::default());
        assert!(clock.stamps().is_empty());
    }

    #[test]
    fn setting_a_clock_forgets_what_it_held() {
        let [a, b] = [Arc::default(), Arc::default()];
        let mut event = Clock::default();
        event.set(&Clock::default(), &a, 3);
        event.set(&Clock::default(), &b, 1);
        assert!(event.covers(&at(&b, 1)) && !event.covers(&at(&a, 1)));
    }
}
