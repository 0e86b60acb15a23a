"""`on_error="skip"` on the native engine."""

from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from fastload import FastLoader
from support.pictures import assert_same_batches, write_folder


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("crop", [[], [v1.CenterCrop(32)]])
def test_the_next_good_sample_stands_in_with_its_label(tmp_path, crop, suffix):
    write_folder(tmp_path, 12, (40, 40), suffix, classes=12)
    dataset = ImageFolder(tmp_path, v1.Compose([*crop, v1.ToTensor()]), lambda y: 1 / (y - 6))
    paths = [Path(dataset.samples[index][0]) for index in (0, 1, 7, 6)]
    paths[0].unlink()
    paths[1].write_bytes(b"not an image")
    paths[2].write_bytes(paths[2].read_bytes()[:-200])
    loader = FastLoader(dataset, 4, on_error="skip", engine="native")
    with pytest.warns(UserWarning, match="Skipped") as caught:
        batches = list(loader)
    expected = DataLoader(dataset, 4, sampler=[2, 2, 2, 3, 4, 5, 4, 4, 8, 9, 10, 11])
    assert_same_batches(batches, expected)
    assert all(any(path.name in str(each.message) for each in caught) for path in paths)
    assert loader.stats().skipped == 4


def test_a_batch_with_no_good_sample_raises(tmp_path):
    dataset = ImageFolder(write_folder(tmp_path, 3), v1.Compose([v1.CenterCrop(8), v1.ToTensor()]))
    Path(dataset.samples[0][0]).unlink()
    batches = iter(FastLoader(dataset, 2, sampler=[0, 0, 1, 2], on_error="skip"))
    with pytest.raises(FileNotFoundError, match=r"0000\.jpg"):
        next(batches)
    assert torch.equal(next(batches)[1], torch.tensor([1, 2]))
