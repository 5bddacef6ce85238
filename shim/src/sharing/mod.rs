//! Finds two threads inside calls on one graph or executable at the same time.

pub mod owners;
pub mod samples;
mod slots;

use graphwarden_core::event::{GraphShared, ObjectKind, OverlapEnded, StackId, ThreadId};
use graphwarden_core::settings::Repairs;

use crate::boundary::about::{About, Nature};
use crate::boundary::cuda::{GraphHandle, NodeHandle};
use crate::boundary::table::CallNumber;
use crate::origin;
use crate::repair::locks::{self, Turn};
use crate::thread::{Out, Thread};
use samples::Samples;
use slots::Claim;

/// A graph, an executable, or a node whose graph is not known.
#[derive(Clone, Copy, PartialEq)]
pub struct Object {
    pub kind: ObjectKind,
    handle: u64,
}

/// A thread's call on an object.
#[derive(Clone, Copy)]
pub struct Visitor {
    pub thread: ThreadId,
    call: CallNumber,
    changes: bool,
}

/// Marks a call's objects as in use until it is dropped.
#[derive(Default)]
pub struct Visit {
    // In this order, so that the next thread to get its turn finds the claims gone.
    claims: [Option<(Claim, u64, CallNumber)>; 2],
    turn: Option<Turn>,
}

/// The object that a call is on, and the one that it takes something from.
#[inline(always)]
fn objects(about: &About) -> [Option<Object>; 2] {
    let graph = |graph: GraphHandle| Object { kind: ObjectKind::GRAPH, handle: graph.0 };
    let node = |node: NodeHandle| {
        owners::of(node).map_or(Object { kind: ObjectKind::NODE, handle: node.0 }, graph)
    };
    // Beside an executable or a graph, a node is only a name for one of their own.
    let [first, second] = match (about.exec, about.graphs) {
        (Some(exec), [source, _]) => {
            [Some(Object { kind: ObjectKind::EXEC, handle: exec.0 }), source.map(graph)]
        }
        (None, [Some(first), second]) => [Some(graph(first)), second.map(graph)],
        _ => [about.nodes[0].map(node), about.nodes[1].map(node)],
    };
    [first.filter(|first| first.handle != 0), second.filter(|&o| o.handle != 0 && Some(o) != first)]
}

#[inline(always)]
pub fn enter(thread: &mut Thread, about: &About) -> Visit {
    let [first, second] = objects(about);
    if first.is_none() && second.is_none() {
        return Visit::default();
    }
    let (id, call) = (thread.out.id, about.call());
    thread.samples.take(&thread.out, call);
    let me = |changes| Visitor { thread: id, call, changes };
    let changes = about.nature == Nature::Edit || about.nature.releases();
    let wanted = [first.map(|object| (object, me(changes))), second.map(|o| (o, me(false)))];
    let turn = thread.repairs.contains(Repairs::LOCKS).then(|| {
        locks::take(wanted, id, |object, holder, me| overlap(thread, object, holder, me, true))
    });
    let claims = [claim(thread, wanted[0]), claim(thread, wanted[1])];
    // The driver can give the handle to another thread before this call has returned.
    if about.nature.releases() { Visit::default() } else { Visit { claims, turn } }
}

/// The same for a call that leaves its one object as it is. `None` if there is more to do.
#[inline(always)]
pub fn enter_alone(samples: &Samples, out: &Out, about: &About) -> Option<Visit> {
    let ([Some(object), None], call) = (objects(about), about.call()) else { return None };
    samples.has(call).then_some(())?;
    let claim = slots::claim(object, Visitor { thread: out.id, call, changes: false }).ok()?;
    Some(Visit { claims: [Some((claim, object.handle, call)), None], turn: None })
}

#[inline(always)]
fn claim(
    thread: &mut Thread,
    wanted: Option<(Object, Visitor)>,
) -> Option<(Claim, u64, CallNumber)> {
    let (object, me) = wanted?;
    match slots::claim(object, me) {
        Ok(claim) => Some((claim, object.handle, me.call)),
        Err(holder) => {
            overlap(thread, object, holder?, me, false);
            None
        }
    }
}

impl Visit {
    #[inline(always)]
    pub fn leave(self, out: &mut Out) {
        let Self { claims: [first, second], turn } = self;
        let mut leave = |claim: Option<(Claim, u64, CallNumber)>| {
            if let Some((claim, handle, call)) = claim
                && claim.release()
            {
                overlapped(out, handle, call);
            }
        };
        leave(first);
        leave(second);
        drop(turn);
    }
}

/// Told before the call is made, since the driver may never return from it.
#[cold]
fn overlap(thread: &mut Thread, object: Object, holder: Visitor, me: Visitor, repaired: bool) {
    let (out, mut stacks) = (&mut thread.out, [StackId::NONE; 2]);
    // Repeats are only counted. Taking longer over them would hide the fault's effects.
    if thread.samples.is_first_overlap(holder, me) {
        slots::ask_for_stack(object, holder);
        stacks = [origin::FINDINGS.origin_on_credit(out).stack, samples::of(holder)];
        out.introduce(me.thread);
        out.introduce(holder.thread);
        origin::send(out, stacks);
    }
    let [stack, other_stack] = stacks;
    let shared = GraphShared {
        handle: object.handle,
        kind: object.kind,
        changes: (me.changes || holder.changes).into(),
        repaired: repaired.into(),
        stack,
        other: holder.thread,
        other_stack,
    };
    out.emit_named(&shared, &[holder.call.name(), me.call.name()].join(&b' '));
}

#[cold]
fn overlapped(out: &mut Out, handle: u64, call: CallNumber) {
    let stack = origin::FINDINGS.origin(out).stack;
    if stack != StackId::NONE {
        origin::send(out, [stack]);
        out.emit_named(&OverlapEnded { handle, stack, reserved: 0 }, call.name());
    }
}
