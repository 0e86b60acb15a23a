# shellcheck shell=bash
# Sourced by the other scripts. Messages go to stderr, so that a command's own output can be piped.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${FASTLOAD_VENV:-$root/.venv}
# Holds the built wheel for as long as Pillow-SIMD is switched on.
simd_wheels=$venv/pillow-simd

say() { printf '==> %s\n' "$*" >&2; }
die() { printf 'error: %s\n' "$*" >&2; exit 1; }
have() { command -v "$1" >/dev/null; }
# -I: packages on the caller's PYTHONPATH must not pass for installed ones.
venv_python() { "$venv/bin/python" -I "$@"; }
venv_pip() { env -u PYTHONPATH "$venv/bin/python" -m pip --disable-pip-version-check "$@" >&2; }

pillow_is_simd() {
    venv_python -c 'import PIL, sys; sys.exit(".post" not in PIL.__version__)' 2>/dev/null
}

# links LIBRARY HEADER FUNCTION: can the C++ compiler build a program that uses the function?
links() {
    # shellcheck disable=SC2086  # CXX and the flags may hold several words
    printf '#include <stdio.h>\n#include <%s>\nint main() { auto* volatile f = &%s; return !f; }\n' \
        "$2" "$3" |
        ${CXX:-c++} -std=c++17 ${CXXFLAGS:-} -x c++ - ${LDFLAGS:-} "-l$1" -o /dev/null 2>/dev/null
}

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif have sudo; then
        sudo "$@"
    else
        die "this needs root, and there is no sudo. Have an administrator run: $*"
    fi
}

# install_packages WHAT "APT NAMES" "DNF NAMES" "BREW NAMES"
# shellcheck disable=SC2086  # each argument is a list of names
install_packages() {
    say "Installing $1"
    if have apt-get; then
        # One unreachable third-party source fails the update, though the install would work.
        as_root env DEBIAN_FRONTEND=noninteractive sh -c "apt-get update -qq; apt-get install -y -qq $2" >&2
    elif have dnf; then
        as_root dnf install -y $3 >&2
    elif have brew && [ -n "$4" ]; then
        brew install $4 >&2
    else
        die "cannot install $1 on this system: install it yourself, then run this again"
    fi
}

# conda_prefix FOLDER ARGUMENT...: installs conda-forge's packages there, unless that is done.
# CONDA_SUBDIR names another platform than this machine's.
conda_prefix() {
    local folder=$1 installer
    shift
    [ "$(cat "$folder/.packages" 2>/dev/null)" != "$*" ] || return 0
    installer=$(command -v micromamba || command -v mamba || command -v conda) ||
        die "this needs packages from conda-forge: put micromamba, mamba or conda on the PATH"
    say "Installing $* into $folder"
    rm -rf "$folder"
    "$installer" create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge \
        "$@" >&2 || return
    printf '%s' "$*" >"$folder/.packages"
}

# Homebrew's prefix is not on the compiler's search path on Apple silicon or Linux.
if have brew && ! have apt-get && ! have dnf; then
    brew_prefix=$(brew --prefix)
    export CPATH=$brew_prefix/include${CPATH:+:$CPATH}
    export LIBRARY_PATH=$brew_prefix/lib${LIBRARY_PATH:+:$LIBRARY_PATH}
    export CMAKE_PREFIX_PATH=$brew_prefix${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
fi
