//! Order that is easy to miss: from calls on a whole context, and from uploads of a graph.

use super::Generator;
use crate::program::{Step, Stream, StreamKind};

impl Generator {
    /// May put the next operation on `stream` after `earlier`. Says whether it did.
    pub(super) fn order_indirectly(&mut self, earlier: usize, stream: Stream) -> bool {
        if self.random.chance(60) {
            return false;
        }
        // These calls may order more than the oracle knows, which must not include a closed gate.
        self.open_gates(|_| true);
        let [from, to] =
            [self.stream_of(earlier), stream].map(|stream| self.program.streams[stream].context);
        let are_blocking = [self.stream_of(earlier), stream]
            .iter()
            .all(|stream| self.program.streams[*stream].kind != StreamKind::NonBlocking);
        let launched_since = self.execs.iter().find(|exec| {
            self.program.graphs[exec.graph].context == to
                && !self.stale[exec.graph]
                && self.order.execs.get(exec.id).is_some_and(|over| over.contains(earlier))
        });
        match (launched_since.map(|exec| exec.id), self.random.below(100)) {
            (Some(exec), 0..70) => self.push(Step::Upload { stream, exec }),
            _ if from != to && are_blocking => self.push(Step::PeerCopy { from }),
            _ if self.random.chance(50) => {
                let event = self.event_after(earlier);
                self.push(Step::ContextWait { context: to, event });
            }
            _ => {
                let event = self.event_in(from);
                self.push(Step::ContextRecord { context: from, event });
                self.push(Step::Wait { stream, event });
            }
        }
        true
    }
}
