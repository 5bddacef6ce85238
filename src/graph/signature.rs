//! Which of a kernel's parameters it may write through, and which are numbers, from its mangled name.

use cpp_demangle::{DemangleOptions, Symbol};

#[derive(Clone, Copy, PartialEq)]
pub enum ParameterType {
    ConstPointer,
    Pointer,
    /// A struct or an enum. It may still hold an address, as an integer may.
    Other,
    Integer,
    Float,
}

/// `None` for a name that carries no types, such as that of an `extern "C"` kernel.
pub fn parameter_types(mangled: &[u8]) -> Option<Vec<ParameterType>> {
    let symbol = Symbol::new(mangled.starts_with(b"_Z").then_some(mangled)?).ok()?;
    let signature = symbol.demangle(&DemangleOptions::new().no_return_type()).ok()?;
    // The parameter list is the last thing in it, so it is read backwards.
    let (mut types, mut depth) = (Vec::new(), 0usize);
    let list = signature.strip_suffix(')')?;
    let mut end = list.len();
    for (at, byte) in list.bytes().enumerate().rev() {
        match byte {
            b')' | b'>' | b']' | b'}' => depth += 1,
            b'(' | b',' if depth == 0 => {
                let parameter = list[at + 1..end].trim();
                types.extend((!parameter.is_empty()).then(|| type_of(parameter)));
                end = at;
                if byte == b'(' {
                    types.reverse();
                    return Some(types);
                }
            }
            b'(' | b'<' | b'[' | b'{' => depth = depth.checked_sub(1)?,
            _ => {}
        }
    }
    None
}

/// With its namespaces, and without its template's arguments. `None` if it is not mangled.
pub fn function_name(mangled: &[u8]) -> Option<String> {
    let symbol = Symbol::new(mangled.starts_with(b"_Z").then_some(mangled)?).ok()?;
    let name = symbol.demangle(&DemangleOptions::new().no_return_type().no_params()).ok()?;
    name.split('<').next().map(String::from)
}

/// Qualifiers follow what they qualify: `float const* restrict`.
fn type_of(parameter: &str) -> ParameterType {
    let is_qualifier = |word: &str| matches!(word, "const" | "volatile" | "restrict");
    let is_integer =
        |word: &str| matches!(word, "unsigned" | "signed" | "char" | "short" | "int" | "long");
    match parameter.rsplit_once('*') {
        Some((pointee, after)) if after.split_whitespace().all(is_qualifier) => {
            let mut qualifiers = pointee.rsplit([' ', '*']).take_while(|word| is_qualifier(word));
            match qualifiers.any(|word| word == "const") {
                true => ParameterType::ConstPointer,
                false => ParameterType::Pointer,
            }
        }
        _ if matches!(parameter, "float" | "double") => ParameterType::Float,
        _ if parameter.split(' ').all(is_integer) => ParameterType::Integer,
        _ => ParameterType::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(mangled: &str) -> Option<String> {
        let letter = |it: ParameterType| ['r', 'w', '-', 'i', 'f'][it as usize];
        parameter_types(mangled.as_bytes()).map(|all| all.into_iter().map(letter).collect())
    }

    #[test]
    fn constness_is_read_through_templates_and_substitutions() {
        let cases = [
            // gw::copy(const float*, float*, unsigned)
            ("_ZN2gw4copyEPKfPfj", "rwi"),
            // scale<double>(T, float, unsigned long long, int2)
            ("_Z5scaleIdEvT_fy4int2", "ffi-"),
            // add(const float*, const float*, float*, float*)
            ("_Z3addPKfS0_PfS1_", "rrww"),
            // cast<float, int>(const T*, U*)
            ("_Z4castIfiEvPKT_PT0_", "rw"),
            // pass<const float>(T*)
            ("_Z4passIKfEvPT_", "r"),
            // gather(const float**, float* const*, Pair<float*, int>)
            ("_Z6gatherPPKfPKPf4PairIS2_iE", "wr-"),
            // each<float*, const int*>(Args...)
            ("_Z4eachIJPfPKiEEvDpT_", "wr"),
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
