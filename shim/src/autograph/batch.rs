//! The launches of one chunk, as they were read from the queue.

use graphwarden_core::hash::{ByteHasher, mix};

use super::record;
use super::validated::{Function, ValidatedId};
use crate::cuda::replay::SavedLaunch;

#[derive(Clone)]
struct BatchEntry {
    id: ValidatedId,
    /// Where its words end.
    end: u32,
}

#[derive(Clone, Default)]
pub struct Batch {
    launches: Vec<BatchEntry>,
    /// Those of each launch's record: all that can be patched.
    words: Vec<u64>,
    structure: u64,
}

impl Batch {
    pub fn push(&mut self, id: ValidatedId, words: &[u64], functions: &[Function]) {
        let shape = &functions[id.0 as usize].shape;
        self.words.extend_from_slice(words);
        self.launches.push(BatchEntry { id, end: self.words.len() as u32 });
        self.structure = mix(self.structure, shape.structure());
    }

    pub fn clear(&mut self) {
        self.launches.clear();
        self.words.clear();
        self.structure = 0;
    }

    pub fn len(&self) -> usize {
        self.launches.len()
    }

    pub fn words(&self) -> &[u64] {
        &self.words
    }

    /// A hash of each launch's words. They only choose among executables, which are then compared.
    pub fn argument_hashes(&self) -> Vec<u64> {
        let hash = |launch| {
            let mut hasher = ByteHasher::default();
            for (index, &word) in self.words[self.extent(launch)].iter().enumerate() {
                hasher.word_at(ByteHasher::position(index), word);
            }
            hasher.finish()
        };
        (0..self.len()).map(hash).collect()
    }

    /// A hash that is equal for batches of equal shapes.
    pub fn structure(&self) -> u64 {
        self.structure
    }

    pub fn functions<'a>(&self, all: &'a [Function]) -> impl Iterator<Item = &'a Function> {
        self.launches.iter().map(|entry| &all[entry.id.0 as usize])
    }

    /// One launch with its `CUfunction`, which a node needs.
    pub fn node<'a>(&'a self, index: usize, functions: &'a [Function]) -> Option<SavedLaunch<'a>> {
        let function = functions[self.launches[index].id.0 as usize].resolved?;
        Some(SavedLaunch { function, ..self.launch(index, functions) })
    }

    /// The range of one launch in `words`, which is the same in batches of equal shapes.
    pub fn extent(&self, index: usize) -> std::ops::Range<usize> {
        let end = |index: usize| self.launches[index].end as usize;
        index.checked_sub(1).map_or(0, end)..end(index)
    }

    pub fn launch<'a>(&'a self, index: usize, functions: &'a [Function]) -> SavedLaunch<'a> {
        let Function { shape, kernel, .. } = &functions[self.launches[index].id.0 as usize];
        record::saved_launch(&self.words[self.extent(index)], shape, kernel)
    }
}
