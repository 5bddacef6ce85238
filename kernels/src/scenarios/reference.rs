//! The kernels against their references.

use std::time::Instant;

use crate::cpu::{self, Shape};
use crate::driver::{Buffer, Gpu, Kernels, MatvecOperands, Pinned, Span, Stream};
use crate::outcome::{Round, Tally};
use crate::{Error, Options};

/// 18 rows leave the last thread block half empty.
const SHAPE: Shape = Shape { experts: 5, rows: 18, cols: 160, used: 2, batch: 4 };

/// Offsets and lengths, in floats, of the copies' outputs: every length of head and tail round the
/// 16-byte groups, outputs with no whole group, and more than one thread block.
const WINDOWS: [(usize, usize); 8] =
    [(0, 32), (0, 1), (0, 1027), (1, 2), (1, 1029), (2, 7), (3, 5), (4, 1024)];

/// Longer than any output, so that a store past the end lands on poison and is seen.
const OUTPUT_FLOATS: usize = 1040;

pub fn run(gpu: &Gpu, kernels: &Kernels, options: &Options) -> Result<Tally, Error> {
    let mut rig = Rig {
        kernels,
        stream: Stream::new(gpu)?,
        weights: Buffer::new(gpu, SHAPE.weight_bytes())?,
        ids: Buffer::new(gpu, SHAPE.routes())?,
        input: Buffer::new(gpu, OUTPUT_FLOATS)?,
        output: Buffer::new(gpu, OUTPUT_FLOATS)?,
        host: Pinned::new(gpu, OUTPUT_FLOATS)?,
    };
    let mut tally = Tally::default();
    tally.phase("all kernels", options.rounds, |number| {
        let window = WINDOWS[number as usize % WINDOWS.len()];
        let parts = [
            rig.matvec(SHAPE.with_batch(1))?,
            rig.matvec(SHAPE.with_batch(4))?,
            rig.broadcast(window)?,
            rig.copy(window)?,
        ];
        Ok(Round {
            latency: parts.iter().map(|part| part.latency).sum(),
            right: parts.iter().all(|part| part.right),
        })
    })?;
    Ok(tally)
}

struct Rig<'gpu> {
    kernels: &'gpu Kernels<'gpu>,
    stream: Stream<'gpu>,
    weights: Buffer<'gpu, u8>,
    ids: Buffer<'gpu, i32>,
    input: Buffer<'gpu, f32>,
    output: Buffer<'gpu, f32>,
    host: Pinned<'gpu>,
}

impl Rig<'_> {
    fn matvec(&mut self, shape: Shape) -> Result<Round, Error> {
        let (weights, ids) = (shape.random_weights(), shape.random_ids());
        self.stream.upload(&weights, self.weights.span())?;
        self.stream.upload(&ids, self.ids.span())?;
        let x = self.fresh_input(shape.inputs())?;
        let reference = cpu::routed_matvec(shape, &weights, &ids, &x);
        self.compare(0, &reference, |rig, y| {
            let operands = MatvecOperands {
                weights: rig.weights.span(),
                ids: rig.ids.span(),
                x: rig.input.span(),
                y,
            };
            rig.kernels.routed_matvec(&rig.stream, shape, operands)
        })
    }

    fn broadcast(&mut self, (offset, len): (usize, usize)) -> Result<Round, Error> {
        let value = f64::from(self.fresh_input(1)?[0]);
        self.compare(offset, &vec![value; len], |rig, out| {
            rig.kernels.copy_s(&rig.stream, rig.input.span(), out)
        })
    }

    fn copy(&mut self, (offset, len): (usize, usize)) -> Result<Round, Error> {
        let reference: Vec<_> = self.fresh_input(len)?.into_iter().map(f64::from).collect();
        self.compare(offset, &reference, |rig, out| {
            let from = rig.input.span().part(0, len);
            rig.kernels.copy(&rig.stream, from, out)
        })
    }

    fn fresh_input(&self, len: usize) -> Result<Vec<f32>, Error> {
        let values = cpu::random_floats(len);
        self.stream.upload(&values, self.input.span())?;
        Ok(values)
    }

    /// Poisons the output, has `launch` write a window of it at `offset`, and checks that the
    /// window holds `reference` and the rest is untouched.
    fn compare(
        &mut self,
        offset: usize,
        reference: &[f64],
        launch: impl FnOnce(&Self, Span<f32>) -> Result<(), Error>,
    ) -> Result<Round, Error> {
        let output = self.output.span();
        self.stream.upload(&[f32::NAN; OUTPUT_FLOATS], output)?;

        let start = Instant::now();
        launch(self, output.part(offset, reference.len()))?;
        let result = self.stream.download(output, &mut self.host)?;
        let latency = start.elapsed();

        let (before, rest) = result.split_at(offset);
        let (window, after) = rest.split_at(reference.len());
        let untouched = before.iter().chain(after).all(|value| value.is_nan());
        Ok(Round { latency, right: untouched && cpu::agrees(window, reference) })
    }
}
