import os
import subprocess
import sys

import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler
from torchvision import transforms
from torchvision.datasets import ImageFolder

from fastload import FastLoader
from support.systems import needs_fork
from support.toy_data import Filled

lightning = pytest.importorskip("lightning")

QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


class Model(lightning.LightningModule):
    """Notes what it is given, and by which loader."""

    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()))
        self.labels, self.dtypes = [], set()

    def training_step(self, batch):
        self.loader = self.trainer.train_dataloader
        self.labels += batch[1].tolist()
        self.dtypes.add(batch[0].dtype)
        return batch[0].mean() * self.scale

    def predict_step(self, batch):
        self.loader = self.trainer.predict_dataloaders
        return batch[0]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def test_the_loader_rebuilt_for_predict_keeps_its_keywords_and_engine(photos):
    model, loader = Model(), FastLoader(photos, 8, dtype=torch.float64, on_error="skip")
    predictions = lightning.Trainer(**QUIET).predict(model, loader)
    assert model.loader is not loader
    assert (model.loader.explain().engine, model.loader.on_error) == ("native", "skip")
    expected = next(iter(DataLoader(photos, 30)))[0].double()
    torch.testing.assert_close(torch.cat(predictions), expected, rtol=0, atol=0)


class CheckedInEachRank(Model):
    def on_train_end(self):
        expected = []
        for epoch in range(2):
            sampler = DistributedSampler(self.loader.dataset, 2, self.global_rank)
            sampler.set_epoch(epoch)
            expected += [self.loader.dataset.targets[index] for index in sampler]
        assert self.labels == expected
        assert (self.loader.explain().engine, self.dtypes) == ("native", {torch.float64})


@needs_fork
def test_the_loader_rebuilt_for_ddp_keeps_its_keywords_and_engine(photo_folder):
    # In a process of its own, since ranks cannot be forked once autograd or OpenMP has run.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, __file__, photo_folder], env=environment, check=True)


def test_fit_with_persistent_workers():
    model, loader = Model(), FastLoader(Filled(8), 2, num_workers=1, persistent_workers=True)
    lightning.Trainer(**QUIET, max_epochs=2).fit(model, loader)
    assert model.labels == list(range(8)) * 2
    assert loader._iterator is None  # Lightning found the workers, and stopped them.


if __name__ == "__main__":
    steps = transforms.Compose([transforms.CenterCrop(16), transforms.ToTensor()])
    shuffled = FastLoader(ImageFolder(sys.argv[1], steps), 5, shuffle=True, dtype=torch.float64)
    trained = CheckedInEachRank()
    lightning.Trainer(**QUIET, devices=2, strategy="ddp_fork", max_epochs=2).fit(trained, shuffled)
    assert trained.scale < 1
