#!/usr/bin/env bash
# Builds an sdist, and from it manylinux_2_28 wheels that hold their own image libraries, into dist/.
#
#   scripts/build-wheel.sh [ARCHITECTURE] [VERSION...]
#   scripts/build-wheel.sh aarch64 3.12
#
# ARCHITECTURE is x86_64 or aarch64, and this machine's by default. The versions of Python are 3.10,
# 3.11 and 3.12 by default. The wheel for 3.12 uses the stable ABI, and so serves every later one.
#
# The compilers, glibc 2.28, the Pythons and the libraries come from conda-forge, so the wheels do
# not depend on this machine's own. It needs Linux, and micromamba, mamba or conda.
# shellcheck source=scripts/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"

[ "$(uname -s)" = Linux ] || die "this builds on Linux only. Elsewhere, use: pip install ."
arch=$(uname -m)
case ${1:-} in x86_64 | aarch64) arch=$1 && shift ;; esac
platform=linux-${arch#x86_}
[ $# -gt 0 ] || set -- 3.10 3.11 3.12
for version in "$@"; do
    [[ ${version#python} =~ ^3\.1[0-9]$ ]] ||
        die "'$version' is not 3.10 or later. Usage: scripts/build-wheel.sh [x86_64|aarch64] [VERSION...]"
done
versions=$(printf '%s\n' "${@#python}" | sed 's/^3\.1[3-9]$/3.12/' | sort -u)

unset PYTHONPATH
export PIP_DISABLE_PIP_VERSION_CHECK=1
tools=$root/build/wheel-tools
work=$root/build/wheels-$arch
rm -rf "$work"
mkdir -p "$work/source"
trap 'rm -rf "$work"' EXIT

conda_prefix "$tools/compiler-$arch" "gxx_$platform=14" "sysroot_$platform=2.28"
mapfile -t libraries < <(grep -v '^#' "$root/scripts/wheel-libraries.txt")
CONDA_SUBDIR=$platform conda_prefix "$tools/libraries-$arch" --no-deps "${libraries[@]}"
conda_prefix "$tools/python-3.12" python=3.12 pip
PATH=$tools/python-3.12/bin:$PATH
python -m pip install --quiet --root-user-action ignore build auditwheel 'patchelf>=0.18.0.0' wheel >&2

say "Building the sdist"
python -I -m build --sdist --outdir "$work/dist" "$root" >&2
# From the sdist and not the checkout, so that a file missing from the sdist stops the build.
tar -xzf "$work"/dist/*.tar.gz --strip-components 1 -C "$work/source"

export CC=$tools/compiler-$arch/bin/$arch-conda-linux-gnu-gcc
export CXX=${CC%gcc}g++
export CMAKE_PREFIX_PATH=$tools/libraries-$arch
# RHEL 8's libstdc++ is older than this compiler's. Ours is linked in, and hidden from torch's.
echo '{ global: PyInit_*; local: *; };' >"$work/exports"
export LDFLAGS="-static-libstdc++ -Wl,--version-script=$work/exports,-rpath-link,$CMAKE_PREFIX_PATH/lib"
for version in $versions; do
    say "Building the wheel for Python $version on $arch"
    conda_prefix "$tools/python-$version" "python=$version" pip
    headers=$tools/headers-$version-$arch
    CONDA_SUBDIR=$platform conda_prefix "$headers" --no-deps "python=$version.*=*_cpython"
    suffix=cpython-${version/./}-$arch-linux-gnu
    [ "$version" != 3.12 ] || suffix=abi3
    # The first two tell scikit-build-core what to name the wheel and the module.
    _PYTHON_HOST_PLATFORM=linux-$arch SETUPTOOLS_EXT_SUFFIX=.$suffix.so \
        "$tools/python-$version/bin/python" -m pip wheel --no-deps --wheel-dir "$work/plain" \
        -C wheel.py-api=cp312 -C "cmake.define.Python_INCLUDE_DIR=$headers/include/python$version" \
        -C cmake.define.FASTLOAD_LINK_BY_PATH=OFF -C "cmake.define.CMAKE_STRIP=${CC%gcc}strip" \
        -C cmake.define.FASTLOAD_PNG=ON -C cmake.define.FASTLOAD_WEBP=ON "$work/source" >&2
done

say "Bundling the image libraries"
for wheel in "$work"/plain/*.whl; do
    python "$root/scripts/repair_wheel.py" "$wheel" "$CMAKE_PREFIX_PATH/lib" "$work/dist"
done

mkdir -p "$root/dist"
for file in "$work"/dist/*; do
    mv "$file" "$root/dist/"
    printf '%s\n' "$root/dist/${file##*/}"
done
