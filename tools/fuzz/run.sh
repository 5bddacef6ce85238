#!/bin/bash
# run.sh recording|ring|request [SECONDS]: fuzzes one parser with libFuzzer, for ten minutes by default.
# It fails at a panic, an overflow, an input that takes 10 s, or 512 MiB. It needs a C++ compiler.
set -euo pipefail
cd "$(dirname "$0")/../.."

name=${1:?usage: run.sh recording|ring|request [SECONDS]}
target=$(rustc -vV | sed -n 's/^host: //p')
folder=${CARGO_TARGET_DIR:-target}/fuzz
corpus=$folder/corpus/$name

coverage=(level=4 inline-8bit-counters pc-table trace-compares)
export RUSTFLAGS="-Cpasses=sancov-module -Cdebug-assertions ${coverage[*]/#/-Cllvm-args=-sanitizer-coverage-}"
cargo build --release --config profile.release.strip=false --target "$target" --target-dir "$folder" -p graphwarden-fuzz

mkdir -p "$corpus"
case $name in
  recording)
    for file in tools/cli/tests/recordings/*.gwr; do
      head -c 4096 "$file" > "$corpus/${file##*/}"
      # The first chunk's events, without the headers.
      head -c 8192 "$file" | tail -c +25 > "$corpus/${file##*/}.events"
    done;;
  request)
    for word in attach processes report keys findings histograms threads subscribe; do
      echo "{\"schema\":1,\"request\":\"$word\",\"pid\":1,\"charts\":true}" > "$corpus/$word"
    done;;
esac
exec "$folder/$target/release/$name" "$corpus" -artifact_prefix="$folder/" -max_len=8192 -timeout=10 \
  -rss_limit_mb=512 -max_total_time="${2:-600}" -print_final_stats=1
