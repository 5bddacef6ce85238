//! The line that a loop is named by, from samples of its launches' stacks.

use std::collections::BTreeMap;

/// A loop's own line has this share of its launches under it.
const MOST_LAUNCHES: f64 = 0.8;
const MOST_ADDED_CALLERS: usize = 8;

/// The innermost frame that most operations are under, and its callers. The lines that launch graphs
/// share the `graphed` ones. `waits` are the stacks of the loop's waits.
pub fn shared_frames(
    sampled: &[(Vec<String>, u64)],
    waits: &[Vec<String>],
    graphed: f64,
) -> Vec<String> {
    let of_a_graph =
        graphed as u64 / sampled.iter().filter(|(_, eager)| *eager == 0).count().max(1) as u64;
    let read = Vec::from_iter(sampled.iter().map(|(frames, _)| frames).chain(waits));
    let stacks = with_callers(&read);
    let (mut under, mut all) = (BTreeMap::<&[&String], u64>::new(), 0u64);
    for (frames, (_, eager)) in stacks.iter().zip(sampled) {
        let operations = if *eager == 0 { of_a_graph } else { *eager };
        all = all.saturating_add(operations);
        for depth in 0..frames.len() {
            let sum = under.entry(&frames[depth..]).or_default();
            *sum = sum.saturating_add(operations);
        }
    }
    let shared =
        under.iter().filter(|(_, launches)| **launches as f64 >= MOST_LAUNCHES * all as f64);
    let found = match shared.max_by_key(|(frames, _)| frames.len()) {
        Some((frames, _)) => frames,
        None => busiest_in_loop(&under, &stacks),
    };
    let shown = read.iter().map(|frames| frames.len()).max().unwrap_or(0);
    outside(found, |function| function == "forward").iter().copied().take(shown).cloned().collect()
}

/// For a step of several lines, or with a backward pass, whose thread has no frames. A line that all
/// stacks pass through may be the call of `main`, and is taken only if it calls a step by that name.
fn busiest_in_loop<'a>(
    under: &BTreeMap<&'a [&'a String], u64>,
    stacks: &[Vec<&String>],
) -> &'a [&'a String] {
    let is_in_all =
        |frames: &[&String]| stacks.iter().all(|it| it.is_empty() || it.ends_with(frames));
    let busiest = under.iter().max_by_key(|(it, launches)| (!is_in_all(it), **launches, it.len()));
    outside(busiest.map_or(&[], |(frames, _)| frames), |function| function.ends_with("step"))
}

/// From the caller of the outermost such function on, if it has one.
fn outside<'a>(frames: &'a [&'a String], is_such: fn(&str) -> bool) -> &'a [&'a String] {
    let called = &frames[..frames.len().saturating_sub(1)];
    let is_inside = |frame: &&String| frame.split_once(" (").is_some_and(|it| is_such(it.0));
    &frames[called.iter().rposition(is_inside).map_or(0, |it| it + 1)..]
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
    }

    #[test]
    fn a_models_layers_do_not_name_its_step() {
        let model = [("attend:1 forward:2 forward:5 serve:8", 95), ("forward:6 serve:8", 5)];
        assert_line(&model, &[], "serve:8");
    }

    #[test]
    fn a_stack_that_was_cut_gets_its_callers_from_the_others() {
        let halves = [("attend:1 layer:2 model:3", 50), ("layer:7 model:3 main:4", 50)];
        assert_line(&halves, &[], "model:3 main:4");
    }

    #[test]
    fn a_line_with_two_callers_gets_neither_and_recursion_ends() {
        let others = [("layer:3 encode:4 main:9", 5), ("layer:3 decode:5 main:9", 5)];
        let deep = "add:1 norm:2 layer:3";
        assert_line(&[(deep, 90), others[0], others[1]], &[], deep);
        assert_line(&[("walk:1 walk:1 walk:1", 100)], &[], "walk:1 walk:1 walk:1");
    }
}
