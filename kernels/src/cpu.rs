//! The float64 reference that GPU results are held against, and random input for both.

use crate::q8;

/// Float32 rounding stays far below this, and one wrong element in thousands lands far above.
const TOLERANCE: f64 = 1e-5;

/// The sizes of one routed matrix-vector product.
#[derive(Clone, Copy)]
pub struct Shape {
    pub experts: usize,
    pub rows: usize,
    /// A multiple of [`q8::BLOCK_VALUES`].
    pub cols: usize,
    /// Experts that each token is routed to.
    pub used: usize,
    pub batch: usize,
}

impl Shape {
    pub const fn with_batch(self, batch: usize) -> Self {
        Self { batch, ..self }
    }

    const fn row_bytes(self) -> usize {
        self.cols / q8::BLOCK_VALUES * q8::BLOCK_BYTES
    }

    pub const fn weight_bytes(self) -> usize {
        self.experts * self.rows * self.row_bytes()
    }

    pub const fn routes(self) -> usize {
        self.batch * self.used
    }

    pub const fn inputs(self) -> usize {
        self.batch * self.cols
    }

    pub const fn outputs(self) -> usize {
        self.routes() * self.rows
    }

    pub fn random_weights(self) -> Vec<u8> {
        q8::random_blocks(self.weight_bytes() / q8::BLOCK_BYTES)
    }

    pub fn random_ids(self) -> Vec<i32> {
        (0..self.routes()).map(|_| fastrand::usize(..self.experts) as i32).collect()
    }
}

/// Values in [-1, 1).
pub fn random_floats(count: usize) -> Vec<f32> {
    (0..count).map(|_| fastrand::f32() * 2.0 - 1.0).collect()
}

/// What `gw_routed_matvec` computes.
pub fn routed_matvec(shape: Shape, weights: &[u8], ids: &[i32], x: &[f32]) -> Vec<f64> {
    let expert_bytes = shape.rows * shape.row_bytes();
    let mut y = Vec::with_capacity(shape.outputs());
    for (route, &id) in ids[..shape.routes()].iter().enumerate() {
        let input = &x[route / shape.used * shape.cols..][..shape.cols];
        let expert = &weights[id as usize * expert_bytes..][..expert_bytes];
        y.extend(expert.chunks(shape.row_bytes()).map(|row| {
            (q8::dequantize(row).zip(input))
                .map(|(weight, &value)| weight * f64::from(value))
                .sum::<f64>()
        }));
    }
    y
}

/// Whether ‖result − reference‖ / ‖reference‖ is within float32 rounding. A NaN never is.
pub fn agrees(result: &[f32], reference: &[f64]) -> bool {
    let error: f64 =
        (result.iter().zip(reference)).map(|(&got, want)| (f64::from(got) - want).powi(2)).sum();
    let norm: f64 = reference.iter().map(|want| want * want).sum();
    result.len() == reference.len() && error.sqrt() <= TOLERANCE * norm.sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HALF: u16 = 0x3800;
    const MINUS_TWO: u16 = 0xc000;

    fn block(scale: u16, value: i8) -> Vec<u8> {
        [&scale.to_le_bytes()[..], &[value as u8; q8::BLOCK_VALUES]].concat()
    }

    #[test]
    fn each_token_meets_the_rows_of_its_own_experts() {
        let shape = Shape { experts: 2, rows: 2, cols: 64, used: 2, batch: 2 };
        // Dequantized, the two halves of each row hold (1, -2), (2, -4), (3, 6) and (-4, 0).
        let weights = [(2, 1), (4, 2), (6, -3), (-8, 0)]
            .map(|(left, right)| [block(HALF, left), block(MINUS_TWO, right)].concat())
            .concat();
        let x = [[1.0; 32], [0.0; 32], [1.0; 32], [10.0; 32]].concat();

        let y = routed_matvec(shape, &weights, &[1, 0, 0, 1], &x);

        let per_column = [3.0, -4.0, 1.0, 2.0, -19.0, -38.0, 63.0, -4.0];
        assert_eq!(y, per_column.map(|sum| sum * 32.0));
    }

    #[test]
    fn only_rounding_is_forgiven() {
        let reference = [0.1, -2.7, 30.3];
        assert!(agrees(&[0.1, -2.7, 30.3], &reference));
        assert!(!agrees(&[0.11, -2.7, 30.3], &reference));
        assert!(!agrees(&[f32::NAN, -2.7, 30.3], &reference));
        assert!(!agrees(&[0.1, -2.7], &reference));
    }
}
