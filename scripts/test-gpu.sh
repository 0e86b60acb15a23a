#!/usr/bin/env bash
# Sets everything up, then runs the tests that need a GPU. Without one they skip, and say so.
#
#   scripts/test-gpu.sh [arguments of pytest]
exec "$(dirname "${BASH_SOURCE[0]}")/test.sh" tests/gpu "$@"
