"""The datasets beyond ImageFolder and packs, against DataLoader."""

import functools
import gc
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, random_split
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

from fastload import FastLoader
from support.pictures import MEAN, STD, assert_same_batches, photo, write_folder

CROP = v1.Compose([v1.CenterCrop(10), v1.RandomHorizontalFlip(1), v1.ToTensor()])
PLANES = np.random.default_rng(0).integers(0, 256, (9, 3, 12, 14), np.uint8)
GREY = torch.from_numpy(PLANES[:, 0])
LABELS = np.arange(9, dtype=np.uint8)


def undownloaded(kind, transform, **attributes):
    dataset = kind.__new__(kind)
    vars(dataset).update(attributes, transform=transform, target_transform=None)
    return dataset


def assert_native_and_same(dataset, batch_size=4):
    assert FastLoader(dataset, batch_size).explain().engine == "native"
    assert_same_batches(FastLoader(dataset, batch_size), DataLoader(dataset, batch_size))


@pytest.mark.parametrize(
    "transform",
    [
        CROP,
        v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize([0.1], [0.3])]),
    ],
)
@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        (datasets.CIFAR10, {"data": PLANES.transpose(0, 2, 3, 1), "targets": list(range(9))}),
        (datasets.CIFAR100, {"data": PLANES.transpose(0, 2, 3, 1).copy(), "targets": LABELS}),
        (datasets.FashionMNIST, {"data": GREY, "targets": torch.from_numpy(LABELS)}),
        (datasets.EMNIST, {"data": GREY.transpose(1, 2), "targets": list(LABELS)}),
        (datasets.QMNIST, {"data": GREY, "targets": torch.eye(9), "compat": True}),
        (datasets.QMNIST, {"data": GREY, "targets": torch.eye(9), "compat": False}),
        (datasets.USPS, {"data": GREY.numpy(), "targets": list(range(9))}),
        (datasets.SVHN, {"data": PLANES, "labels": LABELS}),
        (datasets.STL10, {"data": PLANES[:, :, ::-1], "labels": LABELS}),
    ],
)
def test_array_datasets(kind, attributes, transform):
    assert_native_and_same(undownloaded(kind, transform, **attributes))


@pytest.mark.parametrize("workers", [0, 1])
def test_an_array_dataset_with_a_python_step(workers):
    transform = v1.Compose([v1.CenterCrop(10), lambda image: image.rotate(90), v1.ToTensor()])
    dataset = undownloaded(datasets.MNIST, transform, data=GREY, targets=LABELS)
    assert_same_batches(FastLoader(dataset, 4, num_workers=workers), DataLoader(dataset, 4))


def test_an_array_may_be_dropped_during_an_epoch_and_one_of_floats_stays_in_python():
    dataset = undownloaded(datasets.SVHN, CROP, data=PLANES.copy(), labels=LABELS)
    expected, batches = list(DataLoader(dataset, 2)), iter(FastLoader(dataset, 2, num_workers=1))
    dataset.data = PLANES.astype(np.float32)
    gc.collect()
    assert_same_batches(batches, expected)
    assert "SVHN.data is not a uint8" in FastLoader(dataset).explain().reason


def test_imagenet_and_random_split(tmp_path):
    write_folder(tmp_path / "val", 9)
    torch.save(({f"class_{n}": (str(n),) for n in range(3)}, []), tmp_path / "meta.bin")
    for part in random_split(datasets.ImageNet(tmp_path, "val", transform=CROP), [5, 4]):
        assert_native_and_same(part)


def test_timms_dataset_and_its_way_with_unreadable_files(tmp_path):
    timm_data = pytest.importorskip("timm.data")
    dataset = timm_data.ImageDataset(str(write_folder(tmp_path, 9)), transform=CROP)
    assert_native_and_same(dataset)
    Path(dataset.reader.samples[2][0]).write_bytes(b"not an image")
    with pytest.warns(UserWarning, match=r"0006\.jpg"):
        assert_native_and_same(dataset)
    dataset.input_img_mode = "L"
    assert "input_img_mode='L'" in FastLoader(dataset).explain().reason


@pytest.mark.filterwarnings("ignore:.*deprecated")
class TestDecodeImage:
    STEPS = (v2.CenterCrop(32), v2.ToDtype(torch.float32, True))

    def dataset(self, root, *steps, loader=decode_image):
        write_folder(root, 20)
        photo(0).convert("L").save(root / "class_0" / "0003.jpg")
        return datasets.ImageFolder(root, v2.Compose([*self.STEPS, *steps]), loader=loader)

    def test_a_grey_file_keeps_its_one_channel(self, tmp_path):
        dataset = self.dataset(tmp_path)
        assert_native_and_same(dataset, 1)
        with pytest.raises(RuntimeError, match="equal size"):
            next(iter(FastLoader(dataset, 4)))

    def test_normalize_spreads_a_grey_file_over_three(self, tmp_path):
        assert_native_and_same(self.dataset(tmp_path, v2.Normalize(MEAN, STD)))

    @pytest.mark.parametrize("mode", ["rgb", ImageReadMode.RGB])
    def test_with_mode_rgb(self, tmp_path, mode):
        write_folder(tmp_path, 1)
        photo(1).convert("RGBA").save(tmp_path / "class_0" / "alpha.png")
        loader = functools.partial(decode_image, mode=mode)
        assert_native_and_same(self.dataset(tmp_path, loader=loader))
