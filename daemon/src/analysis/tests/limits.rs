//! What must hold whatever the events are.

use std::collections::BTreeSet;

use graphwarden_core::event::*;
use graphwarden_core::hash::KernelId;
use graphwarden_core::recording::ProcessKey;
use graphwarden_core::wire::Decoder;
use proptest::prelude::*;

use crate::Report;
use crate::analysis::{Analysis, MAX_BYTES};
use crate::finding::{Finding, FindingId, Severity};

#[test]
fn silence_and_loss_never_read_as_clean() {
    assert!(!Analysis::default().finish().coverage.complete);
    let complete = |dropped| {
        let (mut analysis, body) = (Analysis::default(), Tally { calls: 10, dropped }.into());
        analysis.feed(ProcessKey(0), &Event { time: 0, thread: ThreadId(1), body, data: vec![] });
        analysis.finish().coverage.complete
    };
    assert_eq!([complete(0), complete(1)], [true, false]);
}

#[test]
fn a_process_that_floods_its_tables_costs_no_more_than_the_limit_and_no_other_process_anything() {
    let (mut analysis, name) = (Analysis::default(), vec![b'k'; u16::MAX.into()]);
    analysis.feed(ProcessKey(0), &Event::new(0, KernelNamed { kernel: KernelId(1) }, b"kept"));
    let growth = crate::meter::growth(|| {
        for number in 0..6000 {
            let named = StackNamed { stack: StackId(number), reserved: 0 };
            analysis.feed(ProcessKey(1), &Event::new(0, named, &name));
        }
    });
    assert!((1..=MAX_BYTES[0]).contains(&growth), "{growth}");
    assert!(analysis.introduction(ProcessKey(0)).any(|event| event.data == b"kept"));
    assert!(analysis.finish().coverage.gaps.iter().any(|gap| gap.contains("memory limit")));
}

#[test]
fn an_error_is_the_last_to_be_forgotten_and_forgetting_a_warning_is_a_gap() {
    let mut analysis = Analysis::default();
    let faults: [Body; 3] =
        [StalePointer::default().into(), PageableCopy::default().into(), Tally::default().into()];
    for (body, key) in faults.into_iter().zip(0..) {
        analysis.feed(ProcessKey(key), &Event::new(0, body, b""));
        analysis.feed(ProcessKey(key), &Event::new(0, ProcessEnded {}, b""));
    }
    for (most, is_complete) in [(2, true), (1, false)] {
        analysis.keep_ended(most);
        let report = analysis.report(crate::report::Detail::Plain);
        assert_eq!((report.processes[0].status.errors, report.coverage.complete), (1, is_complete));
    }
}

/// Of any kind, with fields that are small or extreme.
fn any_events() -> impl Strategy<Value = Vec<Event>> {
    let field = prop::sample::select(vec![0, 1, 2, 1 << 32 | 1, u64::MAX]);
    let kind = prop::sample::select(Vec::from_iter(
        (1..48u64).chain([PoolRemapped::KIND, GraphAllocated::KIND].map(u64::from)),
    ));
    prop::collection::vec((kind, prop::collection::vec(field, 17)), 0..300).prop_map(|events| {
        let words =
            events.into_iter().flat_map(|(kind, rest)| std::iter::once(kind | 16 << 8).chain(rest));
        Decoder(&Vec::from_iter(words.flat_map(u64::to_le_bytes))).collect()
    })
}

/// With thresholds so low that a few hundred events reach every detector.
fn sensitive_analysis() -> Analysis {
    Analysis::new("repeats=2,window=4,starved=2,live-graphs=2,startup=0".parse().unwrap())
}

proptest! {
    /// It fails for a detector whose `observe` says that nothing has changed when something has.
    #[test]
    fn every_error_and_warning_gets_one_alert_as_soon_as_it_is_found(events in any_events()) {
        let (mut analysis, mut alerted, key) = (sensitive_analysis(), BTreeSet::new(), ProcessKey(0));
        for event in events.iter().filter(|event| !matches!(event.body, Body::ProcessEnded(_))) {
            analysis.feed(key, event);
            for alert in analysis.alerts(Some(key)) {
                let Finding { id, severity, .. } = alert.finding;
                // Each hang gets its own, at its start and at its end.
                prop_assert!(alerted.insert((id, severity)) || id == FindingId::Hang);
            }
            for Finding { id, severity, .. } in analysis.findings(key).unwrap_or_default() {
                let is_due = severity != Severity::Note || id == FindingId::Hang;
                prop_assert_eq!(alerted.contains(&(id, severity)), is_due, "{}", id);
            }
        }
    }

    #[test]
    fn any_events_give_a_report_that_json_can_carry(events in any_events()) {
        let mut analysis = sensitive_analysis();
        events.iter().for_each(|event| analysis.feed(ProcessKey(0), event));
        let report = analysis.finish();
        let parsed: Report = serde_json::from_str(&serde_json::to_string(&report).unwrap()).unwrap();
        prop_assert_eq!((parsed.totals, parsed.findings.len()), (report.totals, report.findings.len()));
    }
}
