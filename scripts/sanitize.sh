#!/usr/bin/env bash
# Runs the native tests on a core built with sanitizers. Linux and GCC only.
#
#   scripts/sanitize.sh address [arguments of pytest]    AddressSanitizer and UBSan
#   scripts/sanitize.sh thread [arguments of pytest]     ThreadSanitizer
#
# SANITIZE_PYTHON names an environment that has the dev packages; otherwise .venv is set up.
# shellcheck source=scripts/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"
cd "$root"

kind=${1:-}
case $kind in
address) sanitizers=address,undefined runtime=libasan.so ;;
thread) sanitizers=thread runtime=libtsan.so ;;
*) die "usage: scripts/sanitize.sh address|thread [arguments of pytest]" ;;
esac
shift
# The tests left out spend their time in Python, on native code that the others reach too.
[ $# -gt 0 ] || set -- tests/core tests/recipe tests/engines/test_native.py \
    tests/engines/test_cuda.py::test_a_batch_or_an_image_larger_than_the_workspace -q \
    -k "not test_draws and not test_one_seed"

python=${SANITIZE_PYTHON:-$venv/bin/python}
[ -n "${SANITIZE_PYTHON:-}" ] || scripts/setup.sh dev
PATH=$(dirname "$python"):$PATH
runtime=$(${CXX:-c++} -print-file-name=$runtime)
[ -f "$runtime" ] || die "the compiler has no $runtime: set CXX to a GCC that has"

build=$root/build/sanitize-$kind
say "Building with -fsanitize=$sanitizers"
cmake -S . -B "$build" -G Ninja -DCMAKE_BUILD_TYPE=Sanitize -DPython_EXECUTABLE="$python" \
    -DFASTLOAD_SANITIZE=$sanitizers >&2
cmake --build "$build" >&2

# Python is not instrumented, so the runtime must be loaded first, and C++'s along with it for
# exceptions to work. Python frees little at exit, so leaks are not looked for.
preload="$runtime $(${CXX:-c++} -print-file-name=libstdc++.so)"
# intercept_tls_get_addr: the runtime guesses the size of a loaded library's thread-local block
# from the bytes before it, and aborts when they are not the header that it expects.
common=intercept_tls_get_addr=0
export ASAN_OPTIONS=$common:detect_leaks=0:allocator_may_return_null=1:malloc_context_size=8
export UBSAN_OPTIONS=print_stacktrace=1
# The sanitizer cannot see how uninstrumented thread pools synchronise, so they get one thread.
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
export TSAN_OPTIONS="$common:halt_on_error=1:die_after_fork=0:suppressions='$root/scripts/tsan.supp'"

# --capture=sys: a report must reach the terminal, though it kills the process.
LD_PRELOAD=$preload exec "$python" -c '
import importlib.util
import os
import sys

import pytest

import fastload

# A child process gets the plain core, whose way of opening libjpeg the sanitizers refuse.
del os.environ["LD_PRELOAD"]

# Loaded by hand, since the core of an editable install comes before any on the path.
spec = importlib.util.spec_from_file_location("fastload._core", sys.argv[1])
fastload._core = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(fastload._core)
sys.exit(pytest.main(sys.argv[2:]))
' "$build"/_core*.so --capture=sys "$@"
