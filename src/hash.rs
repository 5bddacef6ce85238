//! Hashes of GPU work that come out the same whether it ran eager, captured or replayed.
//!
//! A sequence hashes as a polynomial of its operations, so the hash of two pieces follows
//! from theirs. That lets the shim fold launches one at a time, the daemon join graphs and
//! eager runs into a step, and a patched node be swapped without visiting the others.

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

const BASE: u64 = 0x9e37_79b9_7f4a_7c15;
const SCRAMBLE: u64 = 0xd6e8_feb8_6659_fd93;

/// Combines two words so that every input bit reaches every output bit.
#[inline]
pub fn mix(a: u64, b: u64) -> u64 {
    let fold = |x: u64, y: u64| {
        let wide = u128::from(x) * u128::from(y);
        wide as u64 ^ (wide >> 64) as u64
    };
    fold(a ^ BASE, SCRAMBLE).wrapping_add(fold(b ^ SCRAMBLE, BASE))
}

/// The place of an address or a handle in a cache whose size is a power of two.
#[inline(always)]
pub fn slot_of<const SLOTS: usize>(word: u64) -> usize {
    (word.wrapping_mul(BASE) >> (64 - SLOTS.ilog2())) as usize
}

/// Hashes a sequence of byte strings. Words are summed, not chained, so that the processor
/// overlaps their multiplications.
#[derive(Default)]
pub struct ByteHasher {
    sum: u64,
    position: u64,
}

impl ByteHasher {
    #[inline]
    pub fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks::<8>();
        for word in words {
            self.word(u64::from_le_bytes(*word));
        }
        if !rest.is_empty() {
            self.word(rest.iter().fold(1, |word, &byte| word << 8 | u64::from(byte)));
        }
    }

    #[inline(always)]
    fn word(&mut self, word: u64) {
        self.position = self.position.wrapping_add(BASE);
        self.word_at(self.position, word);
    }

    /// For a caller that gives each word of a sequence once, in any order.
    #[inline(always)]
    pub fn word_at(&mut self, position: u64, word: u64) {
        let wide = u128::from(word ^ position) * u128::from(SCRAMBLE);
        self.sum = self.sum.wrapping_add(wide as u64 ^ (wide >> 64) as u64);
    }

    /// Takes in other words of the same sequence.
    #[inline(always)]
    pub fn add(&mut self, other: Self) {
        self.sum = self.sum.wrapping_add(other.sum);
    }

    /// What `word_at` takes for the word with this index.
    #[inline(always)]
    pub fn position(index: usize) -> u64 {
        BASE.wrapping_mul(index as u64 + 1)
    }

    pub fn finish(&self) -> u64 {
        self.sum
    }
}

/// A kernel's identity: the hash of its name, since one kernel has several handles.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[repr(transparent)]
pub struct KernelId(pub u64);

impl KernelId {
    /// Stands for work that is not a kernel.
    pub const NONE: Self = Self(0);

    pub fn of(name: &[u8]) -> Self {
        let mut hasher = ByteHasher::default();
        hasher.write(name);
        Self(hasher.finish() | 1)
    }
}

/// A launch's grid, block and dynamic shared memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[repr(C)]
pub struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
}

/// One kernel, device-to-device copy or memset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Op {
    pub kernel: KernelId,
    pub structure: u64,
    pub geometry: u64,
    pub arguments: u64,
}

impl Op {
    #[inline]
    pub fn kernel(kernel: KernelId, geometry: Geometry, arguments: u64) -> Self {
        let Geometry { grid, block, shared_bytes } = geometry;
        let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        let geometry = mix(
            mix(pair(grid[0], grid[1]), pair(grid[2], shared_bytes)),
            mix(pair(block[0], block[1]), block[2].into()),
        );
        Self { kernel, structure: kernel.0, geometry, arguments }
    }

    pub fn copy(to: u64, from: u64, bytes: u64) -> Self {
        Self::transfer(1, bytes, mix(to, from))
    }

    pub fn memset(to: u64, value: u32, bytes: u64) -> Self {
        Self::transfer(2, bytes, mix(to, value.into()))
    }

    fn transfer(kind: u64, bytes: u64, arguments: u64) -> Self {
        Self {
            kernel: KernelId::NONE,
            structure: mix(kind, 0),
            geometry: mix(bytes, kind),
            arguments,
        }
    }
}

/// The three-level hash of a sequence of operations, with its size.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Work {
    pub structure: u64,
    pub geometry: u64,
    pub arguments: u64,
    /// The first kernel, by which a reader can recognise the work.
    pub lead: KernelId,
    pub ops: u32,
    pub kernels: u32,
}

/// A structure plus a geometry: the same work, whatever its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Variant(pub u64);

impl Work {
    #[inline]
    pub fn push(&mut self, op: Op) {
        let kernels = u32::from(op.kernel != KernelId::NONE);
        let Op { structure, geometry, arguments, kernel: lead } = op;
        self.shift_in(BASE, &Self { structure, geometry, arguments, lead, ops: 1, kernels });
    }

    /// Makes this the hash of itself followed by `next`.
    pub fn append(&mut self, next: &Self) {
        self.shift_in(BASE.wrapping_pow(next.ops), next);
    }

    #[inline]
    fn shift_in(&mut self, weight: u64, next: &Self) {
        self.structure = self.structure.wrapping_mul(weight).wrapping_add(next.structure);
        self.geometry = self.geometry.wrapping_mul(weight).wrapping_add(next.geometry);
        self.arguments = self.arguments.wrapping_mul(weight).wrapping_add(next.arguments);
        if self.lead == KernelId::NONE {
            self.lead = next.lead;
        }
        self.ops = self.ops.saturating_add(next.ops);
        self.kernels = self.kernels.saturating_add(next.kernels);
    }

    /// Swaps the operation at `index` for another of the same kind.
    pub fn replace(&mut self, index: u32, old: Op, new: Op) {
        let weight = BASE.wrapping_pow(self.ops.saturating_sub(index + 1));
        let swap = |level: &mut u64, old: u64, new: u64| {
            *level = level.wrapping_add(new.wrapping_sub(old).wrapping_mul(weight));
        };
        swap(&mut self.structure, old.structure, new.structure);
        swap(&mut self.geometry, old.geometry, new.geometry);
        swap(&mut self.arguments, old.arguments, new.arguments);
    }

    pub fn variant(&self) -> Variant {
        Variant(mix(self.structure, self.geometry))
    }
}

impl FromIterator<Op> for Work {
    fn from_iter<I: IntoIterator<Item = Op>>(ops: I) -> Self {
        let mut work = Self::default();
        ops.into_iter().for_each(|op| work.push(op));
        work
    }
}

/// A hasher for maps keyed by handles and addresses, where SipHash would cost more than the
/// rest of a launch.
#[derive(Default)]
pub struct WordHasher(u64);

impl std::hash::Hasher for WordHasher {
    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        words.iter().for_each(|word| self.write_u64(u64::from_le_bytes(*word)));
        rest.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    #[inline]
    fn write_u64(&mut self, word: u64) {
        let wide = u128::from(self.0 ^ word) * u128::from(SCRAMBLE);
        self.0 = wide as u64 ^ (wide >> 64) as u64;
    }

    #[inline]
    fn write_u32(&mut self, word: u32) {
        self.write_u64(word.into());
    }

    #[inline]
    fn write_usize(&mut self, word: usize) {
        self.write_u64(word as u64);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

pub type WordMap<K, V> = std::collections::HashMap<K, V, std::hash::BuildHasherDefault<WordHasher>>;

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn launch(name: &str, blocks: u32, arguments: u64) -> Op {
        let geometry = Geometry { grid: [blocks, 1, 1], block: [32, 1, 1], shared_bytes: 0 };
        Op::kernel(KernelId::of(name.as_bytes()), geometry, arguments)
    }

    fn ops() -> impl Strategy<Value = Vec<Op>> {
        let op =
            (0..4u8, 1..4u32, any::<u64>()).prop_map(|(k, g, a)| launch(&format!("k{k}"), g, a));
        prop::collection::vec(op, 1..40)
    }

    proptest! {
        #[test]
        fn any_split_hashes_like_the_whole(ops in ops(), cut in any::<prop::sample::Index>()) {
            let (head, tail) = ops.split_at(cut.index(ops.len() + 1));
            let mut joined: Work = head.iter().copied().collect();
            joined.append(&tail.iter().copied().collect());
            prop_assert_eq!(joined, ops.into_iter().collect());
        }

        #[test]
        fn a_patch_hashes_like_a_rebuild(mut ops in ops(), at in any::<prop::sample::Index>()) {
            let at = at.index(ops.len());
            let mut patched: Work = ops.iter().copied().collect();
            let new = Op { geometry: 77, arguments: 99, ..ops[at] };
            patched.replace(at as u32, std::mem::replace(&mut ops[at], new), new);
            prop_assert_eq!(patched, ops.into_iter().collect());
        }
    }

    #[test]
    fn each_level_sees_only_its_own_change() {
        let work = |name, blocks, arguments| {
            Work::from_iter([launch("a", 1, 0), launch(name, blocks, arguments)])
        };
        let same = |a: Work, b: Work| {
            (a.structure == b.structure, a.geometry == b.geometry, a.arguments == b.arguments)
        };
        let base = work("b", 1, 5);
        assert_eq!(same(base, work("c", 1, 5)), (false, true, true));
        assert_eq!(same(base, work("b", 4, 5)), (true, false, true));
        assert_eq!(same(base, work("b", 1, 6)), (true, true, false));
        assert_eq!(base.variant(), work("b", 1, 6).variant());
        assert_ne!(base.variant(), work("b", 4, 5).variant());
    }

    #[test]
    fn order_and_padding_change_the_hash() {
        let (a, b) = (launch("a", 1, 0), launch("b", 1, 0));
        assert_ne!(Work::from_iter([a, b]).structure, Work::from_iter([b, a]).structure);
        assert_ne!(KernelId::of(b"12345678abcdefgh"), KernelId::of(b"abcdefgh12345678"));
        assert_ne!(KernelId::of(b"a"), KernelId::of(b"\0a"));
    }
}
