#!/usr/bin/env bash
# Installs conda-forge's MinIO server into .venv/minio, for the tests and benchmarks of buckets.
# shellcheck source=scripts/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"

[ ! -x "$venv/minio/bin/minio" ] && ! have minio || exit 0
for installer in micromamba mamba conda; do
    have "$installer" || continue
    say "Installing MinIO"
    rm -rf "$venv/minio"
    exec "$installer" create --quiet --yes --prefix "$venv/minio" --override-channels \
        --channel conda-forge minio-server >&2
done
die "the tests of buckets need MinIO: put micromamba, conda or minio itself on the PATH"
