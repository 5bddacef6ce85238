//! Holds every signature and layout that the shim relies on against NVIDIA's `cuda.h`, by having a C++
//! compiler check them. `GRAPHWARDEN_CUDA_HEADERS` lists folders that hold one, as `PATH` does.

use std::collections::{BTreeSet, HashSet};
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use graphwarden_core::event::CaptureMode;

use super::arguments::PointerList;
use super::callback::{HostFunction, StreamCallback};
use super::cuda::*;
use super::{cuda, driver, nodes, replay, table};

/// A C++ expression that has to be true.
pub type Claim = String;

macro_rules! constants {
    ($($ours:expr => $theirs:expr),*) => { vec![$(format!("{} == {}", $ours, $theirs)),*] };
}

macro_rules! layout {
    ($type:ty, $name:expr; $($($field:ident).+ $theirs:literal),*) => {
        $crate::boundary::abi::constants!(
            size_of::<$type>() => format!("sizeof({})", $name),
            $(std::mem::offset_of!($type, $($field).+) => format!("offsetof({}, {})", $name, $theirs)),*
        )
    };
}
pub(super) use {constants, layout};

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
    [CaptureMode] => ("OneOf<CUstreamCaptureMode>");
    [PointerList] => ("OneOf<void **>");
    [Option<HostFunction>] => ("OneOf<CUhostFn>");
    [Option<StreamCallback>] => ("OneOf<CUstreamCallback>");
}

/// With that macro, the header declares every version of a call under its exported name.
fn compile(folder: &Path, option: &str, source: &str) -> Result<String, String> {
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

fn check(folder: &Path, claims: &[Claim]) -> Result<String, String> {
    let asserts = claims.iter().map(|claim| format!("static_assert({claim}, \"{claim}\");\n"));
    compile(folder, "-fsyntax-only", &(PATTERNS.to_owned() + &String::from_iter(asserts)))
}

#[test]
fn signatures_and_layouts_are_those_of_nvidias_headers() {
    let Some(folders) = std::env::var_os("GRAPHWARDEN_CUDA_HEADERS") else {
        assert!(std::env::var_os("GRAPHWARDEN_SKIP_NOTHING").is_none());
        // The test harness would hide `eprintln!`.
        return writeln!(std::io::stderr(), "skipped a test, since there is no cuda.h to check by")
            .unwrap();
    };
    assert!(driver::symbols().iter().any(|symbol| symbol.name == c"cuGraphGetNodes"));
    let of_replay = replay::symbols();
    let symbols = Vec::from_iter(
        table::all().map(|hook| &hook.symbol).chain(driver::symbols()).chain(&of_replay),
    );
    let mut unchecked =
        BTreeSet::from_iter(symbols.iter().map(|symbol| symbol.name.to_str().unwrap()));
    for folder in std::env::split_paths(&folders) {
        let header = compile(&folder, "-E", "").unwrap();
        let words =
            HashSet::<_>::from_iter(header.split(|c: char| !c.is_alphanumeric() && c != '_'));
        let mut claims = [cuda::layouts::claims(), nodes::layouts::claims()].concat();
        for symbol in &symbols {
            let name = symbol.name.to_str().unwrap();
            if words.contains(name) {
                claims.push(format!("takes<{}>({name})", (symbol.parameters)().join(", ")));
                unchecked.remove(name);
            }
        }
        println!("{}: {} claims", folder.display(), claims.len());
        check(&folder, &claims).unwrap_or_else(|errors| panic!("{}: {errors}", folder.display()));
        for wrong in [
            "takes<OneOf<CUstream>, OneOf<CUevent>>(cuEventRecord)",
            "takes<Into<4>>(cuCtxGetCurrent)",
        ] {
            assert!(check(&folder, &[wrong.into()]).is_err(), "{wrong}");
        }
    }
    assert_eq!(unchecked, BTreeSet::new(), "no header declares these");
}
