//! Steps and their hashes, as recovered from a live program.

use graphwarden_daemon::report::VariantReport;

use crate::support::{ReportExt, Sandbox};

fn steps(variant: &VariantReport) -> [u64; 3] {
    [variant.eager.steps, variant.captured.steps, variant.replayed.steps]
}

#[test]
fn the_same_work_is_one_variant_eager_captured_and_replayed() {
    let sandbox = Sandbox::new();
    sandbox.compile("modes");
    let report = sandbox.watch(&[], &["./modes"]).report;
    report.assert_healthy();
    let totals = report.totals;
    assert_eq!((totals.captured_steps, totals.replayed_steps, totals.resets), (1, 3, 1));

    let key = report.processes[0].keys.iter().max_by_key(|key| key.steps).unwrap();
    let [usual, others @ ..] = &key.variants[..] else { panic!("{key:#?}") };
    assert_eq!(steps(usual), [3, 1, 3], "other arguments alone make no new variant");
    assert_eq!(Vec::from_iter(others.iter().map(steps)), [[1, 0, 0]; 2]);
    let (other_grid, other_kernel): (Vec<_>, Vec<_>) =
        others.iter().partition(|other| other.structure == usual.structure);
    assert_eq!((other_grid.len(), other_kernel.len()), (1, 1), "{key:#?}");
    assert_ne!(other_grid[0].geometry, usual.geometry);
}
