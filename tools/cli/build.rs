//! Builds the shim and the simulated driver, and lists the Python package, all of which the binary carries inside it.
//!
//! Stable cargo cannot depend on a cdylib, so this runs a second cargo with a target folder of
//! its own. They are optimised whatever the outer profile, since they run inside other programs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Rust entries for the Python files at or below `path`: each one's name inside `package`, and its bytes.
fn python_files(package: &Path, path: &Path) -> Vec<String> {
    if let Ok(folder) = path.read_dir() {
        let paths = folder.map(|entry| entry.expect("the package can be listed").path());
        return paths.flat_map(|path| python_files(package, &path)).collect();
    }
    let name = path.strip_prefix(package).expect("the walk stays inside");
    let is_python = path.extension().is_some_and(|it| it == "py");
    is_python.then(|| format!("({name:?}, include_bytes!({path:?})),")).into_iter().collect()
}

fn main() {
    let variable = |name: &str| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let root = PathBuf::from(variable("CARGO_MANIFEST_DIR")).join("../..");
    let target = variable("TARGET");
    let (profile, features) = match &*variable("PROFILE") {
        "debug" => ("embedded-dev", "graphwarden-shim/sabotage"),
        _ => ("embedded", ""),
    };
    // OUT_DIR is <profile>/build/<package>/out. Sharing the profile's folder saves check and test
    // builds from each building their own copy.
    let out = PathBuf::from(variable("OUT_DIR"));
    let shared = out
        .ancestors()
        .nth(3)
        .filter(|_| out.ancestors().nth(2).is_some_and(|up| up.ends_with("build")));
    let folder = shared.unwrap_or(&out).join("embedded-build");

    let status = Command::new(variable("CARGO"))
        .args(["build", "-p", "graphwarden-shim", "-p", "graphwarden-sim"])
        .args(["--profile", profile, "--features", features, "--target", &target])
        .arg("--target-dir")
        .arg(&folder)
        .current_dir(&root)
        // Under clippy this names the linter, which the outer run already applies.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CARGO_BUILD_BUILD_DIR")
        .status()
        .expect("cargo can be started");
    assert!(status.success(), "building the shim and the simulated driver failed");

    for library in ["libgraphwarden_shim.so", "libgraphwarden_sim.so"] {
        let built = folder.join(&target).join(profile).join(library);
        std::fs::copy(&built, out.join(library))
            .unwrap_or_else(|error| panic!("{}: {error}", built.display()));
    }
    let python = root.join("python");
    let parts = ["sitecustomize.py", "graphwarden"];
    let mut files = parts.map(|part| python_files(&python, &python.join(part))).concat();
    files.sort();
    std::fs::write(out.join("python.rs"), format!("&[{}]", files.concat()))
        .expect("the output folder can be written");

    for input in ["Cargo.toml", "Cargo.lock", "src", "shim", "tools/sim", "python/graphwarden"] {
        println!("cargo:rerun-if-changed={}", root.join(input).display());
    }
}
