use super::*;

const US: u64 = 1000;

struct Outcome {
    queued: f64,
    backed_off: f64,
    /// In microseconds.
    saved: f64,
    margin: f64,
}

fn calls(all: u64) -> Option<CallTime> {
    Some(CallTime { all, in_shim: 0 })
}

/// One that is spent in calls from start to end.
fn helped(operations: u64, timing: Timing) -> EndedStep {
    let in_calls = if let Timing::Took(took) = timing { calls(took) } else { None };
    EndedStep {
        operations,
        is_helped: true,
        is_by_worker: true,
        has_built: false,
        timing,
        in_calls,
    }
}

fn drive(steps: u64, step: impl Fn(u64, bool) -> (u64, Timing)) -> Outcome {
    drive_steps(steps, |number, is_queued| {
        let (operations, timing) = step(number, is_queued);
        helped(operations, timing)
    })
}

/// `step` is given its number and whether it is queued. The shares are of the steps.
fn drive_steps(steps: u64, step: impl Fn(u64, bool) -> EndedStep) -> Outcome {
    let (mut meter, mut bypassed) = (PayoffMeter::default(), 0);
    let (mut queued, mut backed_off) = (0, 0);
    for number in 0..steps {
        let mode = meter.mode();
        let step = step(number, mode == LaunchMode::Queue);
        if let LaunchMode::BackOff(length) = mode {
            (backed_off, bypassed) = (backed_off + 1, bypassed + step.operations);
            if bypassed >= length.into() {
                bypassed = 0;
                meter.resume();
            }
        } else {
            queued += u64::from(mode == LaunchMode::Queue);
            let in_calls = step.in_calls.filter(|_| meter.times_calls());
            meter.end_step(EndedStep { in_calls, ..step });
        }
    }
    let [queued, backed_off] = [queued, backed_off].map(|it| it as f64 / steps as f64);
    let [saved, margin] = [meter.saved(), meter.saved_margin()].map(|it| it / US as f64);
    Outcome { queued, backed_off, saved, margin }
}

fn timed(steps: u64, took: impl Fn(u64, bool) -> u64) -> Outcome {
    drive(steps, |step, is_queued| (500, Timing::Took(took(step, is_queued) * US)))
}

#[test]
fn a_gain_is_measured_in_steps_of_two_kinds_and_seldom_probed() {
    let it = drive(10_000, |step, is_queued| {
        let (operations, eager) = [(460, 3000), (760, 8000)][step as usize % 2];
        (operations, Timing::Took((eager - 1000 * u64::from(is_queued)) * US))
    });
    assert!(it.queued > 0.99 && it.backed_off == 0.0);
    assert!((it.saved / (it.queued * 10_000.0 * 1000.0) - 1.0).abs() < 0.1, "{}", it.saved);
}

#[test]
fn a_host_that_speeds_up_does_not_look_like_a_loss() {
    let it = timed(
        200,
        |step, is_queued| if step < 24 { 9000 } else { 3000 } - 300 * u64::from(is_queued),
    );
    assert_eq!(it.saved.round(), (it.queued * 200.0).round() * 300.0);
}

#[test]
fn a_loss_or_a_tiny_gain_leads_to_longer_and_longer_back_offs() {
    for took in [3100, 2990] {
        let it = timed(100_000, |_, is_queued| if is_queued { took } else { 3000 });
        assert!(it.queued < 0.01 && (it.saved < 0.0) == (took > 3000), "{}", it.queued);
    }
}

#[test]
fn a_loss_that_ends_lets_queueing_resume() {
    let took = |step, is_queued| if is_queued == (step < 1000) { 3000 } else { 2000 };
    assert!(timed(20_000, took).queued > 0.8);
}

#[test]
fn pauses_and_stray_slow_steps_do_not_hide_a_gain() {
    let took = |step: u64, is_queued| {
        let noise = [(7, 20_000), (50, 2_000_000)];
        let noise = noise.map(|(every, us)| us * u64::from(step.is_multiple_of(every)));
        noise.iter().sum::<u64>() + if is_queued { 2700 } else { 3000 }
    };
    assert_eq!(timed(20_000, took).backed_off, 0.0);
}

#[test]
fn a_disturbed_first_probe_soon_counts_for_little() {
    let noise = |step| if step < 40 { crate::hash::mix(step, 1) % 30_000 } else { 0 };
    let it = timed(1000, |step, is_queued| noise(step) + if is_queued { 2000 } else { 3000 });
    assert!((it.saved / (it.queued * 1000.0 * 1000.0) - 1.0).abs() < 0.25, "{}", it.saved);
}

/// In microseconds, for each step: what a compiler takes, between `least` and twice that.
fn compiling(step: u64, seed: u64, least: u64) -> u64 {
    least + crate::hash::mix(step, seed) % least
}

#[test]
fn a_start_up_that_fills_half_the_probes_does_not_spoil_the_time_saved() {
    for seed in 0..50 {
        let it = timed(260, |step, is_queued| {
            let jitter = crate::hash::mix(step, seed) % 500;
            let start_up = if step < 72 { compiling(step, seed, 60_000) } else { 0 };
            start_up + jitter + if is_queued { 7500 } else { 10_000 }
        });
        assert!((it.saved / (it.queued * 260.0 * 2500.0) - 1.0).abs() < 0.25, "{seed}");
    }
}

#[test]
fn noise_alone_is_mostly_no_time_saved_or_lost() {
    let is_silent = |seed: &u64| timed(60, |step, _| compiling(step, *seed, 60_000)).saved == 0.0;
    assert!((0..100).filter(is_silent).count() > 40);
}

#[test]
fn short_steps_between_the_long_ones_take_no_turn_of_a_probe() {
    for short in 1..8 {
        let (mut meter, mut compared) = (PayoffMeter::default(), 0);
        while meter.counts.probes == 0 {
            (0..short).for_each(|_| meter.end_step(helped(3, Timing::Took(50 * US))));
            compared += u32::from(meter.mode() == LaunchMode::Compare);
            meter.end_step(helped(1000, Timing::Took(9000 * US)));
        }
        assert_eq!(compared, 6, "{short}");
    }
}

#[test]
fn steps_that_never_repeat_are_compared_by_their_operations() {
    let it = drive(20_000, |step, is_queued| {
        let operations = 300 + crate::hash::mix(step, 1) % 400;
        (operations, Timing::Took(operations * if is_queued { 8 } else { 10 } * US))
    });
    assert!(it.queued > 0.98 && (it.saved / (it.queued * 20_000.0 * 1000.0) - 1.0).abs() < 0.02);
}

#[test]
fn steps_that_nothing_helps_need_no_probe_to_back_off() {
    let mut meter = PayoffMeter::default();
    let step = EndedStep { is_helped: false, ..helped(250, Timing::Took(US)) };
    (0..*SPACINGS.start()).for_each(|_| meter.end_step(step));
    assert_eq!((meter.mode(), meter.counts.probes), (LaunchMode::BackOff(1 << 14), 0));
}

#[test]
fn a_worker_that_lags_is_kept_only_beside_work_of_the_programs_own() {
    let launches = |own: u64| {
        drive_steps(10_000, |_, is_queued| {
            let took = if is_queued { 2000 } else { 2000 + own };
            let step = helped(500, Timing::Took(took * US));
            EndedStep { is_helped: false, in_calls: calls((took - own) * US), ..step }
        })
    };
    let (busy, idle) = (launches(1000), launches(20));
    assert!(busy.queued > 0.99 && (busy.saved / 10_000_000.0 - 1.0).abs() < 0.02, "{}", busy.saved);
    assert!(idle.backed_off > 0.95 && idle.saved == 0.0);
}

#[test]
fn a_wait_for_the_work_of_earlier_steps_is_no_time_saved() {
    for period in 2..12 {
        let it = drive(10_000, |step, is_queued| match step % period {
            0 => (1000, Timing::Took((period + u64::from(!is_queued)) * 14_000 * US)),
            _ => (1000, Timing::GpuBehind),
        });
        assert!(it.saved == 0.0 && it.backed_off > 0.9, "{period}");
    }
}

#[test]
fn a_gpu_that_is_behind_means_a_gain_only_if_eager_steps_leave_it_idle() {
    assert!(drive(100_000, |_, _| (1000, Timing::GpuBehind)).backed_off > 0.98);
    let it = drive(10_000, |_, is_queued| {
        (1000, if is_queued { Timing::GpuBehind } else { Timing::Took(3000 * US) })
    });
    assert!(it.backed_off == 0.0 && it.saved == 0.0);
}

/// In microseconds: `times` gives a step's time in calls and outside them. The host's speed varies by 40%.
fn on_a_busy_host(steps: u64, seed: u64, times: impl Fn(bool) -> [u64; 2]) -> Outcome {
    drive_steps(steps, |step, is_queued| {
        let permille = 800 + crate::hash::mix(crate::hash::mix(step, seed), 1) % 400;
        let [in_calls, outside] = times(is_queued).map(|it| it * permille);
        EndedStep { in_calls: calls(in_calls), ..helped(500, Timing::Took(in_calls + outside)) }
    })
}

#[test]
fn one_probe_on_a_busy_host_mostly_gives_the_time_saved() {
    let is_near = |seed: &u64| {
        let it = on_a_busy_host(40, *seed, |is_queued| [if is_queued { 500 } else { 2500 }, 7500]);
        (it.saved / (it.queued * 40.0 * 2000.0) - 1.0).abs() < 0.25
    };
    let near = (0..100).filter(is_near).count();
    assert!(near >= 80, "{near}");
}

#[test]
fn a_gain_as_small_as_the_noise_mostly_lies_within_the_margin() {
    for (steps, widest) in [(40, 4.0), (10_000, 1.0)] {
        let is_within = |seed: &u64| {
            let times = |is_queued| [if is_queued { 1500 } else { 2500 }, 7500];
            let it = on_a_busy_host(steps, *seed, times);
            let truth = it.queued * steps as f64 * 1000.0;
            (it.saved - truth).abs() <= it.margin && it.margin < widest * truth
        };
        let within = (0..100).filter(is_within).count();
        assert!(within >= 90, "{steps}: {within}");
    }
}

#[test]
fn time_that_moves_from_calls_to_polling_memory_is_mostly_not_saved() {
    let times = |is_queued| if is_queued { [500, 9500] } else { [2500, 7500] };
    let is_claimed = |seed: &u64| on_a_busy_host(40, *seed, times).saved > 0.0;
    assert!((0..100).filter(is_claimed).count() <= 30);
}

#[test]
fn what_the_shim_adds_to_an_eager_step_is_not_saved_and_makes_no_loss() {
    for (eager, expected) in [(3000, 700.0), (2200, 0.0)] {
        let it = drive_steps(1000, |_, is_queued| {
            let all = if is_queued { 2000 } else { eager } * US;
            let in_calls = Some(CallTime { all, in_shim: 300 * US });
            EndedStep { in_calls, ..helped(500, Timing::Took(all)) }
        });
        assert_eq!((it.saved / (it.queued * 1000.0)).round(), expected);
    }
}

#[test]
fn work_that_goes_faster_between_queued_launches_mostly_counts() {
    let is_near = |seed: &u64| {
        let times = |is_queued| if is_queued { [500, 6000] } else { [2500, 7500] };
        let it = on_a_busy_host(400, *seed, times);
        (it.saved / (it.queued * 400.0 * 3500.0) - 1.0).abs() < 0.25
    };
    let near = (0..100).filter(is_near).count();
    assert!(near > 50, "{near}");
}
