#!/bin/bash
# Fills .gpu/ with what suite.py needs on a GPU machine that has no Rust toolchain and no network:
# the release binary, two Rust test binaries, llama.cpp and two versions of MLX. Bundles
# already there are kept.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
cd "$here/../.."
mkdir -p .gpu

cargo build --release --package graphwarden
strip --strip-debug -o .gpu/graphwarden "${CARGO_TARGET_DIR:-target}/release/graphwarden"
test_binary() {
  cargo test --package graphwarden --test "$@" --no-run --message-format=json-render-diagnostics |
    sed -n "s/.*\"executable\":\"\([^\"]*\/$1-[^\"]*\)\".*/\1/p"
}
# Its symbols stay, because the report of its crash must name a function.
strip --strip-debug -o .gpu/shared_cuda "$(test_binary shared_cuda)"
strip -o .gpu/generated "$(test_binary generated --release)"
[[ -f .gpu/llama.tar.xz ]] || "$here/peers/get-llama.sh" .gpu
[[ -f .gpu/mlx.tar.xz ]] || "$here/peers/get-mlx.sh" .gpu
[[ -f .gpu/mlx-0.32.1.tar.xz ]] || "$here/peers/get-mlx.sh" .gpu 0.32.1
du -sh .gpu
