#!/usr/bin/env bash
# Runs the tests that need a GPU, those of its kernels, and the contract suite. Without a GPU the
# first skip, and say so.
#
#   scripts/test-gpu.sh [arguments of pytest]
#
# A GPU machine often comes with a torch that suits its driver, and with no network. If there is no
# .venv and Python already has everything, fastload is built against that, in build/gpu-tests.
# shellcheck source=scripts/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"

python=${PYTHON:-python3}
tests=(-m "gpu or contract or kernels" "$@")
needs="torch, torchvision, lmdb, typer, psutil, pytest_timeout, hypothesis, nanobind, scikit_build_core"

if [ -d "$venv" ] || ! "$python" -c "import $needs" 2>/dev/null; then
    exec "$root/scripts/test.sh" "${tests[@]}"
fi
site=$root/build/gpu-tests
say "Building fastload for $(command -v "$python")"
"$python" -m pip install --quiet --no-index --no-deps --no-build-isolation --upgrade \
    --target "$site" "$root"
cd "$root"
# PYTHONSAFEPATH: the checkout's own fastload/, which has no core, must not come first.
PYTHONSAFEPATH=1 PYTHONPATH=$site${PYTHONPATH:+:$PYTHONPATH} exec "$python" -m pytest "${tests[@]}"
