//! Turns signatures and layouts into claims about `cuda.h`, and has a C++ compiler check them.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use graphwarden_core::event::CaptureMode;

use super::arguments::PointerList;
use super::{HostFunction, StreamCallback, *};

/// A C++ expression that has to be true.
pub type Claim = String;

macro_rules! constants {
    ($($ours:expr => $theirs:expr),*) => { vec![$(format!("{} == {}", $ours, $theirs)),*] };
}

macro_rules! layout {
    ($type:ty, $name:expr; $($($field:ident).+ $theirs:literal),*) => {
        $crate::cuda::abi::constants!(
            size_of::<$type>() => format!("sizeof({})", $name),
            $(std::mem::offset_of!($type, $($field).+) => format!("offsetof({}, {})", $name, $theirs)),*
        )
    };
}
pub(super) use constants;
pub(super) use layout;

const PATTERNS: &str = r#"
#include <cstddef>
#include <type_traits>
template <class... Ts> struct OneOf { template <class T> static constexpr bool fits = (std::is_same_v<T, Ts> || ...); };
template <size_t N> struct Sized { template <class T> static constexpr bool fits = sizeof(T) == N && !std::is_floating_point_v<T>; };
template <size_t N> struct Into {
    template <class T> static constexpr bool holds() {
        if constexpr (std::is_void_v<T> || std::is_same_v<T, char>) return true;
        // Of a structure, the shim may read only the start.
        else return std::is_scalar_v<T> ? sizeof(T) == N : sizeof(T) >= N;
    }
    template <class T> static constexpr bool fits = std::is_pointer_v<T> && holds<std::remove_cv_t<std::remove_pointer_t<T>>>();
};
template <class... Ps, class... Ts> constexpr bool takes(CUresult (*)(Ts...)) {
    if constexpr (sizeof...(Ps) == sizeof...(Ts)) return (Ps::template fits<Ts> && ...); else return false;
}
"#;

/// Gives one of `PATTERNS`.
pub trait Parameter {
    fn pattern() -> String;
}

macro_rules! parameters {
    ($($(<$generic:ident>)? [$($type:ty),*] => $pattern:tt;)*) => { $(parameters!(@each [$($generic)?] [$($type),*] $pattern);)* };
    (@each $generic:tt [$($type:ty),*] $pattern:tt) => { $(parameters!(@one $generic $type, $pattern);)* };
    (@one [$($generic:ident)?] $type:ty, ($($pattern:tt)*)) => {
        impl<$($generic)?> Parameter for $type {
            fn pattern() -> String {
                format!($($pattern)*)
            }
        }
    };
}

parameters! {
    [u8, u16, u32, i32, u64, usize, Device, Location, IpcHandle, Opaque, *const std::ffi::c_char] => ("Sized<{}>", size_of::<Self>());
    <T> [&T, &mut T, Option<&T>, Out<T>, Array<T>] => ("Into<{}>", size_of::<T>());
    [*const NodeHandle, *mut NodeHandle] => ("OneOf<CUgraphNode *, const CUgraphNode *>");
    [*const EdgeData, *mut EdgeData] => ("OneOf<CUgraphEdgeData *, const CUgraphEdgeData *>");
    [ContextHandle] => ("OneOf<CUcontext, CUgreenCtx>");
    [StreamHandle] => ("OneOf<CUstream>");
    [EventHandle] => ("OneOf<CUevent>");
    [FunctionHandle] => ("OneOf<CUfunction, CUkernel>");
    [ModuleHandle] => ("OneOf<CUmodule, CUlibrary>");
    [GraphHandle] => ("OneOf<CUgraph>");
    [NodeHandle] => ("OneOf<CUgraphNode>");
    [ExecHandle] => ("OneOf<CUgraphExec>");
    [PoolHandle] => ("OneOf<CUmemoryPool>");
    [CaptureMode] => ("OneOf<CUstreamCaptureMode>");
    [PointerList] => ("OneOf<void **>");
    [Option<HostFunction>] => ("OneOf<CUhostFn>");
    [Option<StreamCallback>] => ("OneOf<CUstreamCallback>");
}

/// With that macro, the header declares every version of a call under its exported name.
pub fn compile(folder: &Path, option: &str, source: &str) -> Result<String, String> {
    let mut compiler = Command::new("c++");
    compiler
        .args(["-std=c++17", "-w", "-D__CUDA_API_VERSION_INTERNAL", "-xc++", option, "-", "-I"])
        .arg(folder);
    let mut child = compiler
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || write!(input, "#include <cuda.h>\n{source}"));
        child.wait_with_output().unwrap()
    });
    let [out, errors] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    if output.status.success() { Ok(out) } else { Err(errors) }
}

pub fn check(folder: &Path, claims: &[Claim]) -> Result<String, String> {
    let asserts = claims.iter().map(|claim| format!("static_assert({claim}, \"{claim}\");\n"));
    compile(folder, "-fsyntax-only", &(PATTERNS.to_owned() + &String::from_iter(asserts)))
}
