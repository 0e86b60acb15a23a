#!/usr/bin/env bash
# Installs what is missing, makes .venv in the checkout and builds fastload into it.
# Running it again does only what a change calls for.
#
#   scripts/setup.sh [EXTRA...]          for example: scripts/setup.sh dev
#   PYTHON=python3.12 scripts/setup.sh   chooses the interpreter
# shellcheck source=scripts/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"

python=${PYTHON:-python3}

ensure_toolchain() {
    local compiler=${CXX:-c++}
    if ! have "${compiler%% *}"; then
        [ -z "${CXX:-}" ] || die "CXX is '$CXX', which was not found"
        install_packages "a C++ compiler" "g++ make" "gcc-c++ make" ""
    fi
    # Only libjpeg-turbo has jpeg_crop_scanline, so a plain libjpeg does not pass.
    links jpeg jpeglib.h jpeg_crop_scanline && return
    install_packages "libjpeg-turbo's headers" libjpeg-dev libjpeg-turbo-devel jpeg-turbo
    links jpeg jpeglib.h jpeg_crop_scanline ||
        die "$compiler cannot build C++17 against libjpeg-turbo. If the library is in an unusual" \
            "place, set CXXFLAGS=-I..., LDFLAGS=-L... and CMAKE_PREFIX_PATH"
}

# optional_library FORMAT LIBRARY HEADER FUNCTION "APT NAME" "DNF NAME" "BREW NAME"
optional_library() {
    links "$2" "$3" "$4" && return
    # In a shell of its own, which is all that a failure ends.
    (install_packages "the library that decodes $1" "$5" "$6" "$7") || true
    links "$2" "$3" "$4" || say "Building without $5, so Pillow will decode $1 files, more slowly." \
        "Once it is installed, run: $venv/bin/pip install --editable $root"
}

python_is_complete() {
    "$python" -c 'import ensurepip, os, sys, sysconfig, venv
sys.exit(not os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h")))' 2>/dev/null
}

ensure_python() {
    if ! have "$python"; then
        [ -z "${PYTHON:-}" ] || die "PYTHON is '$PYTHON', which was not found"
        install_packages Python python3 python3 python
    fi
    local version
    version=$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
        die "$python is Python $version, and fastload needs 3.10 or later: set PYTHON to a newer one"
    python_is_complete || install_packages "Python's headers and venv module" \
        "python$version-dev python$version-venv" "python$version-devel" ""
}

identify() { "$1" -c 'import sys; print(sys.base_prefix, sys.version)'; }

ensure_venv() {
    if [ -x "$venv/bin/pip" ] && [ -x "$venv/bin/python" ]; then
        [ -n "${PYTHON:-}" ] || return 0
        ensure_python
        [ "$(identify "$python")" = "$(identify "$venv/bin/python")" ] ||
            die "$venv was made by another Python than $PYTHON: remove it, or unset PYTHON"
        return
    fi
    ensure_python
    say "Making $venv"
    rm -f "$venv"/fastload-*.stamp
    "$python" -m venv "$venv"
}

# Python files are used in place, so only these call for another install.
fingerprint() {
    printf '%s\n' "$root"
    (cd "$root" && find pyproject.toml CMakeLists.txt cmake csrc -type f -exec cksum {} + | LC_ALL=C sort)
}

is_current() { [ -f "$venv/fastload-$1.stamp" ] && [ "$(cat "$venv/fastload-$1.stamp")" = "$wanted" ]; }

ensure_installed() {
    local wanted part extras stale=false
    wanted=$(fingerprint)
    for part in core "$@"; do is_current "$part" || stale=true; done
    [ -x "$venv/bin/fastload" ] || stale=true
    $stale || return 0
    ensure_toolchain
    optional_library PNG deflate libdeflate.h libdeflate_crc32 libdeflate-dev libdeflate-devel libdeflate
    optional_library WebP webpdemux webp/demux.h WebPDemuxDelete libwebp-dev libwebp-devel webp
    say "Building and installing fastload (the first time, PyTorch takes a few minutes)"
    extras=$(IFS=,; printf '%s' "$*")
    venv_pip install --editable "$root${extras:+[$extras]}" || status=$?
    [ "$status" = 0 ] || return 0
    for part in core "$@"; do printf '%s\n' "$wanted" >"$venv/fastload-$part.stamp"; done
}

for extra in "$@"; do
    [[ $extra =~ ^[a-z][a-z0-9-]*$ ]] || die "usage: scripts/setup.sh [EXTRA...], such as dev"
done
status=0
ensure_venv
ensure_installed "$@"
# torchvision requires Pillow, so any pip install, even a failed one, may have put it back.
if [ -d "$simd_wheels" ] && ! pillow_is_simd; then
    say "pip put Pillow back over Pillow-SIMD: switching again"
    "$root/scripts/pillow-simd.sh" on
fi
[ "$status" = 0 ] || die "the install failed: pip's messages are above"
