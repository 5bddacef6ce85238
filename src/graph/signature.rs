//! Which of a kernel's parameters it may write through, from its mangled name.

use cpp_demangle::{DemangleOptions, Symbol};

/// For each parameter, whether it points to something that is not `const`. `None` for a name
/// that carries no types, such as that of an `extern "C"` kernel.
pub fn writable_parameters(mangled: &[u8]) -> Option<Vec<bool>> {
    let symbol = Symbol::new(mangled.starts_with(b"_Z").then_some(mangled)?).ok()?;
    let signature = symbol.demangle(&DemangleOptions::new().no_return_type()).ok()?;
    // The parameter list is the last thing in it, so it is read backwards.
    let (mut writable, mut depth) = (Vec::new(), 0usize);
    let list = signature.strip_suffix(')')?;
    let mut end = list.len();
    for (at, byte) in list.bytes().enumerate().rev() {
        match byte {
            b')' | b'>' | b']' | b'}' => depth += 1,
            b'(' | b',' if depth == 0 => {
                let parameter = list[at + 1..end].trim();
                writable.extend((!parameter.is_empty()).then(|| is_writable(parameter)));
                end = at;
                if byte == b'(' {
                    writable.reverse();
                    return Some(writable);
                }
            }
            b'(' | b'<' | b'[' | b'{' => depth = depth.checked_sub(1)?,
            _ => {}
        }
    }
    None
}

/// Qualifiers follow what they qualify: `float const* restrict`.
fn is_writable(parameter: &str) -> bool {
    let is_qualifier = |word: &str| matches!(word, "const" | "volatile" | "restrict");
    parameter.rsplit_once('*').is_some_and(|(pointee, after)| {
        let mut qualifiers = pointee.rsplit([' ', '*']).take_while(|word| is_qualifier(word));
        after.split_whitespace().all(is_qualifier) && !qualifiers.any(|word| word == "const")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(mangled: &str) -> Option<String> {
        writable_parameters(mangled.as_bytes())
            .map(|all| all.iter().map(|&w| if w { 'w' } else { '-' }).collect())
    }

    #[test]
    fn constness_is_read_through_templates_and_substitutions() {
        let cases = [
            // gw::copy(const float*, float*, unsigned)
            ("_ZN2gw4copyEPKfPfj", "-w-"),
            // add(const float*, const float*, float*, float*)
            ("_Z3addPKfS0_PfS1_", "--ww"),
            // cast<float, int>(const T*, U*)
            ("_Z4castIfiEvPKT_PT0_", "-w"),
            // pass<const float>(T*)
            ("_Z4passIKfEvPT_", "-"),
            // gather(const float**, float* const*, Pair<float*, int>)
            ("_Z6gatherPPKfPKPf4PairIS2_iE", "w--"),
            // each<float*, const int*>(Args...)
            ("_Z4eachIJPfPKiEEvDpT_", "w-"),
            ("_Z4nonev", ""),
        ];
        for (mangled, expected) in cases {
            assert_eq!(pattern(mangled).as_deref(), Some(expected), "{mangled}");
        }
    }

    #[test]
    fn names_without_types_say_nothing() {
        assert_eq!([pattern("gw_copy"), pattern("f"), pattern("_Zbroken")], [None, None, None]);
    }
}
