//! Compares two steps or graphs: by their hashes, and in detail where their listings are at hand.

use graphwarden_core::churn::Level;
use graphwarden_core::hash::{WordMap, Work, mix};

use super::difference::{self, Comparison, Difference, Operation};
use super::listings::{Listings, Wanted};

const MOST_REMEMBERED: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Verdict {
    pub level: Level,
    /// `None` if nothing differs, or the work was not listed.
    pub first: Option<Difference>,
    /// Whether both sides are split into graphs and eager runs at the same places. If not, their
    /// hashes of arguments tell nothing, since each piece's is keyed by itself.
    pub is_split_alike: bool,
    /// The number of launches before and after.
    pub launches: [u32; 2],
    /// The driver's reason for refusing an update.
    pub refusal: u32,
}

/// What the listings show.
#[derive(Clone, Copy, Default)]
struct Listed {
    first: Option<Difference>,
    /// Whether all of both sides was listed.
    is_whole: bool,
}

#[derive(Default)]
pub struct Comparer {
    pub listings: Listings,
    /// A storm makes the same comparison at every turn. With each answer goes the number of
    /// listings that had arrived, since one more may give a better one.
    remembered: WordMap<u64, (Listed, u64)>,
}

fn joined(pieces: &[Work]) -> Work {
    pieces.iter().fold(Work::default(), |mut whole, piece| {
        whole.append(piece);
        whole
    })
}

fn level(old: &Work, new: &Work) -> Level {
    match () {
        () if old.structure != new.structure => Level::Kernels,
        () if old.geometry != new.geometry => Level::Geometry,
        () if old.arguments != new.arguments => Level::Arguments,
        () => Level::Nothing,
    }
}

impl Comparer {
    /// Each side is a step's graphs and eager runs, in order.
    pub fn steps(&mut self, old: &[Work], new: &[Work]) -> Verdict {
        let (before, after) = (joined(old), joined(new));
        let coarse = level(&before, &after);
        let wanted = Wanted { arguments: coarse == Level::Arguments, outline: None };
        let identity =
            |work: &Work| mix(work.variant().0, if wanted.arguments { work.arguments } else { 0 });
        let compare = |listings: &mut Listings| {
            let alike = old.iter().zip(new).take_while(|(a, b)| identity(a) == identity(b)).count();
            let skipped = joined(&old[..alike]).ops as usize;
            let [(old, all_old), (new, all_new)] =
                [old, new].map(|side| gather(listings, &side[alike..], wanted));
            let is_whole = all_old && all_new;
            let comparison = Comparison { old, new, whole: is_whole };
            let first =
                if wanted.arguments { comparison.of_arguments() } else { comparison.of_variants() };
            let first = first.map(|first| Difference { index: first.index + skipped, ..first });
            Listed { first, is_whole }
        };
        let pair = mix(identity(&before), identity(&after).rotate_left(1));
        let Listed { first, is_whole } = match coarse {
            Level::Nothing => Listed::default(),
            _ => self.recall(pair, compare),
        };
        let is_split_alike =
            !wanted.arguments || old.iter().map(|one| one.ops).eq(new.iter().map(|one| one.ops));
        let coarse = if is_whole && !is_split_alike { Level::Nothing } else { coarse };
        Verdict { is_split_alike, ..verdict(coarse, first, [before.kernels, after.kernels], 0) }
    }

    /// Each side is a graph's work and outline.
    pub fn refused_update(&mut self, old: (Work, u64), new: (Work, u64), refusal: u32) -> Verdict {
        let compare = |listings: &mut Listings| {
            let [(old, all_old), (new, all_new)] = [old, new].map(|(work, outline)| {
                gather(listings, &[work], Wanted { arguments: false, outline: Some(outline) })
            });
            let is_whole = all_old && all_new;
            Listed { first: Comparison { old, new, whole: is_whole }.of_refused_update(), is_whole }
        };
        let identity = |(work, outline): (Work, u64)| mix(work.variant().0, outline);
        let first = self.recall(mix(identity(old), identity(new).rotate_left(2)), compare).first;
        let coarse = match level(&old.0, &new.0) {
            Level::Kernels => Level::Kernels,
            _ if old.1 != new.1 => Level::Edges,
            other => other,
        };
        verdict(coarse, first, [old.0.kernels, new.0.kernels], refusal)
    }

    fn recall(&mut self, pair: u64, compare: impl FnOnce(&mut Listings) -> Listed) -> Listed {
        let arrived = self.listings.arrived;
        match self.remembered.get(&pair) {
            Some(&(answer, then)) if answer.first.is_some() || then == arrived => answer,
            _ => {
                if self.remembered.len() >= MOST_REMEMBERED {
                    self.remembered.clear();
                }
                let answer = compare(&mut self.listings);
                self.remembered.insert(pair, (answer, arrived));
                answer
            }
        }
    }
}

fn verdict(coarse: Level, first: Option<Difference>, launches: [u32; 2], refusal: u32) -> Verdict {
    let level = first.map_or(coarse, |first| first.detail.level());
    Verdict { level, first, is_split_alike: true, launches, refusal }
}

/// The operations of the pieces up to the first that has no listing, and whether that is all.
fn gather(listings: &mut Listings, pieces: &[Work], wanted: Wanted) -> (Vec<Operation>, bool) {
    /// Two steps that differ at all do so before this, and a comparison must stay cheap.
    const MOST_OPERATIONS: usize = 1 << 15;
    let mut operations = Vec::new();
    let whole = pieces.iter().all(|piece| {
        let found = (operations.len() < MOST_OPERATIONS).then(|| listings.find(piece, wanted));
        found.flatten().is_some_and(|(listing, is_eager)| {
            difference::append(&mut operations, &listing, is_eager);
            true
        })
    });
    (operations, whole)
}
