#!/bin/bash
# build.sh [x86_64|aarch64]...: writes a wheel and a tarball for each into dist/, which run on glibc 2.28.
# It needs an x86-64 machine with micromamba, and takes the compilers from conda-forge.
set -euo pipefail
cd "$(dirname "$0")/../.."

export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}/dist
tools=${GRAPHWARDEN_TOOLCHAIN:-$CARGO_TARGET_DIR/toolchain}
# Unpinned, the solver can pair the compiler with another version's standard library.
[[ -x $tools/bin/maturin ]] || micromamba create -q -y -p "$tools" -c conda-forge maturin \
  rust{,-std-aarch64-unknown-linux-gnu}=1.94.0 gcc_impl_linux-{64,aarch64} sysroot_linux-{64,aarch64}=2.28
export PATH=$tools/bin:$PATH
export RUSTFLAGS="--remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo --remap-path-prefix=$PWD=."
version=$(cargo pkgid -p graphwarden | sed 's/.*[#@]//')
mkdir -p dist "$CARGO_TARGET_DIR"

(($#)) || set -- x86_64 aarch64
for arch; do
  target=$arch-unknown-linux-gnu
  # conda's compilers would have every binary look for its libraries in their own folder.
  sed -i 's/%{!static:-rpath [^}]*}//' "$tools/lib/gcc/$arch-conda-linux-gnu"/*/specs
  export "CARGO_TARGET_${arch^^}_UNKNOWN_LINUX_GNU_LINKER=$arch-conda-linux-gnu-gcc"
  # maturin refuses a binary that needs a later glibc. It does not look at the two inside it.
  maturin build --release --target "$target" --compatibility manylinux_2_28 --out dist
  built=$CARGO_TARGET_DIR/$target/release
  needs=$(find "$built/embedded-build/$target/embedded" -maxdepth 1 -name '*.so' -exec readelf -dV {} +)
  if grep -E 'R(UN)?PATH|GLIBC_2\.(29|[3-9][0-9])' <<<"$needs"; then
    echo "build.sh: an embedded library would not run on every machine" >&2
    exit 1
  fi

  name=graphwarden-$version-$arch-linux
  tar czf "dist/$name.tar.gz" --owner=0 --group=0 --transform "s,^,$name/," \
    README.md CHANGELOG.md LICENSE deploy docs include -C "$built" graphwarden
done
ls -l dist
