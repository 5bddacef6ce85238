//! Reads a kernel's argument bytes from either of the two ways of passing them.

use graphwarden_core::hash::ByteHasher;
use zerocopy::IntoBytes;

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

/// The size of the buffer, where the arguments come as one. `None` if they come in both ways, or
/// in neither.
#[inline]
pub fn buffer_bytes(
    layout: &[Parameter],
    parameters: &PointerList,
    extra: &PointerList,
) -> Option<Option<u32>> {
    match (parameters.0.is_null(), extra.0.is_null()) {
        (true, false) => Some(Some(extra.buffer()?.len() as u32)),
        (true, true) if layout.is_empty() => Some(None),
        (false, true) => Some(None),
        _ => None,
    }
}

/// A parameter, and where it lies among the gathered words.
#[derive(Clone, Copy)]
struct Place {
    parameter: u32,
    word: u32,
    position: u64,
}

/// A kernel's parameters, sorted by size so that gathering them takes no decisions.
#[derive(Default)]
pub struct Layout {
    parameters: Vec<Parameter>,
    ints: Vec<Place>,
    longs: Vec<Place>,
    others: Vec<Place>,
    words: usize,
}

/// The arguments of a launch, each padded to whole words, and after them whatever was there.
#[derive(Default)]
pub struct Gathered {
    pub words: Vec<u64>,
    /// Whether all were there. What was not is zeros.
    pub is_whole: bool,
}

impl Layout {
    pub fn new(parameters: Vec<Parameter>) -> Self {
        let mut layout = Self::default();
        for (&Parameter { bytes, .. }, parameter) in parameters.iter().zip(0..) {
            let (word, position) = (layout.words as u32, ByteHasher::position(layout.words));
            match bytes {
                4 => &mut layout.ints,
                8 => &mut layout.longs,
                _ => &mut layout.others,
            }
            .push(Place { parameter, word, position });
            layout.words += bytes.div_ceil(8) as usize;
        }
        Self { parameters, ..layout }
    }

    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    pub fn words(&self) -> usize {
        self.words
    }

    /// Copies and hashes the arguments. `consider` gets each whole word of them, with its
    /// parameter and whether that is a struct.
    #[inline(always)]
    pub fn gather(
        &self,
        lists: [&PointerList; 2],
        into: &mut Gathered,
        mut consider: impl FnMut(u64, usize, bool),
    ) -> u64 {
        let [parameters, extra] = lists;
        if into.words.len() < self.words {
            into.words.resize(self.words, 0);
        }
        let (words, mut hasher, mut is_whole) = (&mut into.words[..], ByteHasher::default(), true);
        if parameters.0.is_null() {
            let all = [&self.ints, &self.longs, &self.others].into_iter().flatten();
            is_whole = self.gather_any(all, lists, words, &mut hasher, &mut consider);
        } else {
            // SAFETY: as in `argument`. Each place's word is below `self.words`.
            let mut copy = |place: &Place, read: unsafe fn(*const u8) -> u64| unsafe {
                let value = parameters.0.add(place.parameter as usize).read();
                let word = if value.is_null() { missing(&mut is_whole) } else { read(value) };
                *words.get_unchecked_mut(place.word as usize) = word;
                hasher.word_at(place.position, word);
                word
            };
            self.ints.iter().for_each(|place| _ = copy(place, read::<u32>));
            for place in &self.longs {
                consider(copy(place, read::<u64>), place.parameter as usize, false);
            }
            if !self.others.is_empty() {
                let lists = [parameters, extra];
                is_whole &=
                    self.gather_any(self.others.iter(), lists, words, &mut hasher, &mut consider);
            }
        }
        into.is_whole = is_whole;
        hasher.finish()
    }

    /// What `gather` gives, without the copy. `None` if it would have more to do.
    #[inline(always)]
    pub fn hash(&self, parameters: &PointerList, wanted: impl Fn(u64) -> bool) -> Option<u64> {
        if parameters.0.is_null() {
            return None;
        }
        let mut hasher = ByteHasher::default();
        // SAFETY: as in `argument`.
        unsafe {
            let value = |place: &Place| {
                Some(parameters.0.add(place.parameter as usize).read()).filter(|it| !it.is_null())
            };
            for place in &self.longs {
                let word = Some(read::<u64>(value(place)?)).filter(|&word| !wanted(word))?;
                hasher.word_at(place.position, word);
            }
            for place in &self.ints {
                hasher.word_at(place.position, read::<u32>(value(place)?));
            }
            for place in &self.others {
                let bytes = self.parameters[place.parameter as usize].bytes as usize;
                let (words, rest) = std::slice::from_raw_parts(value(place)?, bytes).as_chunks();
                let mut position = place.position;
                for word in words {
                    let word = Some(u64::from_ne_bytes(*word)).filter(|&word| !wanted(word))?;
                    hasher.word_at(position, word);
                    position = position.wrapping_add(ByteHasher::position(0));
                }
                if !rest.is_empty() {
                    let word = rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
                    hasher.word_at(position, word);
                }
            }
        }
        Some(hasher.finish())
    }

    #[inline(always)]
    fn gather_any<'a>(
        &self,
        places: impl Iterator<Item = &'a Place>,
        [parameters, extra]: [&PointerList; 2],
        words: &mut [u64],
        hasher: &mut ByteHasher,
        consider: &mut impl FnMut(u64, usize, bool),
    ) -> bool {
        let buffer = parameters.0.is_null().then(|| extra.buffer().unwrap_or_default());
        places.fold(true, |is_whole, place| {
            let (index, start) = (place.parameter as usize, place.word as usize);
            let bytes = self.parameters[index].bytes as usize;
            let argument = argument(index, &self.parameters[index], parameters, buffer);
            let room = &mut words[start..][..bytes.div_ceil(8)];
            copy_padded(argument, room);
            (start..)
                .zip(&*room)
                .for_each(|(at, &word)| hasher.word_at(ByteHasher::position(at), word));
            room[..bytes / 8].iter().for_each(|&word| consider(word, index, bytes != 8));
            is_whole && argument.len() == bytes
        })
    }
}

/// # Safety
/// `value` points to that many bytes.
#[inline(always)]
unsafe fn read<T: Into<u64>>(value: *const u8) -> u64 {
    // SAFETY: the caller vouches for it.
    unsafe { value.cast::<T>().read_unaligned().into() }
}

#[cold]
fn missing(is_whole: &mut bool) -> u64 {
    *is_whole = false;
    0
}

pub fn copy_padded(bytes: &[u8], words: &mut [u64]) {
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
    pub(super) fn of(pointers: &[*const u8]) -> Self {
        if pointers.is_empty() { Self::default() } else { Self(pointers.as_ptr()) }
    }

    /// The items of an `extra` list, which must not outlive either argument.
    pub(super) fn for_buffer(buffer: &[u64], bytes: &usize) -> [*const u8; 5] {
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
    fn both_ways_of_hashing_agree_for_every_size() {
        let bytes = Vec::from_iter((1..=255u8).cycle().take(4096));
        let sizes = Vec::from_iter((1..=40).chain([8, 4, 1720]));
        let layout =
            Layout::new(sizes.iter().map(|&bytes| Parameter { offset: 0, bytes }).collect());
        let pointers = Vec::from_iter((0..sizes.len()).map(|index| bytes[3 * index..].as_ptr()));
        let (list, mut words) = (PointerList::of(&pointers), Vec::new());
        let consider = |word, _, _| words.push(word);
        let whole = layout.gather([&list, &Default::default()], &mut Gathered::default(), consider);
        assert_eq!(layout.hash(&list, |_| false), Some(whole));
        assert!(words.iter().all(|&one| layout.hash(&list, |word| word == one).is_none()));
    }
}
