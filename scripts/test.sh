#!/usr/bin/env bash
# Sets everything up, then runs the tests. Paths are relative to the checkout.
#
#   scripts/test.sh [arguments of pytest]
# shellcheck source=scripts/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"

"$root/scripts/setup.sh" dev
"$root/scripts/install-minio.sh"
cd "$root"
PATH=$venv/bin:$PATH exec "$venv/bin/python" -m pytest "$@"
