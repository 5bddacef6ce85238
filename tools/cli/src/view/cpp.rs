//! Takes demangled C++ names apart. Any text may be given, since names come from other programs.

use std::ops::Range;

pub const ANONYMOUS: &str = "(anonymous namespace)::";

/// A namespace, a class or a function, with what is between its angle brackets.
#[derive(Clone, Copy)]
pub struct Segment<'a> {
    pub name: &'a str,
    pub arguments: &'a str,
}

fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The characters that are inside no brackets, with the outermost brackets themselves.
fn outermost(text: &str) -> impl Iterator<Item = (usize, char)> {
    // Inside round brackets, `<` and `>` may be operators.
    let (mut round, mut angle) = (0usize, 0usize);
    text.char_indices().filter(move |&(_, c)| {
        let was_outside = round + angle == 0;
        match c {
            '(' | '{' => round += 1,
            ')' | '}' => round = round.saturating_sub(1),
            '<' if round == 0 => angle += 1,
            '>' if round == 0 => angle = angle.saturating_sub(1),
            _ => {}
        }
        was_outside || round + angle == 0
    })
}

fn split<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for (at, _) in outermost(text) {
        if at >= start && text[at..].starts_with(separator) {
            parts.push(&text[start..at]);
            start = at + separator.len();
        }
    }
    parts.push(&text[start..]);
    parts
}

/// The arguments of a template.
pub fn list(arguments: &str) -> Vec<&str> {
    split(arguments, ", ")
}

/// `a::b<int>(char)::c` is `a`, `b` with `int`, and `c`.
pub fn path(name: &str) -> Vec<Segment<'_>> {
    let segment = |text| {
        let mut brackets = outermost(text).filter(|(_, c)| "<>(".contains(*c));
        match (brackets.next(), brackets.next()) {
            (Some((open, '<')), Some((close, '>'))) => {
                Segment { name: &text[..open], arguments: text[open + 1..close].trim_end() }
            }
            (Some((open, '(')), _) if !text.starts_with("operator()") => {
                Segment { name: &text[..open], arguments: "" }
            }
            _ => Segment { name: text, arguments: "" },
        }
    };
    split(name, "::").into_iter().map(segment).collect()
}

/// A type or a function without its namespaces and arguments.
pub fn last_name(name: &str) -> &str {
    path(name).last().map_or(name, |segment| segment.name)
}

/// Its names and numbers, without namespaces and the numbers of lambdas.
pub fn words(name: &str) -> impl Iterator<Item = &str> {
    let paths = name.split(|c| !is_word_char(c) && !":#-".contains(c));
    let words = paths.filter_map(|path| path.rsplit(':').next());
    words.filter(|word| !word.is_empty() && !word.starts_with('#'))
}

/// Where a sentence has the names of templates, or names in an anonymous or PyTorch's namespace.
pub fn names_in(text: &str) -> Vec<Range<usize>> {
    let (mut names, mut start) = (Vec::new(), 0);
    while let Some(first) = text[start..].chars().next() {
        let rest = &text[start..];
        let Some(length) = name_length(rest) else { break };
        let name = &rest[..length];
        if name.contains('<') || name.contains(ANONYMOUS) || name.starts_with("at::native::") {
            names.push(start..start + length);
        }
        start += length.max(first.len_utf8());
    }
    names
}

/// Of the name that `text` begins with. `None` if its brackets are never closed.
fn name_length(text: &str) -> Option<usize> {
    let mut rest = text;
    loop {
        let segment = rest.trim_start_matches(ANONYMOUS);
        rest = segment.trim_start_matches(is_word_char);
        if rest.len() < segment.len() && rest.starts_with('<') {
            rest = &rest[outermost(rest).nth(1)?.0 + 1..];
        }
        match rest.strip_prefix("::") {
            Some(next) => rest = next,
            None => return Some(text.len() - rest.len()),
        }
    }
}
