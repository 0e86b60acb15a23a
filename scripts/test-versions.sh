#!/usr/bin/env bash
# Runs the tests on other releases of Python, torch, torchvision, Pillow and NumPy.
#
#   scripts/test-versions.sh                          the oldest set and the newest
#   scripts/test-versions.sh 2.8 simd -- tests/lazy   chosen sets, then arguments of pytest
#
# Each set gets an environment of up to 7 GB in build/versions/, with Python from conda-forge. It
# needs micromamba, mamba or conda, and the compiler and headers that scripts/setup.sh installs.
# A set that cannot be installed is named at the end, and fails the run.
# shellcheck source=scripts/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"
cd "$root"

# Sets `conda` and `pypi` to the packages to take from each.
choose() {
    case $1 in
    oldest) # The lower bounds of pyproject.toml. This torch is built for CUDA 12.
        conda=(python=3.10)
        pypi=(torch==2.5.0 torchvision==0.20.0 pillow==10.0.0 numpy==1.26.0
            lmdb==1.4.0 typer==0.20.0 rich==13.0.0 psutil==5.9.0)
        ;;
    2.8 | simd) conda=(python=3.13 'pytorch=2.8=cpu*' 'torchvision=0.23=cpu*') pypi=('pillow==11.*') ;;
    2.11) conda=(python=3.12) pypi=(torch==2.11.0 torchvision==0.26.0 'pillow==12.*') ;;
    newest) conda=(python=3.14) pypi=(--upgrade) ;;
    *) die "usage: scripts/test-versions.sh [oldest|2.8|2.11|simd|newest]... [-- arguments of pytest]" ;;
    esac
}

install_set() {
    conda_prefix "$venv" "${conda[@]}" pip || return
    venv_pip install --quiet --root-user-action ignore uv || return
    say "Installing ${pypi[*]} and fastload"
    # DALI is large, and has no build for some of these Pythons.
    "$venv/bin/uv" pip install --quiet --python "$venv" "${pypi[@]}" --editable ".[dev]" \
        --excludes <(echo nvidia-dali-cuda130) \
        --reinstall-package fastload --config-settings-package "fastload:build-dir=build/core-$1" || return
    [ "$1" != simd ] || FASTLOAD_VENV=$venv scripts/pillow-simd.sh on
}

versions() {
    venv_python -c 'import platform, numpy, PIL, torch, torchvision
found = (f"{each.__name__} {each.__version__}" for each in (torch, torchvision, PIL, numpy))
print(f"Python {platform.python_version()}", *found, sep=", ")'
}

sets=()
while [ $# -gt 0 ] && [ "$1" != -- ]; do
    choose "$1"
    sets+=("$1")
    shift
done
[ $# = 0 ] || shift
[ ${#sets[@]} -gt 0 ] || sets=(oldest newest)

# uv compiles no bytecode, so each process that a test starts would compile torch again.
unset PYTHONDONTWRITEBYTECODE
# MinIO serves the tests of buckets.
conda_prefix "$root/build/versions/minio" minio-server
outcomes=() status=0
for set in "${sets[@]}"; do
    venv=$root/build/versions/$set
    choose "$set"
    if ! install_set "$set"; then
        outcomes+=("$set: cannot be installed here, so it was not tested")
        status=1
        continue
    fi
    say "Testing $(versions)"
    PATH=$venv/bin:$PATH:$root/build/versions/minio/bin "$venv/bin/python" -m pytest "$@" |
        tee "$venv/tests.log" || status=1
    outcomes+=("$set ($(versions)): $(tail -n 1 "$venv/tests.log" | tr -d =)")
done
printf '%s\n' "${outcomes[@]}"
exit $status
