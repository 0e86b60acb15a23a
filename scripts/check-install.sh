#!/usr/bin/env bash
# Installs fastload into a new venv outside the checkout, then packs, loads and benches there.
#
#   scripts/check-install.sh dist/fastload-*-cp311-*.whl
#   PYTHON=python3.13 scripts/check-install.sh "git+file://$PWD"
#
# VENV names a folder in which to keep the venv, so that the next check need not fetch PyTorch.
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

venv_python - <<'PYTHON'
from pathlib import Path
from PIL import Image

for number in range(24):
    folder = Path("images", str(number % 3))
    folder.mkdir(parents=True, exist_ok=True)
    bands = [Image.effect_noise((20 + number, 24), 60) for _ in range(3)]
    Image.merge("RGB", bands).resize((400 + number, 300)).save(folder / f"{number}.jpg")
PYTHON

say "fastload pack"
"$venv/bin/fastload" pack images out.lmdb

say "FastLoader against DataLoader"
venv_python - "$package" <<'PYTHON'
import importlib.resources
import sys

import psutil
import torch
from torch.utils.data import DataLoader
from torchvision import transforms

import fastload

assert fastload.__file__.startswith(sys.prefix), f"imported {fastload.__file__}"
for name in ("py.typed", "_core.pyi"):
    assert (importlib.resources.files(fastload) / name).is_file(), f"{name} is missing"

steps = [transforms.Resize(128), transforms.CenterCrop(112), transforms.PILToTensor()]
dataset = fastload.PackedDataset("out.lmdb", transforms.Compose(steps))
((ours, our_labels),) = fastload.FastLoader(dataset, 24, num_workers=2, engine="native")
((theirs, their_labels),) = DataLoader(dataset, 24)
difference = (ours.int() - theirs.int()).abs().max().item()
assert torch.equal(our_labels, their_labels) and difference <= 2, f"{difference} levels apart"
print(f"The native engine's pixels are at most {difference} levels from DataLoader's")

if "manylinux" in sys.argv[1]:
    mapped = [each.path for each in psutil.Process().memory_maps()]
    assert any("fastload.libs/libjpeg" in path for path in mapped), "libjpeg is not the wheel's"
PYTHON

say "fastload bench"
"$venv/bin/fastload" bench images --workers 1 --batch-size 8 --turns 1 --seconds 0.1
say "The install works"
