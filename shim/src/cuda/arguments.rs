//! Reads a kernel's argument bytes from either of the two ways of passing them.

use graphwarden_core::hash::ByteHasher;
use zerocopy::IntoBytes;

use super::KernelNodeV1;

/// `kernelParams` or `extra`: null, or a list that the program or the driver made.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct PointerList(*const *const u8);

impl Default for PointerList {
    fn default() -> Self {
        Self(std::ptr::null())
    }
}

/// Where one parameter lies in a kernel's argument buffer.
#[derive(Clone, Copy)]
pub struct Parameter {
    pub offset: u32,
    pub bytes: u32,
}

/// The index and bytes of each argument. `layout` is what the driver said of the kernel that the
/// lists were made for.
#[inline(always)]
pub fn of<'a>(
    layout: &'a [Parameter],
    parameters: &'a PointerList,
    extra: &'a PointerList,
) -> impl Iterator<Item = (usize, &'a [u8])> {
    let buffer =
        if parameters.0.is_null() { Some(extra.buffer().unwrap_or_default()) } else { None };
    let all = layout.iter().enumerate();
    all.map(move |(index, parameter)| (index, argument(index, parameter, parameters, buffer)))
}

/// `buffer` is `None` only if there are `parameters`.
#[inline(always)]
fn argument<'a>(
    index: usize,
    parameter: &Parameter,
    parameters: &'a PointerList,
    buffer: Option<&'a [u8]>,
) -> &'a [u8] {
    let bytes = parameter.bytes as usize;
    if let Some(buffer) = buffer {
        let rest = buffer.get(parameter.offset as usize..).unwrap_or_default();
        return &rest[..rest.len().min(bytes)];
    }
    // SAFETY: the list has a pointer for each parameter, and the driver reads just these bytes of
    // each during the same call.
    unsafe {
        let value = parameters.0.add(index).read();
        if value.is_null() { &[] } else { std::slice::from_raw_parts(value, bytes) }
    }
}

/// Of arguments, as CUDA allows them.
const MOST_BYTES: usize = 32 << 10;

/// A parameter, and where it lies among the gathered words.
#[derive(Clone, Copy)]
struct Position {
    index: u16,
    word: u16,
    offset: u16,
    bytes: u16,
}

#[derive(Default)]
#[repr(C)]
pub struct Layout {
    /// Those of 8 bytes, of 4 and of other sizes, so that reading them takes no decisions.
    positions: Box<[Position]>,
    longs_end: u16,
    ints_end: u16,
    parameters: Vec<Parameter>,
    words: usize,
}

/// Room for a copy of a launch's arguments.
#[derive(Default)]
pub struct Gathered(Vec<u64>);

/// Where a launch's arguments are. One that is missing is empty, or cut short.
trait Arguments: Copy {
    fn get(&self, position: &Position) -> &[u8];
}

impl Arguments for PointerList {
    #[inline(always)]
    fn get(&self, position: &Position) -> &[u8] {
        let parameter = Parameter { offset: 0, bytes: position.bytes.into() };
        argument(position.index.into(), &parameter, self, None)
    }
}

impl Arguments for &[u8] {
    #[inline(always)]
    fn get(&self, position: &Position) -> &[u8] {
        let rest = <[u8]>::get(self, position.offset.into()..).unwrap_or_default();
        &rest[..rest.len().min(position.bytes.into())]
    }
}

/// Runs `$body` with a launch's [`Arguments`], compiled for each way of passing them.
macro_rules! with_arguments {
    ($launch:expr, |$arguments:ident| $body:expr) => {
        if $launch.parameters.0.is_null() {
            let $arguments = $launch.extra.buffer().unwrap_or_default();
            $body
        } else {
            let $arguments = $launch.parameters;
            $body
        }
    };
}

/// An argument of `BYTES` bytes, or zero if it is missing.
#[inline(always)]
fn scalar<const BYTES: usize>(arguments: &impl Arguments, position: &Position) -> u64 {
    let mut word = [0; 8];
    let argument = arguments.get(&Position { bytes: BYTES as u16, ..*position });
    word[..BYTES].copy_from_slice(argument.first_chunk().unwrap_or(&[0; BYTES]));
    u64::from_le_bytes(word)
}

/// The largest and the product of the whole arguments that could be sizes. With none, both are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts(pub [u32; 2]);

impl Counts {
    /// As integers, addresses and nearly all floats are larger than sizes.
    #[inline(always)]
    fn add(&mut self, value: u64) {
        let ([largest, product], size) = (self.0, if value < 1 << 29 { value as u32 } else { 0 });
        self.0 = [largest.max(size), product.max(size.min(1)).saturating_mul(size.max(1))];
    }
}

impl Layout {
    pub fn new(parameters: Vec<Parameter>) -> Self {
        let (mut positions, mut words) = (Vec::new(), 0);
        for (&Parameter { offset, bytes }, index) in parameters.iter().zip(0..u16::MAX) {
            let [Ok(word), Ok(offset), Ok(bytes)] = [words, offset, bytes].map(u16::try_from)
            else {
                break;
            };
            positions.push(Position { index, word, offset, bytes });
            words += u32::from(bytes.div_ceil(8));
        }
        positions.sort_by_key(|position| (position.bytes != 8, position.bytes != 4));
        let end = |sizes: &[u16]| positions.partition_point(|it| sizes.contains(&it.bytes)) as u16;
        Self {
            longs_end: end(&[8]),
            ints_end: end(&[8, 4]),
            positions: positions.into(),
            parameters,
            words: words as usize,
        }
    }

    /// The parameters of 8 bytes, of 4, and of other sizes.
    #[inline(always)]
    fn by_size(&self) -> [&[Position]; 3] {
        let (scalars, others) = self.positions.split_at(self.ints_end.into());
        let (longs, ints) = scalars.split_at(self.longs_end.into());
        [longs, ints, others]
    }

    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    /// Hashes the arguments. `found` gets each whole word of them that is `wanted`, with its
    /// parameter and, if that is a struct, its index there.
    #[inline(always)]
    pub fn scan(
        &self,
        launch: &KernelNodeV1,
        wanted: impl Fn(u64) -> bool + Copy,
        mut found: impl FnMut(u64, usize, Option<usize>),
    ) -> (u64, Counts) {
        let mut counts = Counts::default();
        let ([longs, ints, others], mut hasher) = (self.by_size(), ByteHasher::default());
        let start = |position: &Position| ByteHasher::position(position.word.into());
        with_arguments!(launch, |arguments| {
            for position in longs {
                let word = scalar::<8>(&arguments, position);
                hasher.word_at(start(position), word);
                counts.add(word);
                if wanted(word) {
                    found(word, position.index.into(), None);
                }
            }
            for position in ints {
                let word = scalar::<4>(&arguments, position);
                hasher.word_at(start(position), word);
                counts.add(word);
            }
            for position in others {
                let (argument, index) =
                    (Arguments::get(&arguments, position), position.index.into());
                hasher.add(scan(argument, start(position), wanted, |word, at| {
                    found(word, index, Some(at))
                }));
            }
        });
        (hasher.finish(), counts)
    }

    /// Copies the arguments: each padded to whole words, or a buffer as it is, and then with its size.
    /// `None` if one is missing, or they come in both ways.
    #[inline(always)]
    pub fn save<'a>(
        &self,
        launch: &KernelNodeV1,
        Gathered(room): &'a mut Gathered,
    ) -> Option<(&'a [u64], Option<u32>)> {
        let buffer = match (launch.parameters.0.is_null(), launch.extra.0.is_null()) {
            (true, false) => Some(launch.extra.buffer()?),
            (true, true) if self.parameters.is_empty() => None,
            (false, true) => None,
            _ => return None,
        };
        let length = buffer.map_or(self.words, |it| it.len().div_ceil(8));
        if room.len() < length {
            room.resize(length, 0);
        }
        let words = &mut room[..length];
        if let Some(buffer) = buffer {
            let end = self.parameters.last().map_or(0, |it| it.offset + it.bytes);
            copy_padded(buffer, words);
            return (end as usize..=MOST_BYTES)
                .contains(&buffer.len())
                .then_some((words, Some(buffer.len() as u32)));
        }
        for position in &self.positions {
            let (argument, words) =
                (launch.parameters.get(position), &mut words[position.word.into()..]);
            match *argument {
                [] => return None,
                [a, b, c, d] => words[0] = u32::from_le_bytes([a, b, c, d]).into(),
                [a, b, c, d, e, f, g, h] => words[0] = u64::from_le_bytes([a, b, c, d, e, f, g, h]),
                _ => copy_padded(argument, &mut words[..argument.len().div_ceil(8)]),
            }
        }
        (length <= MOST_BYTES / 8).then_some((words, None))
    }
}

/// Hashes an argument of any size.
#[inline(always)]
fn scan(
    argument: &[u8],
    mut position: u64,
    wanted: impl Fn(u64) -> bool,
    mut found: impl FnMut(u64, usize),
) -> ByteHasher {
    let ((words, rest), mut hasher) = (argument.as_chunks(), ByteHasher::default());
    for (index, word) in words.iter().copied().map(u64::from_le_bytes).enumerate() {
        if wanted(word) {
            found(word, index);
        }
        hasher.word_at(position, word);
        position = position.wrapping_add(ByteHasher::position(0));
    }
    match *rest {
        [] => {}
        [a, b, c, d] => hasher.word_at(position, u32::from_le_bytes([a, b, c, d]).into()),
        _ => hasher
            .word_at(position, rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))),
    }
    hasher
}

#[inline(always)]
fn copy_padded(bytes: &[u8], words: &mut [u64]) {
    let (filled, padding) = words.as_mut_bytes().split_at_mut(bytes.len());
    filled.copy_from_slice(bytes);
    padding.fill(0);
}

/// The keys of an `extra` list.
const END: usize = 0;
const BUFFER_POINTER: usize = 1;
const BUFFER_SIZE: usize = 2;

impl PointerList {
    /// It must not outlive `pointers`.
    pub fn of(pointers: &[*const u8]) -> Self {
        if pointers.is_empty() { Self::default() } else { Self(pointers.as_ptr()) }
    }

    /// The items of an `extra` list, which must not outlive either argument.
    pub fn for_buffer(buffer: &[u64], bytes: &usize) -> [*const u8; 5] {
        let key = std::ptr::without_provenance;
        [
            key(BUFFER_POINTER),
            buffer.as_ptr().cast(),
            key(BUFFER_SIZE),
            std::ptr::from_ref(bytes).cast(),
            key(END),
        ]
    }

    /// The buffer that an `extra` list describes.
    pub fn buffer(&self) -> Option<&[u8]> {
        if self.0.is_null() {
            return None;
        }
        let (mut start, mut len, mut at) = (std::ptr::null(), 0, self.0);
        // SAFETY: the list is keys, each followed by its value, up to END. An unknown key stops
        // the walk, since the driver refuses such a list without reading on.
        unsafe {
            loop {
                match at.read() as usize {
                    END => break,
                    BUFFER_POINTER => start = at.add(1).read(),
                    BUFFER_SIZE => len = *at.add(1).read().cast::<usize>().as_ref()?,
                    _ => return None,
                }
                at = at.add(2);
            }
            (!start.is_null() && len <= u16::MAX.into())
                .then(|| std::slice::from_raw_parts(start, len))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_passing_and_hashing_agrees_for_every_size() {
        let buffer = Vec::from_iter((0..512).map(ByteHasher::position));
        let bytes = buffer.as_bytes();
        let sizes = (1..=40).chain([8, 4, 1720]).zip((0..).step_by(3));
        let layout =
            Layout::new(sizes.map(|(bytes, offset)| Parameter { offset, bytes }).collect());
        let starts = layout.parameters().iter().map(|it| bytes[it.offset as usize..].as_ptr());
        let (pointers, len, none) = (Vec::from_iter(starts), bytes.len(), PointerList::default());
        let items = PointerList::for_buffer(&buffer, &len);
        let hashes = [[&PointerList::of(&pointers), &none], [&none, &PointerList::of(&items)]];
        let hashes = hashes.map(|[parameters, extra]| {
            let (mut words, mut gathered) = (Vec::new(), Gathered::default());
            let launch =
                KernelNodeV1 { parameters: *parameters, extra: *extra, ..Default::default() };
            let whole = layout.scan(&launch, |_| true, |word, _, _| words.push(word));
            assert_eq!(layout.scan(&launch, |_| false, |_, _, _| unreachable!()), whole);
            let (saved, size) = layout.save(&launch, &mut gathered).unwrap();
            match size {
                Some(size) => assert_eq!((saved, size as usize), (&buffer[..], len)),
                None => assert!(words.iter().all(|word| saved.contains(word))),
            }
            (whole, words)
        });
        assert_eq!(hashes[0], hashes[1]);
        assert_eq!(
            hashes[0].1.len(),
            layout.parameters().iter().map(|it| it.bytes as usize / 8).sum()
        );
    }
}
