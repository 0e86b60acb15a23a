import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch

# In a process of its own, since importing fastai changes torch's classes.
SCRIPT = """
import sys, torch
from fastai.data.core import DataLoaders
from fastai.learner import Learner
from fastai.metrics import accuracy
from fastai.callback import schedule
from torchvision import datasets, transforms
from fastload import FastLoader

steps = transforms.Compose([transforms.CenterCrop(16), transforms.ToTensor()])
photos = datasets.ImageFolder(sys.argv[1], steps)

def fitted(kind):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, 3))
    loaders = DataLoaders(kind(photos, 10, shuffle=True, num_workers=1), kind(photos, 10))
    learner = Learner(loaders, model, loss_func=torch.nn.CrossEntropyLoss(), metrics=accuracy)
    learner.fit_one_cycle(2, 0.01)
    return learner

ours, theirs = fitted(FastLoader), fitted(torch.utils.data.DataLoader)
assert ours.dls.train.explain().engine == "native"
assert list(map(list, ours.recorder.values)) == list(map(list, theirs.recorder.values))
assert ours.validate() == theirs.validate()
predictions, labels = ours.get_preds(dl=ours.dls.valid)
assert predictions.shape == (30, 3) and labels.tolist() == photos.targets

from fastai.callback import hook
from fastai.distributed import DistributedDL
from pytest import raises

for unsupported in [
    ours.get_preds, ours.show_results, ours.summary, ours.tta,
    lambda: ours.export(sys.argv[2]), lambda: ours.predict(photos[0][0]),
    lambda: ours.dls.show_batch(), lambda: ours.dls.test_dl([photos[0]]),
    lambda: ours.dls.add_tfms([abs], "after_batch"), lambda: DistributedDL(ours.dls.train, 0, 2),
]:
    with raises(AttributeError, match="'FastLoader' object has no attribute"):
        unsupported()
"""


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="fastai needs TorchScript")
def test_a_learner_trains_as_with_dataloader_and_the_rest_fails_as_documented(
    photo_folder, tmp_path
):
    if find_spec("fastai") is None:
        pytest.skip("fastai is not installed")
    subprocess.run([sys.executable, "-c", SCRIPT, photo_folder, tmp_path / "model"], check=True)
