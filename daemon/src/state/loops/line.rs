//! The line that a loop is named by, from samples of its launches' stacks.

use std::collections::BTreeMap;

use crate::state::names::is_python;

/// A loop's own line has this share of its launches under it.
const MOST_LAUNCHES: f64 = 0.8;
/// The loop is further in if this share of the launches with frames goes on into one function.
const NEARLY_ALL: f64 = 0.95;
/// The method by which PyTorch runs a model.
const FORWARD: &str = "forward";
const MOST_ADDED_CALLERS: usize = 8;

/// Frames, innermost first, and the operations that they stand for.
type WeightedStack<'a> = (&'a [&'a String], f64);

/// The innermost line that most operations are under, or else the busiest, and its callers. The lines
/// that launch graphs share the `graphed` ones. `waits` are the stacks of the loop's waits.
pub fn shared_frames(
    sampled: &[(Vec<String>, u64)],
    waits: &[Vec<String>],
    graphed: f64,
) -> Vec<String> {
    let of_a_graph = graphed / sampled.iter().filter(|(_, eager)| *eager == 0).count() as f64;
    let weights = sampled.iter().map(|&(_, it)| if it == 0 { of_a_graph } else { it as f64 });
    let read = Vec::from_iter(sampled.iter().map(|(frames, _)| frames).chain(waits));
    let stacks = with_callers(&read);
    let (launches, waits) = stacks.split_at(sampled.len());
    let mut launches = Vec::from_iter(launches.iter().map(Vec::as_slice).zip(weights));
    let all = launches.iter().map(|(_, operations)| operations).sum::<f64>();
    let mut waits = Vec::from_iter(waits.iter().filter(|it| !it.is_empty()).map(Vec::as_slice));
    launches.retain(|(frames, _)| !frames.is_empty());
    if launches.iter().all(|(frames, _)| is_python(frames[0])) {
        keep_one_thread(&mut launches, &mut waits);
    }
    let outer = strip_outer_calls(&mut launches, &waits);

    let mut under = BTreeMap::<&[&String], (f64, &[&String])>::new();
    for &(frames, operations) in &launches {
        let inner = frames.len().saturating_sub(outer);
        for depth in 0..inner {
            under.entry(&frames[depth..inner]).or_insert((0.0, &frames[depth..])).0 += operations;
        }
    }
    let shared = under.values().filter(|(operations, _)| *operations >= MOST_LAUNCHES * all);
    // The step may be several lines of the loop, or have a backward pass on a thread without frames.
    // Of equals, Python's outermost is in the loop itself, while a native one is only where a stack was cut.
    let depth = |it: &[&String]| if is_python(it[0]) { usize::MAX - it.len() } else { it.len() };
    let busiest = || under.values().max_by_key(|(it, frames)| (*it as u64, depth(frames)));
    let found = shared.max_by_key(|(_, frames)| frames.len()).or_else(busiest);
    let found = outside_forward(found.map_or(&[], |(_, frames)| frames));
    let shown = read.iter().map(|frames| frames.len()).max().unwrap_or(0);
    found.iter().copied().take(shown).cloned().collect()
}

fn function(frame: &str) -> &str {
    frame.split_once(" (").map_or(frame, |(function, _)| function)
}

fn is_inside_step(function: &str) -> bool {
    function == FORWARD || function.ends_with("step")
}

/// The function of the frame that has so many `outer` ones.
fn function_below<'a>(frames: &[&'a String], outer: usize) -> Option<&'a str> {
    Some(function(frames.iter().rev().nth(outer)?))
}

fn by_function<'a>(launches: &[WeightedStack<'a>], outer: usize) -> BTreeMap<Option<&'a str>, f64> {
    let mut sums = BTreeMap::new();
    for &(frames, operations) in launches {
        *sums.entry(function_below(frames, outer)).or_default() += operations;
    }
    sums
}

/// The one that waits, or else the busiest. A hook on autograd's thread has its own outermost function.
fn keep_one_thread(launches: &mut Vec<WeightedStack>, waits: &mut Vec<&[&String]>) {
    let has_wait = |root| waits.iter().any(|it| function_below(it, 0) == root);
    let roots = by_function(launches, 0).into_iter();
    let root = roots.max_by_key(|&(root, it)| (has_wait(root), it as u64)).and_then(|it| it.0);
    launches.retain(|(frames, _)| function_below(frames, 0) == root);
    waits.retain(|frames| function_below(frames, 0) == root);
}

/// Gives the number of outermost frames that only lead to the loop, such as the call of `main`, and drops
/// the few launches that come another way.
fn strip_outer_calls(launches: &mut Vec<WeightedStack>, waits: &[&[&String]]) -> usize {
    let mut outer = 0;
    loop {
        let into = by_function(launches, outer + 1);
        let least = NEARLY_ALL * into.values().sum::<f64>();
        let next = into.into_iter().find(|&(_, it)| it >= least).and_then(|(name, _)| name);
        let goes_on = |frames: &[&String]| function_below(frames, outer + 1) == next;
        if next.is_none_or(is_inside_step) || !waits.iter().copied().all(goes_on) {
            return outer;
        }
        launches.retain(|(frames, _)| goes_on(frames));
        outer += 1;
    }
}

/// From the caller of the outermost `forward` on, if it has one.
fn outside_forward<'a>(frames: &'a [&'a String]) -> &'a [&'a String] {
    let called = &frames[..frames.len().saturating_sub(1)];
    &frames[called.iter().rposition(|it| function(it) == FORWARD).map_or(0, |it| it + 1)..]
}

/// A stack has only its innermost frames, so a deep one lacks the lines that it shares with the others.
/// It gets those where all samples agree on its outermost line's caller.
fn with_callers<'a>(stacks: &[&'a Vec<String>]) -> Vec<Vec<&'a String>> {
    let mut callers = BTreeMap::new();
    for pair in stacks.iter().flat_map(|frames| frames.windows(2)) {
        callers.entry(&pair[0]).or_insert(Some(&pair[1])).take_if(|it| **it != pair[1]);
    }
    let caller_of = |line: &&String| *callers.get(*line)?;
    let stacks = stacks.iter().map(|frames| {
        let added = std::iter::successors(frames.last(), caller_of).skip(1);
        frames.iter().chain(added.take(MOST_ADDED_CALLERS)).collect()
    });
    stacks.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A frame is written `function:line`.
    fn frames(text: &str) -> Vec<String> {
        text.split_whitespace().map(|it| it.replace(':', " (a.py:") + ")").collect()
    }

    #[track_caller]
    fn assert_line(sampled: &[(&str, u64)], waits: &[&str], line: &str) {
        let sampled = Vec::from_iter(sampled.iter().map(|&(text, count)| (frames(text), count)));
        let waits = Vec::from_iter(waits.iter().map(|it| frames(it)));
        assert_eq!(shared_frames(&sampled, &waits, 0.0), frames(line));
    }

    const BACKWARD: (&str, u64) = ("", 60);

    #[test]
    fn a_training_step_is_named_by_neither_its_forward_pass_nor_the_call_of_main() {
        let step = [BACKWARD, ("forward:1 fit:2 main:4 top:9", 35), ("fit:3 main:4 top:9", 5)];
        assert_line(&step, &["main:5 top:9"], "main:4 top:9");
        let step = [BACKWARD, ("forward:1 train_step:2 main:4", 35), ("train_step:3 main:4", 5)];
        assert_line(&step, &[], "main:4");
    }

    #[test]
    fn a_step_of_several_lines_is_named_by_the_busiest() {
        let step = [BACKWARD, ("forward:1 main:4 top:9", 35), ("main:6 top:9", 5)];
        assert_line(&step, &[], "main:4 top:9");
        let models = [("forward:1 main:4 top:9", 60), ("forward:11 main:5 top:9", 40)];
        assert_line(&models, &[], "main:4 top:9");
        let warm_up = ("forward:1 main:4 top:8", 1);
        assert_line(&[step[0], step[1], step[2], warm_up], &[], "main:4 top:9");
    }

    #[test]
    fn a_loop_that_is_run_from_two_lines_is_named_by_its_own() {
        let (first, second) = (
            [("generate:4 top:8", 45), ("generate:5 top:8", 5)],
            [("generate:4 top:9", 45), ("generate:5 top:9", 5)],
        );
        assert_line(&[first, second].concat(), &[], "generate:4 top:8");
    }

    #[test]
    fn a_hook_on_autograds_thread_does_not_name_the_loop() {
        let step = [("reduce:1 hook:2", 70), ("train:3 main:4 top:9", 30)];
        assert_line(&step, &["main:5 top:9"], "main:4 top:9");
    }

    #[test]
    fn a_models_layers_do_not_name_its_step() {
        let model = [("attend:1 forward:2 forward:5 serve:8", 95), ("forward:6 serve:8", 5)];
        assert_line(&model, &[], "serve:8");
    }

    #[test]
    fn a_stack_that_was_cut_gets_its_callers_from_the_others() {
        let halves = [("attend:1 layer:2 model:3", 50), ("layer:7 model:3 main:4", 50)];
        assert_line(&halves, &["main:5"], "model:3 main:4");
    }

    #[test]
    fn a_line_with_two_callers_gets_neither_and_recursion_ends() {
        let others = [("layer:3 encode:4 main:9", 5), ("layer:3 decode:5 main:9", 5)];
        let deep = "add:1 norm:2 layer:3";
        assert_line(&[(deep, 90), others[0], others[1]], &[], deep);
        assert_line(&[("walk:1 walk:1 walk:1", 100)], &[], "walk:1 walk:1 walk:1");
    }
}
