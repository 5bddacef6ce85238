#!/bin/bash
# emulate.sh [TEST_FILTER]...: runs the interception tests against the aarch64 tarball that build.sh made.
# It needs qemu-aarch64-static, and Linux 6.7 for a binfmt_misc of its own.
set -euo pipefail
cd "$(dirname "$0")/../.."

tools=${GRAPHWARDEN_TOOLCHAIN:-${CARGO_TARGET_DIR:-$PWD/target}/dist/toolchain}
tests=$(cargo test --test e2e --no-run --message-format=json-render-diagnostics |
  sed -n 's/.*"executable":"\([^"]*\/e2e-[^"]*\)".*/\1/p')
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tar xzf dist/graphwarden-*-aarch64-linux.tar.gz -C "$work" --strip-components=1
printf '#!/bin/sh\nexec "%s" "$@"\n' "$tools/bin/aarch64-conda-linux-gnu-gcc" > "$work/cc"
chmod +x "$work/cc"
sysroot=$tools/aarch64-conda-linux-gnu/sysroot
# Every distribution has this library, but the sysroot holds glibc alone.
cp "$("$work/cc" -print-file-name=libgcc_s.so.1)" "$sysroot/lib64/"

# An ELF file whose machine field, at byte 18, says aarch64.
rule=":aarch64:M:18:\\xb7\\x00::$(command -v qemu-aarch64-static):"
register='mount -t binfmt_misc none /proc/sys/fs/binfmt_misc && printf %s "$0" > /proc/sys/fs/binfmt_misc/register && exec "$@"'
(($#)) || set -- interception::
PATH=$work:$PATH GRAPHWARDEN_UNDER_TEST=$work/graphwarden QEMU_LD_PREFIX=$sysroot \
  unshare --map-root-user --mount sh -c "$register" "$rule" "$tests" "$@"
