//! Makes a program from a seed.
//!
//! Work that shares a word is always ordered, and nothing is read before it is written, so a
//! program has one right result. A faulty one lacks only order between an allocation, its uses
//! and its free.

mod graphs;
mod ordering;
mod random;
mod updates;

use std::collections::BTreeMap;

use random::Random;

use crate::effects::Effects;
use crate::oracle::Order;
use crate::program::{
    Buffer, Cell, EVENTS, HostWait, MOST_STEPS, Program, RESULT_SLOTS, RESULTS, SLOTS, Step,
    Stream, StreamKind, Via, Work,
};

const MOST_LIVE: usize = 5;

/// A seed's lowest bit says whether its program may be faulty.
pub fn may_be_faulty(seed: u64) -> bool {
    seed % 2 == 1
}

pub fn program(seed: u64) -> Program {
    let mut generator = Generator::new(seed);
    let length = 8 + generator.random.below(72);
    while generator.program.steps.len() < length {
        generator.act();
    }
    generator.finish()
}

/// A buffer between its allocation and its free.
struct Life {
    born: usize,
    uses: Vec<usize>,
    from_graph: bool,
}

/// The latest write of a cell, and the reads since.
struct History {
    writer: usize,
    readers: Vec<usize>,
}

struct Exec {
    id: usize,
    /// What it holds now.
    graph: usize,
    /// The graphs of its topology that the driver has, for an update to go back to.
    built: Vec<usize>,
}

/// What new work may touch.
struct Scope {
    buffers: Vec<Buffer>,
    readable: Vec<Cell>,
}

struct Generator {
    random: Random,
    program: Program,
    order: Order,
    /// How often an order that memory needs is left out, between streams and inside graphs.
    stream_fault_percent: usize,
    node_fault_percent: usize,
    /// Value waits and event nodes can hide a race, and a host function shows the shim what has
    /// finished without leaving a record. So only correct programs get them.
    opaque_order: bool,
    live: BTreeMap<Buffer, Life>,
    cells: BTreeMap<Cell, History>,
    /// The step that last freed each buffer.
    freed: BTreeMap<Buffer, usize>,
    execs: Vec<Exec>,
    /// For each graph, whether it names memory that was freed after it was made.
    stale: Vec<bool>,
    results_used: usize,
}

impl Generator {
    fn new(seed: u64) -> Self {
        let mut random = Random(seed);
        let mut streams = Vec::new();
        streams.extend(random.chance(40).then_some(StreamKind::Legacy));
        streams.extend(random.chance(40).then_some(StreamKind::PerThread));
        for _ in 0..2 + random.below(2) {
            let blocking = random.chance(35);
            streams.push(if blocking { StreamKind::Blocking } else { StreamKind::NonBlocking });
        }
        let (stream_fault_percent, node_fault_percent) = match may_be_faulty(seed) {
            true => random.one_of([(15, 0), (80, 0), (0, 50), (15, 15), (50, 50), (100, 100)]),
            false => (0, 0),
        };
        let (per_thread_abi, sizes) = (random.chance(30), vec![4 * RESULT_SLOTS as u64]);
        Self {
            opaque_order: !may_be_faulty(seed) && random.chance(35),
            random,
            program: Program { per_thread_abi, streams, sizes, ..Program::default() },
            order: Order::default(),
            stream_fault_percent,
            node_fault_percent,
            live: BTreeMap::new(),
            cells: BTreeMap::new(),
            freed: BTreeMap::new(),
            execs: Vec::new(),
            stale: Vec::new(),
            results_used: 0,
        }
    }

    fn act(&mut self) {
        let (stream, event) = (self.stream(), self.random.below(EVENTS));
        match self.random.below(100) {
            _ if self.live.is_empty() => drop(self.allocate()),
            0..12 if self.live.len() < MOST_LIVE => drop(self.allocate()),
            0..22 => {
                let buffers = self.scope().buffers;
                self.random.pick(&buffers).into_iter().for_each(|buffer| self.free(buffer));
            }
            22..54 => {
                let work = self.work(&self.scope());
                self.submit(Step::Run { stream, work });
            }
            54..58 => self.push(Step::Record { stream, event }),
            // CUDA does not say whether a wait for nothing counts as work on the legacy stream.
            58..61 if self.order.events[event].is_empty() => {}
            58..61 => self.push(Step::Wait { stream, event }),
            61 => {
                let wait = self.host_wait(stream);
                self.push(Step::Host(wait));
            }
            62 if self.opaque_order => self.push(Step::Run { stream, work: Work::HostFunction }),
            62..70 => self.instantiate(),
            _ if self.execs.is_empty() => self.instantiate(),
            choice => {
                let index = self.random.below(self.execs.len());
                match choice {
                    70..77 => self.update(index),
                    77..83 => self.patch(index),
                    83 => self.mismatched_update(index),
                    84..86 => self.late_edge(index),
                    86..88 => {
                        let exec = self.execs.swap_remove(index).id;
                        self.push(Step::Destroy { exec });
                    }
                    _ => self.launch(index),
                }
            }
        }
    }

    /// Frees everything, having first moved some of what it holds to where it will be seen.
    fn finish(mut self) -> Program {
        for buffer in self.scope().buffers {
            // One wait for everything is shorter than the order that a free can need.
            if self.program.steps.len() > MOST_STEPS - 64 {
                self.push(Step::Host(HostWait::Context));
            }
            self.free(buffer);
        }
        self.program
    }

    fn stream(&mut self) -> Stream {
        self.random.below(self.program.streams.len())
    }

    fn new_buffer(&mut self) -> Buffer {
        // Few sizes, so that pools reuse addresses, and unequal ones, so that they split blocks.
        self.program.sizes.push(self.random.one_of([64, 512, 512, 1024]));
        self.program.sizes.len() - 1
    }

    fn allocate(&mut self) -> Buffer {
        let (stream, buffer, own_pool) = (self.stream(), self.new_buffer(), self.random.chance(30));
        if self.random.chance(30) {
            let work = self.spin();
            self.push(Step::Run { stream, work });
        }
        self.submit(Step::Allocate { stream, buffer, own_pool });
        buffer
    }

    fn free(&mut self, buffer: Buffer) {
        let mut cells = self.scope().readable;
        cells.retain(|cell| cell.buffer == buffer);
        if let Some(from) = self.random.pick(&cells).filter(|_| self.random.chance(60)) {
            let work = Work::Copy { from, to: self.result_cell(), via: self.via() };
            let stream = self.stream();
            self.submit(Step::Run { stream, work });
        }
        let stream = self.stream();
        self.submit(Step::Free { stream, buffer });
    }

    fn launch(&mut self, index: usize) {
        let Exec { id: exec, graph, .. } = self.execs[index];
        let step = Step::Launch { stream: self.stream(), exec, graph };
        // The driver refuses a launch while an allocation of the one before is live.
        for buffer in Effects::of_step(&self.program, &step).allocates {
            if self.live.contains_key(&buffer) {
                self.free(buffer);
            }
        }
        if !self.stale[graph] {
            self.submit(step);
        }
    }

    fn scope(&self) -> Scope {
        let readable = self.cells.keys().copied().filter(|cell| cell.buffer != RESULTS).collect();
        Scope { buffers: self.live.keys().copied().collect(), readable }
    }

    fn work(&mut self, scope: &Scope) -> Work {
        let (via, slot) = (self.via(), self.random.below(SLOTS));
        let target = self.random.pick(&scope.buffers).map(|buffer| Cell { buffer, slot });
        match (self.random.below(100), self.random.pick(&scope.readable), target) {
            (0..40, Some(from), _) => Work::Copy { from, to: self.result_cell(), via },
            (40..60, Some(from), Some(to)) if from != to => Work::Copy { from, to, via },
            (0..88, _, Some(to)) => self.fill(to),
            _ => self.spin(),
        }
    }

    fn fill(&mut self, to: Cell) -> Work {
        let via = self.random.one_of([Via::Driver, Via::Arguments, Via::Extra]);
        Work::Fill { to, value: 1 + self.random.below(99_999) as u32, via }
    }

    fn spin(&mut self) -> Work {
        Work::Spin { nanoseconds: self.random.one_of([2_000, 20_000, 200_000]) }
    }

    fn via(&mut self) -> Via {
        self.random.one_of([
            Via::Driver,
            Via::Arguments,
            Via::Extra,
            Via::Struct,
            Via::MangledKernel,
        ])
    }

    fn result_cell(&mut self) -> Cell {
        self.results_used += 1;
        Cell { buffer: RESULTS, slot: self.results_used % RESULT_SLOTS }
    }
}
