#!/usr/bin/env bash
# Builds an sdist, and from it a wheel that holds its own image libraries, into dist/. Linux only.
# It needs the headers of libjpeg-turbo, libdeflate and libwebp, which scripts/setup.sh installs.
#
#   scripts/build-wheel.sh [PYTHON...]    one wheel for each interpreter; python3 by default
#
# auditwheel gives the wheel the oldest manylinux tag that this machine's libraries allow.
# shellcheck source=scripts/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"

[ "$(uname -s)" = Linux ] || die "auditwheel works only on Linux. Elsewhere, use: pip install ."
[ $# -gt 0 ] || set -- python3
for python in "$@"; do
    have "$python" || die "'$python' was not found. Usage: scripts/build-wheel.sh [PYTHON...]"
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
        die "'$python' is older than Python 3.10"
done

unset PYTHONPATH
export PIP_DISABLE_PIP_VERSION_CHECK=1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

tools=$root/build/wheel-tools
if [ ! -x "$tools/bin/auditwheel" ]; then
    say "Installing the build tools into $tools"
    "$1" -m venv "$tools"
    "$tools/bin/pip" install --quiet build patchelf auditwheel >&2
fi

say "Building the sdist"
"$tools/bin/python" -I -m build --sdist --outdir "$work/dist" "$root" >&2

# From the sdist and not the checkout, so that a file missing from the sdist stops the build.
for python in "$@"; do
    say "Building the wheel for $("$python" --version)"
    "$python" -m venv --clear "$work/venv"
    # By name: auditwheel gives each bundled library one that nothing else has.
    "$work/venv/bin/pip" wheel --no-deps --no-cache-dir --wheel-dir "$work/plain" \
        --config-settings cmake.define.FASTLOAD_LINK_BY_PATH=OFF \
        --config-settings cmake.define.FASTLOAD_PNG=ON --config-settings cmake.define.FASTLOAD_WEBP=ON \
        "$work"/dist/*.tar.gz >&2
done

say "Bundling the image libraries"
PATH=$tools/bin:$PATH auditwheel repair --wheel-dir "$work/dist" "$work"/plain/*.whl >&2

mkdir -p "$root/dist"
for file in "$work"/dist/*; do
    mv "$file" "$root/dist/"
    printf '%s\n' "$root/dist/${file##*/}"
done
