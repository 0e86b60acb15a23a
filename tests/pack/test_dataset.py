import copy
import os
import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from fastload import PackedDataset, _core, pack
from fastload._storage.records import Kind
from support.awkward import encode, picture, write_tree
from support.systems import FORK, link_if_possible


def assert_same(packed, folder):
    """Through indexing, and through the engines' hooks."""
    assert len(packed) == len(folder)
    indices = np.arange(len(folder))[::-1]
    files, rows = packed._locate(indices)
    assert packed._labels(indices) == [folder.samples[i][1] for i in indices]
    for i, row in zip(indices, rows, strict=True):
        (image, label), (expected, expected_label) = packed[i], folder[i]
        assert (image.tobytes(), label) == (expected.tobytes(), expected_label)
        assert type(label) is type(expected_label)
        assert packed._describe(i) == str(folder.samples[i][0])
        data = Path(os.fsdecode(files[row["file"]])).read_bytes()[row["offset"] :][: row["length"]]
        assert data == Path(folder.samples[i][0]).read_bytes()
        assert (row["checksum"], row["kind"]) == (_core.crc32c(data), Kind.ENCODED)
        assert (row["width"], row["height"]) == image.size


def test_it_stands_for_imagefolder(plain_tree, plain_pack):
    packed, folder = PackedDataset(plain_pack), ImageFolder(plain_tree)
    assert_same(packed, folder)
    assert packed[-1][0].tobytes() == folder[-1][0].tobytes()
    assert packed[torch.tensor(9)][1] == 1
    assert not {"samples", "targets", "_numbers"} & vars(packed).keys()
    for name in ("classes", "class_to_idx", "targets", "samples", "imgs"):
        assert getattr(packed, name) == getattr(folder, name)
    assert packed.imgs is packed.samples
    assert Counter(packed.targets) == {0: 8, 1: 8, 2: 8}
    assert len(packed + packed) == 48
    for index in (24, -25):
        with pytest.raises(IndexError):
            packed[index]


EDITS = [
    "ds.samples = [s for s in ds.samples if s[1] != 1][::-1]",
    "ds.samples[3] = (ds.samples[20][0], 7)",
    "ds.imgs[3] = (ds.imgs[3][0], 0.0)",
    "del ds.samples[2:9]",
    "ds.samples += ds.samples[:2]",
    "ds.samples = ds.imgs[:5]; ds.samples = ds.imgs[5:]",
    "ds.samples = ds.imgs = [(Path(p), 'x') for p, _ in ds.samples[4:]]",
    "ds.samples = []",
    "ds.targets[0] = 5",
    "ds.target_transform = str",
]


@pytest.mark.parametrize("edit", EDITS)
def test_edits_act_as_on_imagefolder_and_survive_copying(plain_tree, plain_pack, edit):
    packed, folder = PackedDataset(plain_pack), ImageFolder(plain_tree)
    for dataset in (packed, folder):
        exec(edit, {"ds": dataset, "Path": Path})
    for twin in (packed, pickle.loads(pickle.dumps(packed)), copy.deepcopy(packed)):
        assert_same(twin, folder)
        assert (twin.samples, twin.imgs, twin.targets) == (
            folder.samples,
            folder.imgs,
            folder.targets,
        )
        assert (twin.imgs is twin.samples) == (folder.imgs is folder.samples)


def test_a_path_from_elsewhere_is_an_error(plain_pack):
    packed = PackedDataset(plain_pack)
    packed.samples = [("other/ant/0.jpg", 0)]
    with pytest.raises(FileNotFoundError, match=r"other/ant/0\.jpg"):
        packed[0]


def test_pickles_hold_no_paths_and_only_changed_lists(plain_pack):
    packed = PackedDataset(plain_pack)
    fresh = len(pickle.dumps(packed))
    assert len(packed.samples) == len(packed.imgs) == len(packed.targets)
    assert len(pickle.dumps(packed)) == fresh
    packed.samples = packed.samples[1:]
    assert b".jpg" not in pickle.dumps(packed)


@pytest.mark.parametrize("start", [FORK, "spawn"])
def test_the_stock_loader_gives_imagefolders_batches(plain_tree, plain_pack, start):
    transform = transforms.Compose([transforms.Resize((8, 8)), transforms.ToTensor()])
    packed = PackedDataset(plain_pack, transform)
    packed[0]  # Whatever a read leaves behind must cross to the worker.
    batches = list(DataLoader(packed, 5, num_workers=1, multiprocessing_context=start))
    expected = list(DataLoader(ImageFolder(plain_tree, transform), 5))
    torch.testing.assert_close(batches, expected, rtol=0, atol=0)


def test_only_the_touched_shards_are_listed(plain_pack):
    packed = PackedDataset(plain_pack)
    assert [len(packed._locate(np.arange(n)).files) for n in (0, 1, 24)] == [0, 1, 3]


def test_foreign_share_follows_the_samples(tmp_path):
    files = {f"a/{i}.jpg": encode(picture(i), "PNG" if i == 2 else "JPEG") for i in range(3)}
    src = write_tree(tmp_path / "src", files | {"a/p.jpg": encode(picture(0, 32, 32), "BMP")})
    kept = PackedDataset(pack(src, tmp_path / "kept", size=None).path)
    assert kept._foreign_share() == 0.25
    kept.samples = kept.samples[2:]
    assert kept._foreign_share() == 0.5
    default = PackedDataset(pack(src, tmp_path / "default").path)
    assert default._foreign_share() == 0
    assert default._locate(np.array([3])).rows["kind"] == [Kind.RAW]


def test_choosing_a_split(tmp_path, plain_pack, monkeypatch):
    files = {"train/a/1.jpg": encode(picture(0)), "val/b/1.jpg": encode(picture(1))}
    monkeypatch.chdir(tmp_path)
    pack(write_tree(tmp_path / "src", files), "out")
    shortcut = "shortcut" if link_if_possible(Path("shortcut"), "out/val") else "out/../out/val"
    opened = [
        PackedDataset("out", split="val"),
        PackedDataset("out/val/"),
        PackedDataset(shortcut),
    ]
    for root, split, message in [
        ("out", None, r"several splits.*\['train', 'val'\]"),
        ("out/test", None, "no split 'test'"),
        ("out/val", "train", "only one"),
        (plain_pack, "train", "has no splits"),
        ("src", None, "not a pack"),
        ("missing", None, "does not exist"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            PackedDataset(root, split=split)
    with pytest.raises(TypeError, match="split='val'"):
        PackedDataset("out", "val")
    monkeypatch.chdir("/")
    assert [dataset[0][1] for dataset in opened] == [1, 1, 1]
