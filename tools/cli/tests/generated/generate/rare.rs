//! Shapes that come up only once in thousands of programs, written out. They have the last seeds.

use crate::program::{
    By, Cell, FlagMemory, Graph, Job, Node, Program, RESULT_SLOTS, RESULTS, Step, StreamInfo,
    StreamKind, Via, Work,
};

/// Their last digits give their classes.
const REUSED_WITH_ANOTHER_SIZE: u64 = u64::MAX;
const ORDERED_BY_A_LEGACY_WRITE: u64 = u64::MAX - 1;
pub const RARE_SEEDS: [u64; 2] = [REUSED_WITH_ANOTHER_SIZE, ORDERED_BY_A_LEGACY_WRITE];

pub fn program(seed: u64) -> Option<Program> {
    let program = match seed {
        REUSED_WITH_ANOTHER_SIZE => reused_with_another_size(),
        ORDERED_BY_A_LEGACY_WRITE => ordered_by_a_legacy_write(),
        _ => return None,
    };
    let kinds = [StreamKind::Blocking, StreamKind::Blocking, StreamKind::Legacy];
    Some(Program {
        streams: kinds.map(|kind| StreamInfo { kind, context: 0 }).into(),
        sizes: vec![4 * RESULT_SLOTS as u64, 1024, 512],
        threads: vec![0; program.steps.len()],
        ..program
    })
}

/// A graph gives a freed address to a smaller block, and both lives lack edges.
fn reused_with_another_size() -> Program {
    let [large, small] = [1, 2].map(|buffer| Cell { buffer, slot: 3 });
    let fill = |to, value| Job::Work(Work::Fill { to, value, via: Via::Arguments });
    let keep = |from, slot| {
        Job::Work(Work::Copy { from, to: Cell { buffer: RESULTS, slot }, via: Via::Extra })
    };
    let nodes = [
        (Job::Allocate(1), None),
        (fill(large, 7), None),
        (keep(large, 0), Some(1)),
        (Job::Free(1), None),
        (Job::Allocate(2), Some(3)),
        (fill(small, 9), Some(3)),
        (keep(small, 1), Some(5)),
        (Job::Free(2), Some(0)),
    ];
    let nodes = nodes.map(|(job, after)| Node { job, after: after.into_iter().collect() });
    Program {
        graphs: vec![Graph::new(0, 0, nodes.into())],
        steps: vec![
            Step::Instantiate { exec: 0, graph: 0 },
            Step::Launch { stream: 0, exec: 0, graph: 0 },
        ],
        ..Program::default()
    }
}

/// Nothing but a value write on the legacy stream orders two blocking streams.
fn ordered_by_a_legacy_write() -> Program {
    Program {
        flags: vec![FlagMemory::Device],
        steps: vec![
            Step::Allocate { stream: 0, buffer: 1, own_pool: false },
            Step::Run { stream: 2, work: Work::Signal { flag: 0, by: By::StreamValue } },
            Step::Free { stream: 1, buffer: 1 },
        ],
        ..Program::default()
    }
}
