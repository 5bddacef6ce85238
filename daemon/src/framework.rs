//! Tells a process's framework from the names of its kernels. That chooses a finding's advice,
//! and leaves PyTorch's frozen values to the Python package.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framework {
    Ggml,
    Mlx,
    PyTorch,
    /// PyTorch with kernels that `torch.compile` generated.
    Inductor,
    Vllm,
    Xla,
    CuPy,
}

impl Framework {
    pub const ALL: &[Self] =
        &[Self::Ggml, Self::Mlx, Self::PyTorch, Self::Inductor, Self::Vllm, Self::Xla, Self::CuPy];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ggml => "llama.cpp/ggml",
            Self::Mlx => "MLX",
            Self::PyTorch => "PyTorch",
            Self::Inductor => "torch.compile",
            Self::Vllm => "vLLM",
            Self::Xla => "JAX/XLA",
            Self::CuPy => "CuPy",
        }
    }

    pub fn is_cupy_kernel(mangled_name: &str) -> bool {
        mangled_name.starts_with("cupy_")
    }
}

/// What the kernel names seen so far have shown.
#[derive(Default)]
pub struct FrameworkHints {
    ggml: bool,
    mlx: bool,
    aten: bool,
    inductor: bool,
    vllm: bool,
    cupy: bool,
    /// XLA's kernels have plain names that anyone could choose, so one kind alone proves nothing.
    xla: [bool; XLA_KINDS.len()],
}

const XLA_KINDS: [fn(&str) -> bool; 4] = [
    |name| name.starts_with("_ZN15stream_executor3gpu"),
    |name| is_xla_fusion(name, "loop_"),
    |name| is_xla_fusion(name, "input_"),
    |name| name.starts_with("gemm_fusion_dot"),
];

impl FrameworkHints {
    pub fn see(&mut self, mangled_kernel_name: &str) {
        let name = mangled_kernel_name;
        self.ggml |= names_ggml_type(name);
        self.mlx |= name.starts_with("_ZN3mlx4core");
        self.aten |= name.starts_with("_ZN2at6native");
        self.inductor |= is_inductor(name);
        self.vllm |= name.starts_with("_ZN4vllm");
        self.cupy |= Framework::is_cupy_kernel(name);
        for (seen, is_kind) in self.xla.iter_mut().zip(XLA_KINDS) {
            *seen |= is_kind(name);
        }
    }

    pub fn shows_pytorch(&self) -> bool {
        self.aten || self.inductor
    }

    pub fn shows_cupy(&self) -> bool {
        self.cupy
    }

    /// `None` also where unrelated frameworks share the process, since either may own the graphs.
    pub fn framework(&self) -> Option<Framework> {
        let mut shown = [
            self.ggml.then_some(Framework::Ggml),
            self.mlx.then_some(Framework::Mlx),
            self.built_on_pytorch(),
            (self.xla.iter().filter(|&&seen| seen).count() > 1).then_some(Framework::Xla),
            self.cupy.then_some(Framework::CuPy),
        ]
        .into_iter()
        .flatten();
        shown.next().filter(|_| shown.next().is_none())
    }

    /// The outermost layer, which is the one that captures.
    fn built_on_pytorch(&self) -> Option<Framework> {
        if !self.shows_pytorch() {
            // A program that only borrows vLLM's kernels has none of its options.
            None
        } else if self.vllm {
            Some(Framework::Vllm)
        } else if self.inductor {
            Some(Framework::Inductor)
        } else {
            Some(Framework::PyTorch)
        }
    }
}

/// ggml's kernels have no namespace, but their signatures name its types.
fn names_ggml_type(name: &str) -> bool {
    // A mangled identifier follows its length.
    name.starts_with("_Z")
        && name
            .match_indices("ggml_")
            .any(|(at, _)| name[..at].ends_with(|c: char| c.is_ascii_digit()))
}

/// Such as `triton_poi_fused_add_0`, where `poi` is short for the kernel's category.
fn is_inductor(name: &str) -> bool {
    let rest = name.strip_prefix("triton_").and_then(|rest| rest.get(3..));
    rest.is_some_and(|rest| rest.starts_with("_fused_"))
}

/// Such as `loop_select_fusion_2`: a kind, at least one operation, and perhaps a number.
fn is_xla_fusion(name: &str, kind: &str) -> bool {
    let unnumbered = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
    unnumbered.strip_prefix(kind).is_some_and(|rest| rest.ends_with("_fusion"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GGML: &str = "_Z18flash_attn_ext_vecILi64ELi1EL9ggml_type1ELS0_1ELb0EEvPKcS2_";
    const MLX: &str = "_ZN3mlx4core2cu7softmaxIffLi64ELi4EEEvPKT_PS3_i";
    const ATEN: &str = "_ZN2at6native29vectorized_elementwise_kernelILi2ENS0_11FillFunctorIlEE";
    const INDUCTOR: &str = "triton_poi_fused_add_relu_0";
    const VLLM: &str =
        "_ZN4vllm15rms_norm_kernelIN3c108BFloat16ELi1ELi4ELb0EEEvPT_PKS3_lllllS6_lfii";
    const CUPY: &str = "cupy_multiply__float32_float_float32";

    fn framework(names: &[&str]) -> Option<Framework> {
        let mut hints = FrameworkHints::default();
        names.iter().for_each(|name| hints.see(name));
        hints.framework()
    }

    #[test]
    fn distinctive_names_give_the_framework_away_among_ordinary_ones() {
        for (name, expected) in [
            (GGML, Framework::Ggml),
            (MLX, Framework::Mlx),
            (ATEN, Framework::PyTorch),
            (INDUCTOR, Framework::Inductor),
            (CUPY, Framework::CuPy),
        ] {
            assert_eq!(framework(&["add", name, "softmax"]), Some(expected));
        }
    }

    #[test]
    fn look_alikes_give_no_framework_even_together() {
        let names = [
            "",
            "add",
            "softmax",
            "fusion",
            "fusion_1",
            "loop_fusion",
            "input_fusion_2",
            "loop_add_fusion_kernel",
            "gemm_fusion",
            "triton_matmul",
            "triton_fused_add",
            "triton_éé_fused_",
            "occupy_sms",
            "ggml_like",
            "_Z3addPfS_",
            "_Z12rms_norm_f32PKfPfif",
            "_Z14like_ggml_normPf",
            "_ZN3mlx5otherEv",
            "_ZN3cat6native3addEv",
            "_ZN5vllms3addEv",
            "_ZN7cutlass7Kernel2I50cutlass_80_tensorop_s1688gemm_64x64_32x6_nn_align4EEvNT_6ParamsE",
        ];
        assert_eq!(framework(&names), None);
        for name in names {
            assert_eq!(framework(&[name]), None, "{name}");
            assert_eq!(framework(&[name, "input_reduce_fusion"]), None, "{name}");
        }
    }

    #[test]
    fn xla_takes_two_kinds_of_name() {
        assert_eq!(framework(&["loop_add_fusion", "loop_select_fusion_2"]), None);
        for other in ["input_reduce_fusion", "gemm_fusion_dot_1", "_ZN15stream_executor3gpu1fEv"] {
            assert_eq!(
                framework(&["loop_select_fusion_2", other]),
                Some(Framework::Xla),
                "{other}"
            );
        }
    }

    #[test]
    fn the_outermost_layer_on_pytorch_wins_in_any_order() {
        assert_eq!(framework(&[ATEN, INDUCTOR, ATEN]), Some(Framework::Inductor));
        assert_eq!(framework(&[VLLM, INDUCTOR, ATEN]), Some(Framework::Vllm));
        assert_eq!(framework(&[ATEN, VLLM]), Some(Framework::Vllm));
    }

    #[test]
    fn borrowed_kernels_and_unrelated_frameworks_give_none() {
        assert_eq!(framework(&[VLLM]), None);
        assert_eq!(framework(&[ATEN, CUPY]), None);
        assert_eq!(framework(&[GGML, MLX, ATEN]), None);
    }
}
