"""A pack made on Linux opens on Windows, and the reverse.

The fixture was made on Windows, and Linux must write the same bytes. So it stands for both.
"""

import io
import json
import mmap
import shutil
import tarfile
from pathlib import Path

import lmdb
import pytest
import torch
from PIL import Image
from torchvision.datasets import ImageFolder
from torchvision.transforms import PILToTensor
from typer.testing import CliRunner

from fastload import FastLoader, PackedDataset, pack
from fastload._cli import app
from fastload._platform.paths import long_form
from support.awkward import encode, picture, read_tree, write_tree
from support.systems import not_under_wine

FIXTURES = Path(__file__).parents[1] / "fixtures"
# In a pack's order. Only an archive can hold them all on every system.
NAMES = [
    *("a:b/NUL.png", "a:b/back\\slash.png", "a:b/caf\udce9.png", 'a:b/what?"<>|*.png'),
    *("dot./Same.png", "dot./same.png", "größe 猫/\U0001f408.png"),
]
CLASSES = ["a:b", "dot.", "größe 猫"]
LABELS = [0, 0, 0, 0, 1, 1, 2]


def make_pack(folder):
    """Made the fixture. The nth image is 4 by 4 pixels of the colour (n, 10, 26)."""
    with tarfile.open("images.tar", "w", encoding="utf-8", format=tarfile.GNU_FORMAT) as archive:
        for number, name in enumerate(NAMES):
            member = tarfile.TarInfo(name)
            member.size = len(data := encode(Image.new("RGB", (4, 4), (number, 10, 26)), "PNG"))
            archive.addfile(member, io.BytesIO(data))
    return pack("images.tar", folder, raw=True, webdataset=False).path


def colours_and_labels(root):
    ((images, labels),) = FastLoader(PackedDataset(root, PILToTensor()), 99, engine="native")
    return images[:, :, 0, 0].tolist(), labels.tolist()


def run(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.fixture
def foreign(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(FIXTURES / "made_on_windows.lmdb", tmp_path / "pack")


def test_it_opens_with_its_names_and_pixels(foreign):
    dataset = PackedDataset(foreign)
    assert (dataset.classes, dataset._reader.names()) == (CLASSES, NAMES)
    assert [image.getpixel((0, 0)) for image, _ in dataset] == [(n, 10, 26) for n in range(7)]
    assert colours_and_labels(foreign) == ([[n, 10, 26] for n in range(7)], LABELS)
    dataset.samples = dataset.samples[::-2]
    assert [image.getpixel((0, 0))[0] for image, _ in dataset] == [6, 4, 2, 0]
    run("verify", foreign)
    with lmdb.open(str(foreign / "shard-00000-00"), readonly=True, lock=False) as shard:
        assert shard.stat()["entries"] == len(NAMES) + 1


@pytest.mark.skipif(mmap.PAGESIZE != 4096, reason="LMDB's pages are the system's")
def test_this_system_writes_the_same_files(foreign):
    assert read_tree(Path(make_pack("again"))) == read_tree(foreign)


def test_it_can_be_extended(foreign):
    write_tree(Path("more"), {"zebra/1.png": encode(Image.new("RGB", (4, 4), (7, 10, 26)), "PNG")})
    pack("more", foreign, append=True)
    assert colours_and_labels(foreign) == ([[n, 10, 26] for n in range(8)], [*LABELS, 3])


def test_it_unpacks_to_names_that_windows_allows_and_loses_nothing(foreign):
    assert run("unpack", foreign, "files")["samples"] == len(NAMES)
    for path in Path("files").rglob("*"):
        assert not set(path.name) & set('\\:*?"<>|') and path.stem != "NUL" and path.name[-1] != "."
    pack("files", "again", raw=True)
    assert PackedDataset("again").classes == CLASSES
    assert colours_and_labels("again") == colours_and_labels(foreign)


@pytest.mark.parametrize(
    "depth", [0, pytest.param(5, marks=not_under_wine("resolving long paths"))]
)
def test_paths_longer_than_windowss_limit(tmp_path, depth):
    deep = tmp_path.joinpath(*["猫" * 60] * depth)
    files = {f"{name}/{'x' * 200}.jpg": encode(picture(n)) for n, name in enumerate("ab")}
    source = write_tree(long_form(deep / "images", 260), files)
    ((expected, _),) = FastLoader(ImageFolder(source, PILToTensor()), 2, engine="native")
    pack(deep / "images", deep / "pack", size=None)
    run("unpack", deep / "pack", deep / "files")
    pack(deep / "files", deep / "pack", size=None, overwrite=True)
    dataset = PackedDataset(deep / "pack", PILToTensor())
    ((images, _),) = FastLoader(dataset, 2, engine="native")
    assert torch.equal(images, expected) and torch.equal(dataset[1][0], expected[1])


def test_a_shard_is_no_larger_than_its_data(tmp_path):
    image = encode(picture(0, 640, 480), "BMP")
    source = write_tree(tmp_path / "src", {f"a/{n}.bmp": image for n in range(20)})  # Two commits.
    pack(source, tmp_path / "out", size=None)
    (shard,) = (tmp_path / "out").glob("*/data.mdb")
    assert 20 * len(image) < shard.stat().st_size < 1.02 * 20 * len(image)
