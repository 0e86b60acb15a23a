#!/usr/bin/env bash
# Fuzzes our JPEG parser and decoder against libjpeg-turbo, under AddressSanitizer and UBSan.
#
#   scripts/fuzz-jpeg.sh SECONDS [SEED]
# shellcheck source=scripts/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"
cd "$root"

[ $# = 1 ] || [ $# = 2 ] || die "usage: scripts/fuzz-jpeg.sh SECONDS [SEED]"

build=$root/build/fuzz
PATH=$venv/bin:$PATH
cmake -S tests/fuzz -B "$build" -G Ninja >/dev/null
cmake --build "$build" >&2
UBSAN_OPTIONS=print_stacktrace=1 exec "$build/fuzz_jpeg" "$1" "${2:-$RANDOM}"
