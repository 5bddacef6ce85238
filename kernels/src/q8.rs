//! ggml's Q8_0 weight format: blocks of an IEEE half scale followed by 32 signed bytes.

pub const BLOCK_VALUES: usize = 32;
pub const BLOCK_BYTES: usize = 2 + BLOCK_VALUES;

/// The exact value of an IEEE 754 half.
pub fn half_to_f64(bits: u16) -> f64 {
    let exponent = i32::from((bits >> 10) & 0x1f);
    let fraction = f64::from(bits & 0x3ff) / 1024.0;
    let magnitude = match exponent {
        0 => fraction / 16384.0,
        31 if fraction == 0.0 => f64::INFINITY,
        31 => f64::NAN,
        _ => (1.0 + fraction) * f64::from(1u32 << exponent) / 32768.0,
    };
    if bits >> 15 == 1 { -magnitude } else { magnitude }
}

/// The values that whole blocks stand for.
pub fn dequantize(blocks: &[u8]) -> impl Iterator<Item = f64> {
    blocks.chunks_exact(BLOCK_BYTES).flat_map(|block| {
        let scale = half_to_f64(u16::from_le_bytes([block[0], block[1]]));
        (block[2..].iter()).map(move |&byte| scale * f64::from(byte.cast_signed()))
    })
}

/// Random blocks. Their scales have either sign and lie within a factor of four of each other, so
/// that no block drowns an error in another.
pub fn random_blocks(count: usize) -> Vec<u8> {
    const EXPONENT_OF_1_256TH: u16 = 7 << 10;
    const SIGN_MANTISSA_AND_ONE_OCTAVE: u16 = 0x87ff;

    let mut blocks = vec![0; count * BLOCK_BYTES];
    fastrand::fill(&mut blocks);
    for block in blocks.chunks_exact_mut(BLOCK_BYTES) {
        let scale = EXPONENT_OF_1_256TH + (fastrand::u16(..) & SIGN_MANTISSA_AND_ONE_OCTAVE);
        block[..2].copy_from_slice(&scale.to_le_bytes());
    }
    blocks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn halves_convert_exactly() {
        assert_eq!(half_to_f64(0x3c00), 1.0);
        assert_eq!(half_to_f64(0xc100), -2.5);
        assert_eq!(half_to_f64(0x7bff), 65504.0);
        assert_eq!(half_to_f64(0x0400), 1.0 / 16384.0);
        assert_eq!(half_to_f64(0x0001), 1.0 / 16_777_216.0);
        assert_eq!(half_to_f64(0xfc00), f64::NEG_INFINITY);
        assert!(half_to_f64(0x7e00).is_nan());
    }

    #[test]
    fn random_scales_are_moderate_and_of_both_signs() {
        let scales: Vec<f64> = (random_blocks(1000).chunks(BLOCK_BYTES))
            .map(|block| half_to_f64(u16::from_le_bytes([block[0], block[1]])))
            .collect();
        let moderate = 1.0 / 256.0..1.0 / 64.0;
        assert!(scales.iter().all(|scale| moderate.contains(&scale.abs())));
        assert!(scales.iter().any(|&scale| scale < 0.0));
        assert!(scales.iter().any(|&scale| scale > 0.0));
    }
}
