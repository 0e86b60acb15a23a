#!/usr/bin/env bash
# Installs Wine and Python for Windows, builds the Windows wheel, installs it and runs the tests.
#
#   scripts/test-windows.sh [arguments of pytest]    paths are relative to the checkout
#   scripts/test-windows.sh --python ARGUMENT...     runs that Python on the wheel instead
#   WHEEL=FILE scripts/test-windows.sh ...           uses a wheel that is built already
#
# Several may run at once if all are given the WHEEL that is installed already.
# shellcheck source=scripts/windows-common.sh
. "$(dirname "${BASH_SOURCE[0]}")/windows-common.sh"

# It has no image library, so the wheel must bring its own.
home=$windows/python
# The checkout without its fastload/, so that only the wheel can be imported.
copy=$windows/copy/checkout

export WINEPREFIX=$windows/wine WINEDEBUG=-all
export WINEPATH="Z:$home;Z:$home/Library/bin;Z:$home/Scripts"
# Microsoft's runtime, from Python's folder. Wine 8's lacks crealf, which NumPy calls, and crashes
# on some of torch's exceptions.
export WINEDLLOVERRIDES="mscoree,mshtml,winemenubuilder.exe,winedbg.exe="
WINEDLLOVERRIDES+=";ucrtbase,vcruntime140,vcruntime140_1,msvcp140=n,b"
# Wine 8 lacks GetNumaNodeProcessorMaskEx, which torch's OpenMP calls.
export KMP_AFFINITY=disabled
# Wine reads the names of files in the locale's encoding.
export LC_ALL=C.UTF-8
# Else every spawned worker would compile torch anew.
unset PYTHONDONTWRITEBYTECODE
# Under Wine, obstore cannot make a client with extra certificates.
unset AWS_CA_BUNDLE
# conda's openssl comes without the settings that it looks for.
export OPENSSL_CONF=NUL

# Under Wine, Python cannot start with its streams redirected to files. Pipes work.
windows_python() { true | wine "$home/python.exe" "$@" 2>&1 | cat; }

windows_packages() {
    python3 -m pip install --quiet --no-compile --target "$home/Lib/site-packages" \
        --platform win_amd64 --python-version "$python_version" --only-binary :all: "$@" >&2
}

have wine || install_packages Wine "--no-install-recommends wine wine64" "" ""
if [ ! -e "$WINEPREFIX/complete" ]; then
    say "Setting Wine up in $WINEPREFIX"
    wineboot --init >&2
    wine winecfg -v win10 >&2
    touch "$WINEPREFIX/complete"
fi

windows_environment "$home"
# pip goes by this system's markers, under which torch needs CUDA's packages. So whatever needs
# torch comes without its dependencies, and those are listed.
alone=(torch torchvision timm accelerate lightning torchmetrics torchdata)
others=(
    pip numpy pillow lmdb psutil typer rich colorama obstore filelock typing_extensions sympy
    networkx jinja2 fsspec setuptools pyyaml safetensors huggingface_hub lightning-utilities
    pytest pytest-timeout hypothesis nanobind pyarrow scipy matplotlib pycocotools webdataset
    boto3 requests
)
if [ "$(cat "$home/packages" 2>/dev/null)" != "${alone[*]} ${others[*]}" ]; then
    say "Installing PyTorch and the test tools for Windows"
    windows_packages --upgrade --no-deps "${alone[@]}"
    windows_packages --upgrade "${others[@]}"
    python3 "$root/scripts/wine/align_sections.py" "$home/Lib/site-packages"
    rm -f "$home/bytecode.bin"
    echo "${alone[*]} ${others[*]}" >"$home/packages"
fi

wheel=$(realpath "${WHEEL:-$("$root/scripts/build-windows.sh")}")
# Wine 8 lacks this library, from which packages written in Rust take their random numbers.
random_library=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
if [ ! -e "$random_library" ]; then
    have x86_64-w64-mingw32-gcc-posix ||
        install_packages MinGW "--no-install-recommends gcc-mingw-w64-x86-64-posix" "" ""
    x86_64-w64-mingw32-gcc-posix -shared -x c - -o "$random_library" <<'END'
#include <windows.h>
#include <ntsecapi.h>
BOOL ProcessPrng(BYTE* data, SIZE_T size) { return RtlGenRandom(data, size); }
END
fi

if [ "$(cat "$home/wheel" 2>/dev/null)" != "$(cksum <"$wheel")" ]; then
    say "Installing $wheel"
    windows_python -m pip install --quiet --no-index --no-deps --force-reinstall "Z:$wheel" >&2
    rm -rf "$copy"
    mkdir -p "$copy"
    # The tests look for the real images beside the checkout.
    ln -sfn "$root/../shared" "$copy/../shared"
    cksum <"$wheel" >"$home/wheel"
fi

cp -a -u "$root"/{README.md,pyproject.toml,benchmarks,csrc,docs,scripts,tests,third-party-notices} "$copy/"
cd "$copy"
if [ "${1:-}" = --python ]; then
    windows_python "${@:2}"
    exit
fi

cp -u "$root/scripts/wine/sitecustomize.py" "$home/Lib/site-packages/"
if [ ! -e "$home/bytecode.bin" ]; then
    say "Gathering the bytecode that most tests import"
    windows_python -c "import hypothesis, psutil, pytest, rich.table, torchvision.transforms.v2, typer"
    python3 "$root/scripts/wine/sitecustomize.py" "$home"
fi

# conda-forge has no MinIO for Windows, so Linux's serves the tests. It stops when this script does.
"$root/scripts/install-minio.sh"
coproc minio { PATH=$venv/minio/bin:$PATH python3 -I "$root/tests/support/minio.py"; }
read -r port <&"${minio[0]}"

# Starting workers is slow under Wine, and there a test's timeout ends the whole run.
FASTLOAD_QUICK_START=1 FASTLOAD_MINIO_PORT=$port \
    windows_python -m pytest -p no:cacheprovider --timeout 1800 "$@"
