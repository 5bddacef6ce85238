//! `pool-thrash`.

use crate::detectors::found::Found;
use crate::detectors::process::pool_thrash::Thrash;
use crate::state::ProcessState;
use crate::units::{count, duration, size};
use crate::wording::page::Page;
use crate::wording::phrases::call;
use crate::wording::text::{Describe, Text};

pub const PAGE: Page = Page {
    order: 105,
    headline: "A stream-ordered pool keeps unmapping its memory and mapping it again.",
    meaning: "Whenever the host waits for a stream, an event or the device, a pool gives back the \
        unused memory beyond its release threshold, which is 0 by default. The next \
        cudaMallocAsync then has to map memory, and takes about as long as a cudaMalloc.",
    calls: &[
        "for (;;) {",
        "    cudaMallocAsync(&p, n, s);    // maps the memory again",
        "    step(p, s);",
        "    cudaFreeAsync(p, s);",
        "    cudaStreamSynchronize(s);     // the pool gives it back",
        "}",
    ],
    detection: "It times allocations, and around a slow one asks the pool how much memory it has \
        reserved. It reports `repeats` allocations that mapped memory which the pool had held \
        before, if they took `least-loss` in all. That is a warning when they take `loss` of the \
        time, and number `window` or take 20 times `least-loss`. It is a note if the program has \
        set a threshold.",
    thresholds: &["repeats", "window", "loss", "least-loss"],
    repair: None,
    fix: "Raise the pool's release threshold once, at start-up: uint64_t keep = UINT64_MAX; \
        cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep). \
        cudaDeviceGetMemPool gives the pool of cudaMallocAsync. cudaMemPoolTrimTo gives memory \
        back when something else needs it.",
    advice: &[],
};

impl Describe for Thrash {
    fn describe(&self, found: &Found, state: &ProcessState) -> Text {
        let (latest, site) = (self.latest, self.costliest());
        let what = format!("an allocation of {} maps the memory again", size(site.bytes));
        let threshold = match latest.release_threshold {
            0 => "0, the default".into(),
            bytes => size(bytes),
        };
        let get_pool = match latest.is_given {
            0 => "cudaDeviceGetMemPool(&pool, device); ",
            _ => "",
        };
        Text {
            summary: "a stream-ordered pool gives its memory back at waits, and maps it again"
                .into(),
            operations: vec![call(what, site.origin, &state.names)],
            cause: format!(
                "The pool's release threshold is {threshold}, so a wait by the host unmaps the unused \
                 memory beyond that. The pool has needed up to {}.",
                size(latest.peak)
            ),
            cost: format!(
                "{} lost, measured in {} that took {} each. Unmapping makes the waits slower too.",
                duration(self.lost),
                count(found.count, "allocation"),
                duration(self.lost / found.count as f64)
            ),
            fix: format!(
                "Raise the pool's release threshold once, at start-up: uint64_t keep = UINT64_MAX; \
                 {get_pool}cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep). \
                 The pool then keeps {}.",
                size(latest.peak)
            ),
            ..Text::default()
        }
    }
}
