#!/usr/bin/env bash
# Switches .venv between Pillow and Pillow-SIMD.
#
#   scripts/pillow-simd.sh on|off
#
# Both own the PIL package, so one must go before the other comes. Nothing is removed until both
# wheels are on disk, and a switch that fails or is interrupted is rolled back.
# shellcheck source=scripts/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"

pillow_works() {
    venv_python - <<'PYTHON'
import io
from PIL import Image

for kind in ("JPEG", "PNG", "WEBP"):
    encoded = io.BytesIO()
    Image.new("RGB", (64, 48), (90, 90, 90)).save(encoded, kind, lossless=True)
    assert Image.open(encoded).resize((20, 20), Image.BILINEAR).getpixel((9, 9)) == (90, 90, 90)
PYTHON
}

pillow_version() { venv_python -c 'import PIL; print(PIL.__version__)'; }

install_from() {
    venv_pip uninstall --quiet --quiet --yes pillow pillow-simd &&
        venv_pip install --quiet --no-deps --no-index "$1"/*.whl
}

fetch_stock() {
    local version
    version=$(venv_python -c 'import importlib.metadata as m; print(m.version("pillow"))' 2>/dev/null) ||
        version=$(cat "$simd_wheels/replaced-version" 2>/dev/null) || version=
    venv_pip wheel --quiet --no-deps --wheel-dir "$work/stock" "pillow${version:+==$version}" ||
        die "could not get Pillow's wheel; nothing was changed"
    stock_version=$version
}

build_simd() {
    case $(uname -m) in
        x86_64 | amd64) ;;
        *) die "Pillow-SIMD needs an x86-64 processor; nothing was changed" ;;
    esac
    links z zlib.h inflate || install_packages "zlib's headers" zlib1g-dev zlib-devel zlib
    # Pillow's wheels read WebP and compressed TIFF, and ImageFolder counts on that.
    links tiff tiffio.h TIFFOpen || install_packages "libtiff's headers" libtiff-dev libtiff-devel libtiff
    links webp webp/decode.h WebPDecodeRGB ||
        install_packages "libwebp's headers" libwebp-dev libwebp-devel webp
    local level=-msse4
    if { cat /proc/cpuinfo || sysctl machdep.cpu; } 2>/dev/null | grep -iw avx2 >/dev/null; then
        level=-mavx2
    fi
    say "Building Pillow-SIMD with $level (about two minutes)"
    # pip's cache may hold a build for another processor.
    CC="${CC:-cc} $level" venv_pip wheel --quiet --no-deps --no-cache-dir --no-binary pillow-simd \
        --wheel-dir "$work/simd" pillow-simd || die "Pillow-SIMD did not build; nothing was changed"
}

clean_up() {
    if [ -n "$rollback" ]; then
        say "The switch failed: rolling back"
        install_from "$rollback" || say "That failed too. Run: $venv/bin/pip install --force-reinstall pillow"
    fi
    rm -rf "$work"
}

switch_on() {
    if [ -d "$simd_wheels" ]; then
        pillow_is_simd && pillow_works && return
        cp -R "$simd_wheels" "$work/simd"
    else
        build_simd
    fi
    fetch_stock
    rollback=$work/stock
    { install_from "$work/simd" && pillow_is_simd && pillow_works; } ||
        die "Pillow-SIMD does not work here. To stay with Pillow: scripts/pillow-simd.sh off"
    rollback=
    printf '%s' "$stock_version" >"$work/simd/replaced-version"
    rm -rf "$simd_wheels"
    mv "$work/simd" "$simd_wheels"
}

switch_off() {
    if [ ! -d "$simd_wheels" ] && ! pillow_is_simd && pillow_works 2>/dev/null; then return; fi
    fetch_stock
    [ ! -d "$simd_wheels" ] || rollback=$simd_wheels
    { install_from "$work/stock" && ! pillow_is_simd && pillow_works; } || die "Pillow does not work here"
    rollback=
    rm -rf "$simd_wheels"
}

[[ $# = 1 && $1 =~ ^(on|off)$ ]] || die "usage: scripts/pillow-simd.sh on|off"
[ -x "$venv/bin/python" ] || "$root/scripts/setup.sh"
work=$(mktemp -d)
rollback=
trap clean_up EXIT
trap 'exit 130' INT TERM HUP

if [ "$1" = on ]; then
    switch_on
    say "Pillow-SIMD $(pillow_version) is in use. A pip install may undo that; scripts/setup.sh restores it."
else
    switch_off
    say "Pillow $(pillow_version) is in use."
fi
