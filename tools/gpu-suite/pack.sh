#!/bin/bash
# Fills .gpu/ with what suite.py needs on a GPU machine that has no Rust toolchain and no network:
# the stripped release binary, llama.cpp and MLX. Bundles that are already there are kept.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
cd "$here/../.."
mkdir -p .gpu

cargo build --release --package graphwarden
strip -o .gpu/graphwarden "${CARGO_TARGET_DIR:-target}/release/graphwarden"
[[ -f .gpu/llama.tar.xz ]] || "$here/peers/get-llama.sh" .gpu
[[ -f .gpu/mlx.tar.xz ]] || "$here/peers/get-mlx.sh" .gpu
du -sh .gpu
