# shellcheck shell=bash
# Sourced by the scripts for Windows, which run on Debian 12 or Ubuntu 24.04 with micromamba.
# shellcheck source=scripts/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# Where all that they download and build is kept.
windows=${FASTLOAD_WINDOWS_DIR:-$root/build/windows}
python_version=3.11
export PIP_DISABLE_PIP_VERSION_CHECK=1
unset PYTHONPATH
mkdir -p "$windows"

# windows_environment FOLDER PACKAGE...: Python for Windows, from conda-forge.
windows_environment() {
    [ ! -e "$1/complete" ] || return 0
    have micromamba || die "this needs micromamba, to fetch Python for Windows: install it first"
    say "Installing Python for Windows into $1"
    rm -rf "$1"
    micromamba create --quiet --yes --prefix "$1" --platform win-64 --override-channels \
        --channel conda-forge "python=$python_version" "${@:2}" >&2
    rm -rf "${1:?}/lib"  # Linux's layout, whose name differs from Lib only in case.
    touch "$1/complete"
}
