//! Races between a stream-ordered allocation or free and a graph that uses the block.
//!
//! Both rest on the pool handing a block that was just freed on a stream to the next allocation of
//! that size on that stream. Each differs from its twin by one event wait.

use std::time::{Duration, Instant};

use crate::driver::{Buffer, Event, Gpu, GraphSlot, Kernels, Pinned, Span, Stream};
use crate::outcome::{Round, Tally};
use crate::{Error, Options};

/// How long the earlier side of a race is held back. The host needs a small part of this to capture
/// the graph again, update it and launch it.
const WINDOW: Duration = Duration::from_millis(1);

const RACE_FLOATS: usize = 1024;
const MLX_FLOATS: usize = 32;

/// Rounds until a fill value comes again. What an earlier round left behind never looks right.
const DISTINCT_VALUES: usize = 4096;

/// What the block's other owner writes.
const FOREIGN_VALUE: f32 = -1.0;

pub fn alloc_race(gpu: &Gpu, kernels: &Kernels, options: &Options) -> Result<Tally, Error> {
    let (pool_stream, graph_stream) = (Stream::new(gpu)?, Stream::new(gpu)?);
    let rig = Rig::new(gpu, kernels, &pool_stream, &graph_stream, RACE_FLOATS)?;
    rig.repeat(options, Rig::fill_new_block)
}

pub fn free_race(gpu: &Gpu, kernels: &Kernels, options: &Options) -> Result<Tally, Error> {
    let (pool_stream, graph_stream) = (Stream::new(gpu)?, Stream::new(gpu)?);
    let rig = Rig::new(gpu, kernels, &pool_stream, &graph_stream, RACE_FLOATS)?;
    rig.repeat(options, Rig::read_freed_block)
}

/// The allocation race on one stream, where stream order alone makes it correct.
pub fn same_stream(gpu: &Gpu, kernels: &Kernels, options: &Options) -> Result<Tally, Error> {
    let stream = Stream::new(gpu)?;
    let rig = Rig::new(gpu, kernels, &stream, &stream, MLX_FLOATS)?;
    rig.repeat(options, |rig, round, _| rig.fill_new_block(round, false))
}

struct Rig<'gpu> {
    kernels: &'gpu Kernels<'gpu>,
    /// Allocates and frees.
    pool_stream: &'gpu Stream<'gpu>,
    /// Captures and launches the graph.
    graph_stream: &'gpu Stream<'gpu>,
    floats: usize,
    event: Event<'gpu>,
    graph: GraphSlot<'gpu>,
    /// Each round's value, then [`FOREIGN_VALUE`].
    values: Buffer<'gpu, f32>,
    result: Buffer<'gpu, f32>,
    host: Pinned<'gpu>,
}

fn value_of(round: usize) -> f32 {
    (round % DISTINCT_VALUES + 1) as f32
}

impl<'gpu> Rig<'gpu> {
    fn new(
        gpu: &'gpu Gpu,
        kernels: &'gpu Kernels,
        pool_stream: &'gpu Stream,
        graph_stream: &'gpu Stream,
        floats: usize,
    ) -> Result<Self, Error> {
        gpu.keep_pool_memory()?;
        let table: Vec<f32> = ((0..DISTINCT_VALUES).map(value_of)).chain([FOREIGN_VALUE]).collect();
        let values = Buffer::new(gpu, table.len())?;
        pool_stream.upload(&table, values.span())?;
        Ok(Self {
            kernels,
            pool_stream,
            graph_stream,
            floats,
            event: Event::new(gpu)?,
            graph: GraphSlot::new(gpu),
            values,
            result: Buffer::new(gpu, floats)?,
            host: Pinned::new(gpu, floats)?,
        })
    }

    /// Runs `round(rig, number, ordered)`, which returns whether its result was right.
    fn repeat(
        mut self,
        options: &Options,
        round: fn(&mut Self, usize, bool) -> Result<bool, Error>,
    ) -> Result<Tally, Error> {
        // Loading kernels, growing the pool and instantiating the graph would each outlast the
        // window, so they happen in an ordered round that is not counted.
        round(&mut self, 0, true)?;
        let mut tally = Tally::default();
        tally.phase("rounds", options.rounds, |number| {
            let start = Instant::now();
            let right = round(&mut self, number as usize + 1, options.fixed)?;
            let latency = start.elapsed();
            Ok(Round { latency, right })
        })?;
        Ok(tally)
    }

    /// Unordered, the graph fills the block before its previous owner's last write, which wins.
    fn fill_new_block(&mut self, round: usize, ordered: bool) -> Result<bool, Error> {
        let (kernels, pool, graphs) = (self.kernels, self.pool_stream, self.graph_stream);
        let (value, foreign) = self.values_for(round);

        let old = pool.allocate(self.floats)?;
        kernels.spin(pool, WINDOW)?;
        kernels.copy_s(pool, foreign, old.span())?;
        pool.free(old)?;
        let block = pool.allocate(self.floats)?;

        let fill = || kernels.copy_s(graphs, value, block.span());
        self.graph.capture(graphs, fill)?;
        if ordered {
            graphs.wait_for(pool, &self.event)?;
        }
        self.graph.launch(graphs)?;
        graphs.synchronize()?;

        let right = self.holds_value_of(round, block.span(), pool)?;
        pool.free(block)?;
        Ok(right)
    }

    /// Unordered, the block's next owner overwrites it before the graph has read it.
    fn read_freed_block(&mut self, round: usize, ordered: bool) -> Result<bool, Error> {
        let (kernels, pool, graphs) = (self.kernels, self.pool_stream, self.graph_stream);
        let (value, foreign) = self.values_for(round);
        let result = self.result.span();

        let block = pool.allocate(self.floats)?;
        kernels.copy_s(pool, value, block.span())?;
        self.graph.capture(graphs, || {
            kernels.spin(graphs, WINDOW)?;
            kernels.copy(graphs, block.span(), result)
        })?;
        graphs.wait_for(pool, &self.event)?;
        self.graph.launch(graphs)?;

        if ordered {
            pool.wait_for(graphs, &self.event)?;
        }
        pool.free(block)?;
        let next = pool.allocate(self.floats)?;
        kernels.copy_s(pool, foreign, next.span())?;
        pool.free(next)?;
        pool.synchronize()?;

        self.holds_value_of(round, result, graphs)
    }

    /// Where the round's own value and the foreign one lie on the device.
    fn values_for(&self, round: usize) -> (Span<f32>, Span<f32>) {
        let table = self.values.span();
        (table.part(round % DISTINCT_VALUES, 1), table.part(DISTINCT_VALUES, 1))
    }

    fn holds_value_of(
        &mut self,
        round: usize,
        span: Span<f32>,
        stream: &Stream,
    ) -> Result<bool, Error> {
        let floats = stream.download(span, &mut self.host)?;
        Ok(floats.iter().all(|&float| float == value_of(round)))
    }
}
