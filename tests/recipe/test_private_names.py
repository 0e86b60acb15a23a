"""A release of torchvision or timm that renames a private name costs only what needs that name.

Each case runs in a process whose library source is rewritten as it is imported, so the library
works as before under the new name, and fastload is imported after the change.
"""

import json
import subprocess
import sys

import pytest
from torchvision.transforms import v2

from fastload._recipe.compiler import compile_transform
from support.pictures import write_folder

SCRIPT = r"""
import json, re, sys, warnings
from importlib.machinery import SourceFileLoader

root, names = sys.argv[1], sys.argv[2:]
private = re.compile(rf"\b({'|'.join(names)})\b")
get_code = SourceFileLoader.get_code

def get_renamed_code(self, module):
    if module.partition(".")[0] in ("torchvision", "timm"):
        source, renamed = private.subn(r"\1_moved", self.get_source(module))
        if renamed:
            return compile(source, self.path, "exec")
    return get_code(self, module)

SourceFileLoader.get_code = get_renamed_code

import torch
from timm.data import ImageDataset
from timm.data.auto_augment import AugmentOp
from torch.utils.data import DataLoader
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.models import ResNet18_Weights
from torchvision.transforms import v2

from fastload import FastLoader

def folder(*steps, after=()):
    return ImageFolder(root, v1.Compose([v1.CenterCrop(16), *steps, v1.ToTensor(), *after]))

def certain(policy):
    policy_list = next(value for value in vars(policy).values() if isinstance(value, list))
    policy_list[:] = [(("Invert", 1.0, None),)]
    return policy

preset = ResNet18_Weights.DEFAULT.transforms(crop_size=16, resize_size=16)
datasets = {
    "plain": folder(),
    "Pad": folder(v2.Pad(2, fill=77)),
    "RandomErasing": folder(after=[v2.RandomErasing(p=0)]),
    "v1.AutoAugment": folder(certain(v1.AutoAugment())),
    "v2.AutoAugment": folder(certain(v2.AutoAugment())),
    "AugmentOp": folder(AugmentOp("Solarize", prob=1, magnitude=5)),
    "ImageDataset": ImageDataset(root, transform=folder().transform),
    "preset": ImageFolder(root, v1.Compose([v1.CenterCrop(16), preset])),
}
report = {}
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always", UserWarning)
    for name, dataset in datasets.items():
        for _ in range(2):
            loader = FastLoader(dataset, 2)
            torch.testing.assert_close(list(loader), list(DataLoader(dataset, 2)))
        if loader.explain().engine != "native":
            report[name] = loader.explain().reason
print(json.dumps([report, [str(each.message) for each in caught]]))
"""
# For each private name: the datasets of the script that need it.
NEEDS = {
    "_fill": ["Pad", "v2.AutoAugment"],
    "_get_fill": ["Pad", "v2.AutoAugment"],
    "_log_ratio": ["RandomErasing"],
    "_augmentation_space": ["v1.AutoAugment"],
    "_AUGMENTATION_SPACE": ["v2.AutoAugment"],
    "_policies": ["v2.AutoAugment"],
    "_solarize_level_to_arg": ["AugmentOp"],
    "_max_retries": ["ImageDataset"],
    "ImageClassification": [],
}


@pytest.mark.parametrize(
    "names",
    [
        ["_fill", "_log_ratio", "_max_retries", "ImageClassification"],
        ["_get_fill", "_augmentation_space"],
        ["_AUGMENTATION_SPACE", "_solarize_level_to_arg"],
        ["_policies"],
    ],
    ids=" ".join,
)
@pytest.mark.usefixtures("ordinary_imports")
def test_only_what_needs_a_renamed_name_runs_in_python_with_one_warning(names, tmp_path):
    pytest.importorskip("timm.data")
    command = [sys.executable, "-B", "-c", SCRIPT, str(write_folder(tmp_path, 4)), *names]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    reasons, warned = json.loads(run.stdout)

    needed = {dataset: name for name in names for dataset in NEEDS[name]}
    assert reasons.keys() == needed.keys()
    assert all(f".{name}," in reasons[dataset] for dataset, name in needed.items())
    assert all("Upgrade fastload" in message for message in warned)
    assert len(warned) == len({*needed.values()})
    assert {name for name in names if f".{name}," in " ".join(warned)} == {*needed.values()}


@pytest.mark.parametrize("method", ["forward", "_get_random_item", "_check_inputs_moved"])
def test_a_replaced_method_is_noticed_whatever_its_name(method, monkeypatch):
    monkeypatch.setattr(v2.RandAugment, "_check_inputs_moved", lambda self: None, raising=False)
    step = v2.RandAugment()
    setattr(step, method, lambda *_: None)
    assert "a replaced method" in compile_transform(step).obstacle
