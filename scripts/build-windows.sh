#!/usr/bin/env bash
# Cross-compiles a wheel for Windows into dist/. It holds its own image libraries.
#
#   scripts/build-windows.sh            prints the wheel's path
#   scripts/build-windows.sh --check    only compiles and links, quickly, with warnings as errors
# shellcheck source=scripts/windows-common.sh
. "$(dirname "${BASH_SOURCE[0]}")/windows-common.sh"

case "$*" in
    "") mode=wheel options=() ;;
    --check)
        mode=check
        options=(-C cmake.define.FASTLOAD_WERROR=ON -C cmake.define.CMAKE_CXX_FLAGS_RELEASE=-O0)
        ;;
    *) die "usage: scripts/build-windows.sh [--check]" ;;
esac

if ! have clang++-16 || ! have ld.lld-16 || ! have x86_64-w64-mingw32-g++-posix; then
    install_packages "a compiler for Windows" \
        "--no-install-recommends clang-16 lld-16 g++-mingw-w64-x86-64-posix" "" ""
fi
export WINDOWS_PYTHON=$windows/sdk
windows_environment "$WINDOWS_PYTHON" libjpeg-turbo libdeflate libwebp-base

tools=$windows/tools
if [ ! -x "$tools/bin/delvewheel" ]; then
    say "Installing the build tools into $tools"
    python3 -m venv --without-pip "$tools"
    python3 -m pip --python "$tools/bin/python" install --quiet --no-compile \
        build scikit-build-core nanobind ninja wheel delvewheel >&2
fi
"$tools/bin/python" -c "import sys; sys.exit(not sys.version.startswith('$python_version.'))" ||
    die "python3 must be Python $python_version, as the wheel's is. Remove $tools, and run again"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tag=${python_version/./}
export SETUPTOOLS_EXT_SUFFIX=.cp$tag-win_amd64.pyd

say "Compiling the core for Windows"
PATH=$tools/bin:$PATH "$tools/bin/python" -I -m build --wheel --no-isolation \
    --outdir "$work" -C "build-dir=$windows/$mode" "${options[@]}" \
    -C "cmake.define.CMAKE_TOOLCHAIN_FILE=$root/cmake/windows_toolchain.cmake" \
    -C "cmake.define.Python_INCLUDE_DIR=$WINDOWS_PYTHON/include" \
    -C "cmake.define.Python_LIBRARY=$WINDOWS_PYTHON/libs/python$tag.lib" \
    -C "cmake.define.NB_SUFFIX=$SETUPTOOLS_EXT_SUFFIX" -C cmake.define.NB_SUFFIX_S=.pyd \
    -C cmake.define.FASTLOAD_PNG=ON -C cmake.define.FASTLOAD_WEBP=ON "$root" >&2
[ $mode = wheel ] || exit 0

# delvewheel gives each library a name of its own: torchvision loads a jpeg8.dll too.
say "Bundling the image libraries"
"$tools/bin/wheel" tags --remove --platform-tag win_amd64 "$work"/*.whl >&2
"$tools/bin/delvewheel" repair --add-path "$WINDOWS_PYTHON/Library/bin" \
    --wheel-dir "$work/dist" "$work"/*.whl >&2
mkdir -p "$root/dist"
for file in "$work"/dist/*; do
    mv "$file" "$root/dist/"
    printf '%s\n' "$root/dist/${file##*/}"
done
