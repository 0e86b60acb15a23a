#!/usr/bin/env bash
# Sets everything up, then races the stock DataLoader against FastLoader.
#
#   scripts/demo.sh [PATH] [options of `fastload bench`]
# shellcheck source=scripts/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"

"$root/scripts/setup.sh"
exec "$venv/bin/fastload" bench "$@"
