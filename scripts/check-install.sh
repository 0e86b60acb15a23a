#!/usr/bin/env bash
# Installs fastload into a new venv outside the checkout, then packs, loads and benches there.
#
#   scripts/check-install.sh dist/fastload-*-cp311-*.whl
#   PYTHON=python3.13 scripts/check-install.sh "git+file://$PWD"
#
# VENV names a folder in which to keep the venv, so that the next check need not fetch PyTorch.
# It may also name a conda environment.
# shellcheck source=scripts/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"

[ $# = 1 ] || die "usage: scripts/check-install.sh WHEEL|SDIST|URL"
package=$1
[ ! -e "$package" ] || package=$(realpath "$package")

unset PYTHONPATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
venv=${VENV:-$work/venv}
[ -x "$venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$venv"
venv=$(realpath "$venv")
cd "$work"

say "Installing $package on $(venv_python --version)"
venv_pip uninstall --quiet --quiet --yes fastload
venv_pip install --quiet "$package"

venv_python "$root/scripts/check_install.py"
say "The install works"
