//! A copy of a program's graph that records an event after each node.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use graphwarden_core::hash::WordMap;

use crate::cuda::nodes::{self, edges};
use crate::cuda::timing::TimingEvent;
use crate::cuda::{EdgeData, ExecHandle, GraphHandle, Status, driver, instruments};
use crate::state::context::Context;
use crate::state::registry::Object;
use crate::state::stream::Stream;

pub struct TimedCopy {
    context: Arc<Context>,
    graph: GraphHandle,
    exec: Option<ExecHandle>,
    events: ManuallyDrop<Events>,
    /// For each node, the places of those that it follows.
    earlier: Vec<Vec<usize>>,
    least: LeastTimes,
}

/// In nanoseconds, of all launches so far. An event's own time is taken off only from these: where it
/// has been drawn out in one launch, the short nodes would seem to take none.
#[derive(Default)]
struct LeastTimes {
    of_an_event: Option<u64>,
    with_an_event: Vec<u64>,
}

impl LeastTimes {
    /// Gives the nodes' times.
    fn add(&mut self, of_an_event: u64, with_an_event: impl Iterator<Item = u64>) -> Vec<u64> {
        let least = self.of_an_event.map_or(of_an_event, |it| it.min(of_an_event));
        let before = self.with_an_event.iter().copied().chain(std::iter::repeat(u64::MAX));
        self.with_an_event = with_an_event.zip(before).map(|(new, old)| new.min(old)).collect();
        self.of_an_event = Some(least);
        self.with_an_event.iter().map(|it| it.saturating_sub(least)).collect()
    }
}

#[derive(Default)]
struct Events {
    /// Two in a row before the first nodes, which show what an event takes by itself.
    before: Vec<TimingEvent>,
    /// In the order of [`nodes::of`].
    after_nodes: Vec<TimingEvent>,
    /// After a launch whose times have yet to be read.
    end: Option<TimingEvent>,
}

impl TimedCopy {
    /// It is only a clone until it is instantiated, which most never are.
    pub fn new(source: GraphHandle, context: Arc<Context>) -> Option<Self> {
        let graph = driver::relaxed(|| instruments::clone(source))?;
        let (events, earlier, least) = Default::default();
        Some(Self { context, graph, exec: None, events, earlier, least })
    }

    /// Does nothing the second time. `model` is the program's executable.
    pub fn instantiate(&mut self, model: ExecHandle) -> Option<()> {
        if self.exec.is_none() {
            let context = self.context.handle;
            let make =
                || self.add_events().and_then(|()| nodes::instantiate_like(model, self.graph));
            self.exec = Some(driver::relaxed(|| driver::in_context(context, make))??);
        }
        Some(())
    }

    /// Each edge comes to pass through an event, so branches stay as parallel as they were.
    fn add_events(&mut self) -> Option<()> {
        let (graph, own, own_edges) = (self.graph, nodes::of(self.graph)?, edges::of(self.graph)?);
        let mut start = None;
        for _ in 0..2 {
            let (event, node) = TimingEvent::in_graph(graph, start.as_slice())?;
            self.events.before.push(event);
            start = Some(node);
        }
        let mut records = Vec::new();
        for node in &own {
            let (event, record) = TimingEvent::in_graph(graph, std::slice::from_ref(node))?;
            self.events.after_nodes.push(event);
            records.push(record);
        }
        let places = WordMap::<_, usize>::from_iter(own.iter().copied().zip(0..));
        self.earlier = vec![Vec::new(); own.len()];
        for ((from, to), data) in own_edges {
            let (first, second) = (*places.get(&from)?, *places.get(&to)?);
            if data == EdgeData::default() {
                edges::remove(graph, (from, to))?;
            }
            if !self.earlier[second].contains(&first) {
                edges::add(graph, (records[first], to))?;
                self.earlier[second].push(first);
            }
        }
        let mut roots = own.iter().zip(&self.earlier).filter(|(_, earlier)| earlier.is_empty());
        roots.try_for_each(|(&root, _)| edges::add(graph, (start?, root)))
    }

    pub fn launch(&mut self, stream: &Stream) -> Option<()> {
        instruments::launch(self.exec?, stream.handle)?;
        self.events.end = TimingEvent::record(self.context.handle, stream.handle);
        Some(())
    }

    pub fn is_launched(&self) -> bool {
        self.events.end.is_some()
    }

    /// Makes `stream` wait for the launch.
    pub fn hold(&self, stream: &Stream) {
        self.events.end.as_ref().and_then(|end| end.hold(stream.handle));
    }

    /// Each node's least nanoseconds so far, once the launch has finished.
    pub fn take_times(&mut self) -> Option<Vec<u64>> {
        let Events { before, after_nodes, end } = &mut *self.events;
        end.take_if(|end| end.query() == Status::SUCCESS)?;
        let [first, start] = &before[..] else { return None };
        let of_an_event = start.since(first)?;
        let ends = after_nodes.iter().map(|it| it.since(start)).collect::<Option<Vec<_>>>()?;
        let took = |(earlier, end): (&Vec<usize>, &u64)| {
            end.saturating_sub(earlier.iter().map(|&it| ends[it]).fold(0, u64::max))
        };
        Some(self.least.add(of_an_event, self.earlier.iter().zip(&ends).map(took)))
    }
}

impl Drop for TimedCopy {
    fn drop(&mut self) {
        // Otherwise they have gone with their context.
        if !self.context.retired().get() {
            driver::relaxed(|| {
                self.exec.into_iter().for_each(nodes::destroy_exec);
                nodes::destroy(self.graph);
            });
            drop(std::mem::take(&mut *self.events));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_with_a_slow_event_or_node_changes_no_time() {
        let (steady, disturbed) = ((1000, [2200, 51_000]), (9000, [2200, 80_000]));
        for launches in [[steady, disturbed], [disturbed, steady]] {
            let mut least = LeastTimes::default();
            let [_, last] = launches.map(|(event, nodes)| least.add(event, nodes.into_iter()));
            assert_eq!(last, [1200, 50_000]);
        }
    }
}
