//! Finds the addresses in the host's side of a copy.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use graphwarden_core::event::{MemoryKind, Origin};

use super::block::Block;
use crate::state::cache::sources;
use crate::state::memory::{allocations, index};
use crate::sys::os;

/// A source is read in pieces, up to the first that is no table. Nearly all data is given up at once.
const FIRST_PIECE_WORDS: usize = 128;
const MOST_WORDS: usize = 8192;
/// Of a table's words that are not zero, at least one in this many is the base of a block, or one in
/// that many any address. A pair of 32-bit numbers is an address now and then.
const WORDS_PER_BASE: usize = 16;
const WORDS_PER_ADDRESS: usize = 2;
const MOST_REMEMBERED: usize = 1 << 16;

/// One pointer of a table.
pub struct Entry {
    pub address: u64,
    pub target: Block,
    pub uploaded: Origin,
    pub is_told: AtomicBool,
}

/// Each with its offset in the copy.
pub type Entries = Vec<(u64, Arc<Entry>)>;

/// The device writes this memory, so what the host sees there may not be what a copy will read.
pub fn exclude_if_pinned(address: u64) {
    index::find(address).inspect(|it| sources::stop_sampling(it));
}

fn read(address: u64, words: &mut [u64]) -> Option<()> {
    match index::find(address) {
        Some(it) if it.kind == MemoryKind::PINNED => sources::read(&it, address, words),
        // Reading it would move its pages.
        Some(it) if it.kind == MemoryKind::MANAGED => None,
        _ => os::read_memory(address, words),
    }
}

/// `known` gives the entry that a word has stood for, by the word's place and value.
fn scan(
    from: u64,
    bytes: u64,
    uploaded: impl Fn() -> Origin,
    known: impl Fn(u64, u64) -> Option<Arc<Entry>>,
) -> Entries {
    let (bounds, total) = (allocations::table().bounds(), MOST_WORDS.min(bytes as usize / 8));
    let (mut entries, mut origin, mut done) = (Entries::new(), None, 0);
    while done < total {
        let mut words = vec![0; done.max(FIRST_PIECE_WORDS).min(total - done)];
        let start = 8 * done as u64;
        if read(from + start, &mut words).is_none() {
            break;
        }
        let candidates = (start..).step_by(8).zip(&words).filter_map(|(offset, &word)| {
            let old = known(from + offset, word);
            let target = match &old {
                Some(old) => old.target.clone(),
                None => bounds.contains(&word).then(|| Block::at(word))??,
            };
            Some((offset, word, target, old))
        });
        let (mut found, used) =
            (Vec::from_iter(candidates), words.iter().filter(|&&it| it != 0).count());
        if found.len() * WORDS_PER_ADDRESS < used {
            found.retain(|(_, word, target, _)| *word == target.range().start);
        }
        if found.is_empty() || found.len() * WORDS_PER_BASE < used {
            break;
        }
        entries.extend(found.into_iter().map(|(offset, address, target, old)| {
            let new = || {
                target.watch();
                let uploaded = *origin.get_or_insert_with(&uploaded);
                Arc::new(Entry { address, target, uploaded, is_told: false.into() })
            };
            (offset, old.unwrap_or_else(new))
        }));
        done += words.len();
    }
    entries
}

/// For an eager copy. `uploaded` is asked only if the source is a table.
pub fn entries(from: u64, bytes: u64, uploaded: impl Fn() -> Origin) -> Entries {
    scan(from, bytes, uploaded, |_, _| None)
}

/// What the words in the sources of copy nodes pointed to when they were last read, by their places.
pub struct NodeSources(BTreeMap<u64, Arc<Entry>>);

impl NodeSources {
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// A word that has not changed means the block that it did. Once another has that address, the host
    /// may have stored the same value anew.
    pub fn entries(&mut self, from: u64, bytes: u64, uploaded: impl Fn() -> Origin) -> Entries {
        let known = |place, word| {
            let old = self.0.get(&place)?;
            (old.address == word && !old.target.is_replaced_at(word)).then(|| Arc::clone(old))
        };
        let entries = scan(from, bytes, uploaded, known);
        remove_among(&mut self.0, from..from.saturating_add(bytes), |_| true);
        if self.0.len() + entries.len() > MOST_REMEMBERED {
            self.0.clear();
        }
        self.0.extend(entries.iter().map(|(offset, entry)| (from + offset, Arc::clone(entry))));
        entries
    }
}

pub fn remove_among<T>(map: &mut BTreeMap<u64, T>, places: Range<u64>, test: impl Fn(&T) -> bool) {
    let found = Vec::from_iter(map.range(places).filter(|(_, it)| test(it)).map(|(&at, _)| at));
    found.iter().for_each(|place| _ = map.remove(place));
}
