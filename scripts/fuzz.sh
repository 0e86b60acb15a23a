#!/usr/bin/env bash
# Fuzzes one of our parsers and its decoder against the format's reference library, under
# AddressSanitizer and UBSan.
#
#   scripts/fuzz.sh jpeg|png [SECONDS [SEED]]    ten minutes from a new seed, by default
# shellcheck source=scripts/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"
cd "$root"

format=${1:-} seconds=${2:-600} seed=${3:-$RANDOM}
[[ $# -le 3 && $format =~ ^(jpeg|png)$ && $seconds$seed =~ ^[0-9]+$ ]] ||
    die "usage: scripts/fuzz.sh jpeg|png [SECONDS [SEED]]"

if [ "$format" = png ]; then
    links deflate libdeflate.h libdeflate_crc32 ||
        install_packages "libdeflate's headers" libdeflate-dev libdeflate-devel libdeflate
    links png png.h png_read_image ||
        install_packages "libpng's headers" libpng-dev libpng-devel libpng
fi

build=$root/build/fuzz-$format
PATH=$venv/bin:$PATH
cmake -S tests/fuzz -B "$build" -G Ninja -DFORMAT="$format" >/dev/null
cmake --build "$build" >&2
UBSAN_OPTIONS=print_stacktrace=1 exec "$build/fuzz" "$seconds" "$seed"
