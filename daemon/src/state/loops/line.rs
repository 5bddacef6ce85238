//! The line that a loop is named by, from samples of its launches' stacks.

use std::collections::BTreeMap;

/// A loop's own line has this share of its launches under it.
const MOST_LAUNCHES: f64 = 0.8;
const MOST_ADDED_CALLERS: usize = 8;

/// The innermost frame that most operations are under, and its callers. The lines that launch graphs
/// share the `graphed` ones.
pub fn shared_frames(sampled: &[(Vec<String>, u64)], graphed: f64) -> Vec<String> {
    let of_a_graph =
        graphed as u64 / sampled.iter().filter(|(_, eager)| *eager == 0).count().max(1) as u64;
    let stacks = with_callers(sampled);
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
    // The step may be several lines of the loop, or a backward pass on a thread without frames.
    let busiest = || under.iter().max_by_key(|(frames, launches)| (**launches, frames.len()));
    let found = shared.max_by_key(|(frames, _)| frames.len()).or_else(busiest);
    let shown = sampled.iter().map(|(frames, _)| frames.len()).max().unwrap_or(0);
    found.into_iter().flat_map(|(frames, _)| frames.iter().copied().take(shown)).cloned().collect()
}

/// A stack has only its innermost frames, so a deep one lacks the lines that it shares with the others.
/// It gets those where all samples agree on its outermost line's caller.
fn with_callers(sampled: &[(Vec<String>, u64)]) -> Vec<Vec<&String>> {
    let mut callers = BTreeMap::new();
    for pair in sampled.iter().flat_map(|(frames, _)| frames.windows(2)) {
        callers.entry(&pair[0]).or_insert(Some(&pair[1])).take_if(|it| **it != pair[1]);
    }
    let caller_of = |line: &&String| *callers.get(*line)?;
    let stacks = sampled.iter().map(|(frames, _)| {
        let added = std::iter::successors(frames.last(), caller_of).skip(1);
        frames.iter().chain(added.take(MOST_ADDED_CALLERS)).collect()
    });
    stacks.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(sampled: &[(&str, u64)]) -> String {
        let frames = |text: &str| text.split_whitespace().map(String::from).collect();
        let sampled = Vec::from_iter(sampled.iter().map(|&(text, count)| (frames(text), count)));
        shared_frames(&sampled, 0.0).join(" ")
    }

    #[test]
    fn a_training_step_is_not_named_by_its_forward_pass_where_the_stacks_overlap() {
        let (backward, update) = (("", 60), ("update step loop", 5));
        assert_eq!(line(&[backward, ("forward step loop", 35), update]), "step loop");
        assert_eq!(line(&[backward, ("layer forward step", 35), update]), "step loop");
        let deep = [("attention layer forward", 30), ("head forward step", 5)];
        assert_eq!(line(&[backward, deep[0], deep[1], update]), "step loop");
    }

    #[test]
    fn a_line_with_two_callers_gets_neither_and_recursion_ends() {
        let others = [("layer encode loop", 5), ("layer decode loop", 5)];
        assert_eq!(line(&[("add norm layer", 90), others[0], others[1]]), "add norm layer");
        assert_eq!(line(&[("walk walk walk", 100)]), "walk walk walk");
    }
}
