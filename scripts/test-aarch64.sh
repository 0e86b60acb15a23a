#!/usr/bin/env bash
# Tests the aarch64 wheel under qemu, and checks that its batches are those of x86-64, byte for byte.
#
#   scripts/build-wheel.sh aarch64 3.12 && scripts/test-aarch64.sh [arguments of pytest]
#
# It runs tests/core by default. The x86-64 side is .venv, which scripts/setup.sh makes.
# shellcheck source=scripts/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"
cd "$root"

wheels=(dist/fastload-*-abi3-*aarch64.whl)
[ -f "${wheels[-1]}" ] || die "there is no wheel to test. Run: scripts/build-wheel.sh aarch64 3.12"
[ -x "$venv/bin/python" ] || scripts/setup.sh
have qemu-aarch64 || install_packages qemu "--no-install-recommends qemu-user" qemu-user ""
[ $# -gt 0 ] || set -- tests/core

prefix=$root/build/aarch64
CONDA_SUBDIR=linux-aarch64 CONDA_OVERRIDE_GLIBC=2.28 conda_prefix "$prefix" python=3.13 \
    sysroot_linux-aarch64=2.28 libstdcxx libzlib
conda_prefix "$root/build/wheel-tools/uv" uv
pillow=$(venv_python -c 'import PIL; print(PIL.__version__)')
# Later releases of torch for Arm bring all of CUDA with them.
"$root/build/wheel-tools/uv/bin/uv" pip install --quiet --python "$venv" --python-version 3.13 \
    --python-platform aarch64-manylinux_2_28 --target "$prefix/lib/python3.13/site-packages" \
    --only-binary :all: --reinstall-package fastload "${wheels[-1]}" \
    torch==2.9.1 torchvision==0.24.1 "pillow==$pillow" pytest pytest-timeout hypothesis

# Python takes this script for itself, so the processes that the tests start are emulated too. It
# runs on glibc 2.28, as on RHEL 8.
python=$prefix/bin/emulated-python
cat >"$python" <<SCRIPT
#!/bin/sh
exec qemu-aarch64 -cpu cortex-a72 -L "$prefix/aarch64-conda-linux-gnu/sysroot" \\
    -E LD_LIBRARY_PATH="$prefix/lib" -0 "\$0" "$prefix/bin/python3.13" "\$@"
SCRIPT
chmod +x "$python"
unset PYTHONDONTWRITEBYTECODE PYTHONPATH
# The checkout's own fastload/, which has no core for Arm, must not come first.
export PYTHONSAFEPATH=1

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
say "Comparing the batches of x86-64 and aarch64"
venv_python scripts/batch_digests.py "$work/images" >"$work/x86_64"
"$python" scripts/batch_digests.py "$work/images" >"$work/aarch64"
diff "$work/x86_64" "$work/aarch64" || die "those batches differ"
say "All $(wc -l <"$work/aarch64") digests are equal"

"$python" -m pytest --timeout 1800 "$@"
