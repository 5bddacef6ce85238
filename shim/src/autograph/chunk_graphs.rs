//! The executables of one recurring chunk.
//!
//! The layers of a model, and the variants of a step, are often one chunk with other arguments.
//! What differs is patched, and a set of arguments gets an executable of its own once the patches
//! that this would have saved have paid for it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::batch::Batch;
use super::validated::Function;
use crate::cuda::StreamHandle;
use crate::cuda::replay::Chain;
use crate::sys::os;
use crate::telemetry::autograph_totals::TOTALS;

const MOST_EXECUTABLES: usize = 128;
const MOST_CANDIDATES: usize = 128;
/// Building a node costs about as much as patching one this often.
const PATCHES_PER_BUILD: usize = 16;
/// The driver takes some launches that it will not put in a graph.
const MOST_FAILURES: u8 = 3;
/// The size of the process's graph cache. A node takes one unit, and one more for each KiB of arguments.
const CAPACITY: usize = 1 << 15;

static USED: AtomicUsize = AtomicUsize::new(0);

struct Executable {
    chain: Chain,
    /// The batch that it would launch now.
    words: Vec<u64>,
    argument_hashes: Vec<u64>,
    /// A node may keep the cluster size of the function that it was built with.
    clusters: Vec<Option<[u32; 3]>>,
    last_used: u64,
    size: usize,
}

impl Drop for Executable {
    fn drop(&mut self) {
        USED.fetch_sub(self.size, Relaxed);
    }
}

#[derive(Default)]
pub struct ChunkGraphs {
    executables: Vec<Executable>,
    /// The one after the latest, since they are mostly used in a fixed cycle.
    next: usize,
    /// The argument hashes of batches that no executable fitted, the oldest first, each with the
    /// patches that an executable of its own would have saved since.
    candidates: Vec<(Vec<u64>, usize)>,
    failures: u8,
}

#[derive(PartialEq)]
pub enum Replay {
    Done,
    /// It was launched, and should get an executable of its own.
    NeedsOwnExec,
    Failed,
}

/// The index of the hashes that differ in the fewest launches, and how many those are.
fn closest<'a>(
    hashes: impl Iterator<Item = (usize, &'a Vec<u64>)>,
    argument_hashes: &[u64],
) -> Option<(usize, usize)> {
    let mut best = None;
    for (index, candidate) in hashes {
        let distance = candidate.iter().zip(argument_hashes).filter(|(a, b)| a != b).count();
        if best.is_none_or(|(_, least)| distance < least) {
            best = Some((index, distance));
        }
        if distance == 0 {
            break;
        }
    }
    best
}

pub fn has_room_for(batch: &Batch) -> bool {
    USED.load(Relaxed) + size_of_graph(batch) <= CAPACITY
}

fn size_of_graph(batch: &Batch) -> usize {
    batch.len() + size_of_val(batch.words()) / 1024
}

impl ChunkGraphs {
    pub fn needs_first_exec(&self) -> bool {
        self.executables.is_empty() && self.failures < MOST_FAILURES
    }

    pub fn launch(
        &mut self,
        batch: &Batch,
        functions: &[Function],
        stream: StreamHandle,
    ) -> Replay {
        let fitting =
            self.in_turn().find(|(_, it)| it.fits(batch)).map(|(index, _)| (index, false));
        let Some((index, needs_own_exec)) =
            fitting.or_else(|| self.patch_closest(batch, functions))
        else {
            return Replay::Failed;
        };
        self.next = index + 1;
        self.executables[index].last_used = os::now();
        if self.executables[index].chain.launch(stream).is_none() {
            self.discard(index);
            return Replay::Failed;
        }
        if needs_own_exec { Replay::NeedsOwnExec } else { Replay::Done }
    }

    /// The executables with their indices, from the likeliest on.
    fn in_turn(&self) -> impl Iterator<Item = (usize, &Executable)> {
        let count = self.executables.len();
        (0..count).map(move |turn| (self.next + turn) % count).map(|it| (it, &self.executables[it]))
    }

    /// Gives its index, and whether the batch should get an executable of its own.
    fn patch_closest(&mut self, batch: &Batch, functions: &[Function]) -> Option<(usize, bool)> {
        let hashes = batch.argument_hashes();
        let known = self.in_turn().map(|(index, it)| (index, &it.argument_hashes));
        let (index, distance) = closest(known, &hashes)?;
        let needs_own_exec = distance > batch.len() / 4
            && self.executables.len() < MOST_EXECUTABLES
            && self.would_repay_build(&hashes, distance);
        if self.executables[index].patch(batch, hashes, functions).is_none() {
            self.discard(index);
            return None;
        }
        Some((index, needs_own_exec))
    }

    fn discard(&mut self, index: usize) {
        self.executables.remove(index);
        self.failures = self.failures.saturating_add(1);
    }

    /// For a batch that needs `distance` patches.
    fn would_repay_build(&mut self, hashes: &[u64], distance: usize) -> bool {
        let candidate =
            closest(self.candidates.iter().map(|(hashes, _)| hashes).enumerate(), hashes);
        let Some((index, nearer)) =
            candidate.filter(|(_, nearer)| nearer + hashes.len() / 4 < distance)
        else {
            let oldest =
                (self.candidates.len() == MOST_CANDIDATES).then(|| self.candidates.remove(0).0);
            let mut buffer = oldest.unwrap_or_default();
            hashes.clone_into(&mut buffer);
            self.candidates.push((buffer, 0));
            return false;
        };
        let (known, saved) = &mut self.candidates[index];
        known.copy_from_slice(hashes);
        *saved += distance - nearer;
        let would_repay = *saved >= PATCHES_PER_BUILD * hashes.len();
        if would_repay {
            self.candidates.remove(index);
        }
        would_repay
    }

    /// False if the driver refused.
    pub fn build(&mut self, batch: &Batch, functions: &[Function], now: u64) -> bool {
        if self.failures >= MOST_FAILURES {
            return false;
        }
        let nodes = (0..batch.len()).map(|index| batch.node(index, functions));
        let Some(chain) = nodes.collect::<Option<Vec<_>>>().and_then(|nodes| Chain::build(&nodes))
        else {
            self.failures += 1;
            return false;
        };
        let (words, argument_hashes, size) =
            (batch.words().into(), batch.argument_hashes(), size_of_graph(batch));
        USED.fetch_add(size, Relaxed);
        TOTALS.built.fetch_add(1, Relaxed);
        let clusters = batch.functions(functions).map(|it| it.cluster).collect();
        self.executables.push(Executable {
            chain,
            words,
            argument_hashes,
            clusters,
            last_used: now,
            size,
        });
        true
    }

    pub fn drop_unused_since(&mut self, time: u64) {
        self.executables.retain(|executable| executable.last_used >= time);
    }
}

impl Executable {
    fn fits(&self, batch: &Batch) -> bool {
        self.words == batch.words()
    }

    fn patch(&mut self, batch: &Batch, hashes: Vec<u64>, functions: &[Function]) -> Option<()> {
        let mut patches = 0;
        for (index, function) in batch.functions(functions).enumerate() {
            let extent = batch.extent(index);
            if self.words[extent.clone()] != batch.words()[extent] {
                (function.cluster == self.clusters[index]).then_some(())?;
                self.chain.patch(index, &batch.node(index, functions)?)?;
                patches += 1;
            }
        }
        self.words.copy_from_slice(batch.words());
        self.argument_hashes = hashes;
        TOTALS.patches.fetch_add(patches, Relaxed);
        Some(())
    }
}
