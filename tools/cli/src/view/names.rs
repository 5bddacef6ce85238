//! Kernels and functions as a person would say them. JSON, baselines and the merging of findings go
//! by the full names, so only the views shorten them.

use std::collections::{BTreeMap, BTreeSet};

use graphwarden_daemon::abridged;
use graphwarden_daemon::finding::Finding;
use graphwarden_daemon::finding::churn::Change;

use super::cpp::{self, Segment};

/// A kernel's name, and a frame's function, of up to this many bytes is readable as it is.
const READABLE_KERNEL: usize = 32;
const READABLE_FUNCTION: usize = 48;
/// Functions that only their namespace or their first template argument tells apart.
const GENERIC: [&str; 5] = ["kernel", "Kernel", "Kernel2", "device_kernel", "globalKernel"];
/// PyTorch's functors that only wrap the one that says what a kernel does.
const WRAPPERS: [&str; 3] = ["AUnaryFunctor", "BUnaryFunctor", "BinaryFunctor"];
/// What PyTorch puts round the name of an operation.
const PREFIXES: [&str; 3] = ["CUDAFunctorOnSelf_", "CUDAFunctorOnOther_", "CUDAFunctor_"];
const SUFFIXES: [&str; 9] = [
    "_kernel_cuda",
    "_kernel_impl",
    "_kernel",
    "_cuda_out",
    "_functor",
    "CUDAKernelImpl",
    "KernelImpl",
    "Functor",
    "Ops",
];

/// `elementwise add`, `mul_mat_vec_q`, `binary_vv<Add>`.
pub fn kernel(name: &str) -> String {
    let name = name.replace(cpp::ANONYMOUS, "").replace("at::native::", "");
    let path = cpp::path(&name);
    let Some(&Segment { name: function, arguments }) = path.last() else { return name };
    let is_readable = name.len() <= READABLE_KERNEL || arguments.is_empty();
    let first = cpp::list(arguments).into_iter().next().unwrap_or_default();
    match pytorch_operation(function, arguments) {
        Some(operation) => operation,
        None if is_readable || function.is_empty() => name.clone(),
        None if GENERIC.contains(&function) => match cpp::last_name(first) {
            named if named.len() > READABLE_KERNEL / 2 => named.into(),
            _ => Vec::from_iter(path.iter().map(|segment| segment.name)).join("::"),
        },
        // ggml passes the operation as a function, and MLX as one of its types.
        None if first.starts_with('&') || first.starts_with("mlx::") => {
            format!("{function}<{}>", cpp::last_name(first.trim_start_matches('&')))
        }
        None => function.into(),
    }
}

/// PyTorch has a few kernels for all of its elementwise work, reductions and lists of tensors.
fn pytorch_operation(function: &str, arguments: &str) -> Option<String> {
    let family = match function {
        "reduce_kernel" => "reduce",
        "multi_tensor_apply_kernel" => return foreach_operation(arguments),
        _ if function.contains("elementwise_") => "elementwise",
        _ => return None,
    };
    let mut words = cpp::words(arguments).filter(|word| !word.starts_with("gpu_"));
    Some(format!("{family} {}", words.find_map(operation)?))
}

/// Its arguments are the tensors, a functor, and for the functors that apply another, that one.
fn foreach_operation(arguments: &str) -> Option<String> {
    let names = Vec::from_iter(cpp::list(arguments).into_iter().map(cpp::last_name));
    let name = match names[..] {
        [_, outer, "multiplies", ..] if outer.starts_with("PointwiseOp") => "addcmul",
        [_, outer, "divides", ..] if outer.starts_with("PointwiseOp") => "addcdiv",
        [_, outer, inner, ..] if outer.contains("aryOp") => inner,
        [_, functor, ..] => functor,
        _ => return None,
    };
    Some(format!("foreach {}", operation(name).unwrap_or_else(|| snake_case(name))))
}

fn operation(word: &str) -> Option<String> {
    let prefixed = PREFIXES.iter().find_map(|prefix| word.strip_prefix(prefix));
    let bare = prefixed.or_else(|| SUFFIXES.iter().find_map(|suffix| word.strip_suffix(suffix)))?;
    (!WRAPPERS.contains(&word)).then(|| snake_case(bare.trim_start_matches("direct_")))
}

fn snake_case(name: &str) -> String {
    let befores = std::iter::once(' ').chain(name.chars());
    let letters = befores.zip(name.chars()).flat_map(|(before, letter)| {
        let gap = (before.is_lowercase() && letter.is_uppercase()).then_some('_');
        gap.into_iter().chain(letter.to_lowercase())
    });
    letters.collect()
}

/// A frame, `function (place)`, with a long C++ or Rust function cut to its class and its name.
pub fn frame(frame: &str) -> String {
    let Some((function, place)) = frame.rsplit_once(" (") else { return frame.into() };
    let function = function.replace(cpp::ANONYMOUS, "");
    let is_readable = function.len() <= READABLE_FUNCTION && !function.contains("{lambda");
    if is_readable || place.contains(".py:") || !function.contains("::") {
        return format!("{function} ({place}");
    }
    let mut path = Vec::from_iter(cpp::path(&function).into_iter().map(|segment| {
        // Rust's `<Type as Trait>::method`.
        let own_type = || cpp::last_name(segment.arguments.split(" as ").next().unwrap_or(""));
        if segment.name.is_empty() { own_type() } else { segment.name }
    }));
    let is_closure = |name: &&str| name.starts_with("{lambda") || name.contains("{closure");
    let closure = path.iter().position(is_closure).filter(|&at| at > 0);
    path.truncate(closure.unwrap_or(path.len()));
    let name = path[path.len().saturating_sub(2)..].join("::");
    format!("{}{name} ({place}", if closure.is_some() { "a lambda in " } else { "" })
}

/// The short names of kernels that are shown together. Different kernels get different ones.
pub struct ShortNames(BTreeMap<String, String>);

impl ShortNames {
    pub fn of_finding(finding: &Finding) -> Self {
        let (operations, changes) = (finding.operations.iter(), finding.differences.iter());
        let kernels = operations.clone().flat_map(|it| &it.kernel);
        let sentences = [&finding.summary, &finding.cause, &finding.cost, &finding.action];
        Self::new(
            kernels.chain(changes.clone().flat_map(|it| &it.kernel)),
            (sentences.into_iter().chain(operations.map(|it| &it.what)))
                .chain(changes.map(|it| &it.what)),
        )
    }

    pub fn of_changes(changes: &[Change]) -> Self {
        Self::new(changes.iter().flat_map(|it| &it.kernel), changes.iter().map(|it| &it.what))
    }

    fn new<'a>(
        kernels: impl Iterator<Item = &'a String>,
        sentences: impl Iterator<Item = &'a String>,
    ) -> Self {
        let named = sentences.flat_map(|text| cpp::names_in(text).into_iter().map(|at| &text[at]));
        let mut alike = BTreeMap::<String, BTreeSet<&str>>::new();
        for name in kernels.map(String::as_str).chain(named) {
            alike.entry(kernel(name)).or_default().insert(name);
        }
        let mut names = BTreeMap::new();
        for (short, all) in alike {
            // Some findings have one kernel both in full and abridged.
            let is_repeat = |name| all.iter().any(|&it| it != name && abridged(it) == name);
            let distinct = Vec::from_iter(all.iter().copied().filter(|&name| !is_repeat(name)));
            let told =
                distinct.iter().map(|&name| (name.into(), told_apart(&short, name, &distinct)));
            names.extend(told);
        }
        Self(names)
    }

    pub fn kernel(&self, name: &str) -> String {
        self.0.get(name).cloned().unwrap_or_else(|| kernel(name))
    }

    /// A sentence with the kernels in it shortened.
    pub fn sentence(&self, text: &str) -> String {
        let mut shortened = text.to_owned();
        for range in cpp::names_in(text).into_iter().rev() {
            shortened.replace_range(range.clone(), &self.kernel(&text[range]));
        }
        shortened
    }
}

/// The same for a sentence that stands alone.
pub fn sentence(text: &str) -> String {
    ShortNames(BTreeMap::new()).sentence(text)
}

/// `short`, and the words in which `name` first differs from each of the others that are called so.
fn told_apart(short: &str, name: &str, alike: &[&str]) -> String {
    let own = Vec::from_iter(cpp::words(name));
    let differs_at = |other: &&str| {
        let others = cpp::words(other).map(Some).chain(std::iter::repeat(None));
        own.iter().zip(others).position(|(&word, other)| Some(word) != other)
    };
    let places = alike.iter().filter(|&&other| other != name).map(differs_at);
    match places.collect::<Option<BTreeSet<usize>>>() {
        Some(places) if places.is_empty() => short.into(),
        Some(places) => {
            format!("{short}<…{}…>", Vec::from_iter(places.iter().map(|&at| own[at])).join("…"))
        }
        None => name.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(scalar: &str) -> String {
        format!(
            "at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<{scalar}>, std::array<char*, (unsigned long)3> >"
        )
    }

    #[test]
    fn a_kernel_is_called_by_what_it_does() {
        for (name, short) in [
            (&*add("float"), "elementwise add"),
            (&abridged(&add("float")), "elementwise add"),
            (
                "at::native::elementwise_kernel<128, 2, at::native::gpu_kernel_impl_nocast<at::native::BinaryFunctor<long, long, bool, at::native::(anonymous namespace)::CompareEqFunctor<long> > >(at::TensorIteratorBase&)::{lambda(int)#1}>",
                "elementwise compare_eq",
            ),
            (
                "at::native::unrolled_elementwise_kernel<at::native::direct_copy_kernel_cuda(at::TensorIteratorBase&)::{lambda()#3}::operator()() const::{lambda(bool)#1}, 4>",
                "elementwise copy",
            ),
            (
                "at::native::reduce_kernel<512, 1, at::native::ReduceOp<float, at::native::MeanOps<float, float>, 4> >",
                "reduce mean",
            ),
            (
                "at::native::(anonymous namespace)::multi_tensor_apply_kernel<TensorListMetadata<1>, UnaryOpFunctor<float, 1, 1, 0>, at::native::Sqrt<float> >",
                "foreach sqrt",
            ),
            (
                "(anonymous namespace)::softmax_warp_forward<c10::Half, c10::Half, float, 4, true>",
                "softmax_warp_forward",
            ),
            (
                "cutlass::Kernel2<cutlass_80_simt_sgemm_64x64_8x5_nt_align1>",
                "cutlass_80_simt_sgemm_64x64_8x5_nt_align1",
            ),
            ("internal::gemvx::kernel<int, int, float, false, 6>", "internal::gemvx::kernel"),
            ("mlx::core::cu::binary_vv<mlx::core::cu::Add, float, float, 4>", "binary_vv<Add>"),
            ("k_bin_bcast<&_INTERNAL_472f90d8::op_add, float, float>", "k_bin_bcast<op_add>"),
        ] {
            assert_eq!(kernel(name), short);
        }
        for name in ["", "scale<float>", "triton_poi_fused_add_mul_relu_view_0", "é<<(", ">::<"] {
            assert_eq!(kernel(name), name);
        }
    }

    #[test]
    fn kernels_that_are_shown_together_keep_what_sets_them_apart() {
        let what = format!("it took the place of kernel {}; 2 launches", add("c10::Half"));
        let names = ShortNames::new([add("float")].iter(), [&what].into_iter());
        assert_eq!(names.kernel(&add("float")), "elementwise add<…float…>");
        assert_eq!(
            names.sentence(&what),
            "it took the place of kernel elementwise add<…Half…>; 2 launches"
        );

        let all = ["8, 1, false", "8, 4, false", "2, 4, false", "8, 4, false*", "8, 4"]
            .map(|arguments| format!("mul_mat_vec_q<(ggml_type)0, float, {arguments}>"));
        let names = ShortNames::new(all.iter(), [].into_iter());
        assert_eq!(BTreeSet::from_iter(all.iter().map(|it| names.kernel(it))).len(), all.len());
    }

    #[test]
    fn one_kernel_in_two_spellings_has_one_name() {
        let both = [add("float"), abridged(&add("float"))];
        let names = ShortNames::new(both.iter(), [].into_iter());
        assert_eq!(both.map(|it| names.kernel(&it)), ["elementwise add"; 2]);
    }

    #[test]
    fn other_words_of_a_sentence_stay() {
        for text in ["if n<3 or m>4", "<Color.RED: 1> at capture", "thread 7 (suite::tests::one)"] {
            assert_eq!(sentence(text), text);
        }
    }

    #[test]
    fn a_long_frame_keeps_its_class_its_function_and_its_place() {
        for (long, short) in [
            (
                "c10::cuda::CUDACachingAllocator::Native::DeviceCachingAllocator::free (libc10.so+0x1d)",
                "DeviceCachingAllocator::free (libc10.so+0x1d)",
            ),
            ("(anonymous namespace)::step (a.cu:4)", "step (a.cu:4)"),
            ("run(int)::{lambda(std::string)#1}::operator() (a.cu:4)", "a lambda in run (a.cu:4)"),
            (
                "<engine::cache::Graphs<T> as core::ops::Drop>::drop (cache.rs:9)",
                "Graphs::drop (cache.rs:9)",
            ),
        ] {
            assert_eq!(frame(long), short);
        }
        for same in ["<module> (/a (1)/b.py:3)", "libx.so+0x10", "Model::step (model.cu:8)"] {
            assert_eq!(frame(same), same);
        }
    }
}
