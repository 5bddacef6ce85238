//! Launching an executable graph.
//!
//! A launch is two operations, its start and its end, so it costs the same whatever the graph's
//! size. Each node becomes an operation of its own when the start runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::exec::{AUTO_FREE_ON_LAUNCH, Snapshot};
use super::{Lease, NodeKind};
use crate::cost;
use crate::engine::{HostCall, OpId, Rank, Schedule, Work};
use crate::handle::{Event, Exec, Stream};
use crate::launch::Launch;
use crate::memory::Kind;
use crate::state::{Id, Sim};
use crate::status::{Res, require};

/// A snapshot with its child graphs and chosen conditional bodies flattened.
#[derive(Default)]
pub struct Plan {
    steps: Vec<Work>,
    edges: Vec<(usize, usize)>,
    exits: Vec<usize>,
    records: Vec<(usize, Event)>,
    waits: Vec<(usize, Event)>,
    /// Keeps the addresses from going to another graph while a launch is in flight.
    leases: Vec<Lease>,
    /// One launch for each code and context, which must still be there when the plan is launched.
    kernels: BTreeMap<(usize, Id), Arc<Launch>>,
}

impl Plan {
    fn new(snapshot: &Snapshot) -> Plan {
        let mut plan = Plan::default();
        plan.exits = plan.add(snapshot, None);
        plan
    }

    /// Adds the nodes, all after `entry`, and returns the steps that end them.
    fn add(&mut self, snapshot: &Snapshot, entry: Option<usize>) -> Vec<usize> {
        let mut spans = Vec::with_capacity(snapshot.0.len());
        for node in &snapshot.0 {
            let first = self.add_step(if node.enabled { &node.kind } else { &NodeKind::Empty });
            let mut last = first;
            if let NodeKind::Batch(operations) = &node.kind {
                for work in operations.iter() {
                    self.edges.push((last, self.steps.len()));
                    last = self.steps.len();
                    self.steps.push(work.clone());
                }
            }
            let chosen = match &node.kind {
                NodeKind::Conditional(conditional) => conditional.chosen,
                _ => 0,
            };
            if let Some(body) = node.bodies.get(chosen).filter(|body| !body.0.is_empty()) {
                let exits = self.add(body, Some(first));
                last = self.add_step(&NodeKind::Empty);
                self.edges.extend(exits.into_iter().map(|exit| (exit, last)));
            }
            spans.push((first, last));
        }
        let mut exits = Vec::new();
        for (node, &(first, last)) in snapshot.0.iter().zip(&spans) {
            let sources = node.dependencies.iter().map(|(index, _)| spans[*index].1);
            self.edges.extend(sources.chain(entry).map(|source| (source, first)));
            exits.extend(node.is_exit.then_some(last));
        }
        exits
    }

    fn add_step(&mut self, kind: &NodeKind) -> usize {
        let step = self.steps.len();
        let mut work = Work::Nothing;
        match kind {
            NodeKind::Kernel(launch) => {
                let key = (Arc::as_ptr(&launch.code).addr(), launch.context_id);
                self.kernels.entry(key).or_insert_with(|| launch.clone());
                work = Work::Kernel(launch.clone());
            }
            NodeKind::Copy(transfer) => work = Work::Copy(transfer.clone()),
            NodeKind::Memset(memset) => work = Work::Memset(*memset),
            NodeKind::Host(function, data) => {
                work = Work::Host(HostCall::Function(*function, *data))
            }
            NodeKind::Allocate(allocation) | NodeKind::Free(allocation) => {
                self.leases.push(allocation.lease.clone());
                work = Work::Scramble(allocation.address(), allocation.size);
            }
            NodeKind::Record(event) => self.records.push((step, *event)),
            NodeKind::Wait(event) => self.waits.push((step, *event)),
            NodeKind::Child(_)
            | NodeKind::Conditional(_)
            | NodeKind::Batch(_)
            | NodeKind::Empty
            | NodeKind::Unknown => {}
        }
        self.steps.push(work);
        step
    }
}

/// One launch. Event nodes take their meaning when it is submitted, not when it runs.
#[derive(Clone)]
pub struct Replay {
    plan: Arc<Plan>,
    end: OpId,
    /// Held operations that the events of record nodes stand for.
    records: Vec<(usize, OpId)>,
    waits: Vec<(usize, OpId)>,
}

impl Replay {
    pub fn expand(&self, start: OpId, Rank(call, _): Rank, schedule: &mut Schedule) {
        let steps = self.plan.steps.iter().enumerate();
        let ops: Vec<OpId> =
            steps.map(|(index, work)| schedule.hold(work.clone(), Rank(call, index))).collect();
        let context = schedule.context(start);
        ops.iter().for_each(|op| schedule.set_context(*op, context));
        for &(from, to) in &self.plan.edges {
            schedule.order(ops[from], ops[to]);
        }
        for &exit in &self.plan.exits {
            schedule.order(ops[exit], self.end);
        }
        for &(step, awaited) in &self.waits {
            schedule.order(awaited, ops[step]);
        }
        for &(step, mark) in &self.records {
            // The mark goes between the node and its dependents, so its time precedes theirs.
            schedule.order(ops[step], mark);
            schedule.order(mark, self.end);
            for &(_, to) in self.plan.edges.iter().filter(|(from, _)| *from == step) {
                schedule.order(mark, ops[to]);
            }
            schedule.release(mark);
        }
        ops.into_iter().for_each(|op| schedule.release(op));
    }
}

impl Sim {
    pub fn graph_launch(&mut self, exec: Exec, stream: Stream) -> Res {
        let stream = self.stream_for_work(stream)?;
        self.refuse_if_capturing(stream)?;
        let state = self.execs.get_mut(exec)?;
        let plan = state.plan.get_or_insert_with(|| Arc::new(Plan::new(&state.snapshot))).clone();
        let previous = state.latest_use;
        require(
            plan.records
                .iter()
                .chain(&plan.waits)
                .all(|(_, event)| self.events.check(*event).is_ok()),
        )?;
        plan.kernels.values().try_for_each(|launch| self.check_loaded(launch))?;
        self.settle_graph_memory(exec)?;

        let end = self.hold(Work::Nothing);
        let mut replay = Replay { plan: plan.clone(), end, records: Vec::new(), waits: Vec::new() };
        for &(step, event) in &plan.waits {
            replay.waits.extend(self.event_op(event)?.map(|op| (step, op)));
        }
        // With a time for each, the simulator's own work would show between the graph's events.
        let submitted = Instant::now();
        for &(step, event) in &plan.records {
            let mark = self.mark_event(event, submitted, |sim, work| Ok(sim.hold(work)))?;
            replay.records.push((step, mark));
        }
        let marks = replay.records.clone();
        let start = self.submit_after(stream, Work::Replay(Box::new(replay)), previous)?;
        // These edges let pools see the order of a launch that has not been expanded.
        for (_, mark) in marks {
            self.engine.schedule.order(start, mark);
        }
        self.engine.schedule.order(start, end);
        self.engine.schedule.release(end);
        plan.leases.iter().for_each(|lease| lease.busy_until(end));
        self.execs.get_mut(exec)?.latest_use = Some(end);
        self.cost += cost::GRAPH_LAUNCH;
        self.set_tail(stream, end)
    }

    /// Frees what the launch frees for others, and allocates what it leaves allocated.
    fn settle_graph_memory(&mut self, exec: Exec) -> Res {
        let state = self.execs.get(exec)?;
        let is_live = |address| self.memory.allocations.contains_key(address);
        let mut freed: Vec<_> =
            state.memory.allocated.keys().filter(|address| is_live(*address)).copied().collect();
        require(freed.is_empty() || state.flags & AUTO_FREE_ON_LAUNCH != 0)?;
        require(state.memory.adopted.iter().all(is_live))?;
        freed.extend(&state.memory.adopted);
        let allocated = state.memory.allocated.clone();
        freed.into_iter().try_for_each(|address| self.release(address, None))?;
        for (address, allocation) in allocated {
            let (size, device) = (allocation.size, allocation.device());
            self.track(address, size, Kind::Graph(allocation.lease), device, None)?;
        }
        Ok(())
    }
}
