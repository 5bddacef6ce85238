//! A key: one stream's cache slot, and the variants that pass through it.

use std::cmp::Reverse;

use graphwarden_core::event::StreamId;
use graphwarden_core::finding::Finding;
use graphwarden_core::hash::{Variant, WordMap};

use super::collapse::Collapses;
use super::names::Names;
use super::steps::{Mode, Step, Steps};
use super::storm::Storm;
use super::variant::VariantStats;
use crate::report::{KeyReport, Totals};

/// Past this many, the variant that ran longest ago is forgotten.
const MOST_VARIANTS: usize = 128;

#[derive(Default)]
pub struct Key {
    pub steps: Steps,
    count: u64,
    resets: u64,
    last_mode: Option<Mode>,
    variants: WordMap<Variant, Box<VariantStats>>,
    storm: Storm,
    collapses: Collapses,
}

impl Key {
    pub fn record(&mut self, step: &Step, totals: &mut Totals) {
        // A memset or a device copy between two replays is housekeeping, not a missed graph.
        if step.mode == Mode::Eager && step.work.kernels == 0 {
            return;
        }
        self.count += 1;
        let previous = self.last_mode.replace(step.mode);
        let is_reset = step.mode == Mode::Eager && previous.is_some_and(|mode| mode != Mode::Eager);
        self.resets += u64::from(is_reset);
        totals.resets += u64::from(is_reset);
        *match step.mode {
            Mode::Eager => &mut totals.eager_steps,
            Mode::Captured => &mut totals.captured_steps,
            Mode::Replayed => &mut totals.replayed_steps,
        } += 1;

        let id = step.work.variant();
        if self.variants.len() >= MOST_VARIANTS
            && !self.variants.contains_key(&id)
            && let Some((&stalest, _)) =
                self.variants.iter().min_by_key(|(_, variant)| variant.last_step())
        {
            self.variants.remove(&stalest);
        }
        let variant = self.variants.entry(id).or_default();
        self.storm.observe(step, self.count, is_reset, variant);
        self.collapses.observe(step, variant);
        variant.record(step, self.count);
    }

    pub fn findings(&self, stream: StreamId, names: &Names) -> impl Iterator<Item = Finding> {
        let storm = self.storm.finding(&names.stream(stream), names, &self.variants);
        storm.into_iter().chain(self.collapses.findings(&names.stream(stream), names))
    }

    pub fn report(&self, stream: StreamId, names: &Names) -> Option<KeyReport> {
        let mut variants: Vec<_> = self.variants.values().collect();
        variants.sort_by_key(|variant| (Reverse(variant.steps()), variant.last_step()));
        (self.count > 0).then(|| KeyReport {
            stream: names.stream(stream),
            steps: self.count,
            resets: self.resets,
            variants: variants.into_iter().map(|variant| variant.report(names)).collect(),
        })
    }
}
