"""Folders of PNGs and WebPs, through the whole loader."""

import subprocess
import sys
from functools import partial
from unittest import mock

import pytest
import torch
from PIL import Image, ImagePalette, PngImagePlugin, WebPImagePlugin
from torch.utils.data import DataLoader
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.io import decode_image

from fastload import FastLoader
from fastload._diagnose.doctor import decoders
from fastload._sources.folders import FolderSource
from support import pngs
from support.formats import format_off, needs
from support.pictures import assert_same_batches, encode, photo, write_folder

pytestmark = [needs("PNG"), needs("WEBP")]
STEPS = v1.Compose([v1.Resize(20), v1.CenterCrop(16), v1.RandomHorizontalFlip(1), v1.ToTensor()])


def folder_of(root, files):
    (root / "class").mkdir()
    for name, data in files.items():
        (root / "class" / name).write_bytes(data)
    return root


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Formats take turns, and some have another's name."""
    names = {"JPEG": "jpg", "PNG": "png", "WEBP": "webp"}
    files = {
        f"{suffix} {kind}.{suffix}": encode(photo(len(kind), 40, 30), kind)
        for kind in names
        for suffix in names.values()
    }
    files["indexed.png"] = encode(photo(0, 40, 30).quantize(9), "PNG")
    return ImageFolder(folder_of(tmp_path_factory.mktemp("mixed"), files), STEPS)


def test_they_compile_and_pillow_decodes_none(mixed):
    loader = FastLoader(mixed, 4)
    assert loader.explain().reason == "the dataset and every transform compile"
    with mock.patch.object(FolderSource, "load_image", side_effect=AssertionError):
        assert_same_batches(loader, DataLoader(mixed, 4))


def outcomes(loader):
    batches, results = iter(loader), []
    for _ in range(len(loader)):
        try:
            results.append(next(batches)[0].numpy().tobytes())
        except Exception as error:
            results.append(type(error))
    return results


def test_odd_files_give_dataloaders_pixels_or_errors(tmp_path):
    files = {f"{name}.png": data for name, data in pngs.odd_pngs().items()}
    files["animated.webp"] = encode(photo(0), "WEBP", save_all=True, append_images=[photo(1)])
    files["cut.webp"] = encode(photo(0), "WEBP")[:-9]
    dataset = ImageFolder(folder_of(tmp_path, files), STEPS)
    expected = outcomes(DataLoader(dataset))
    assert {bytes, type} == set(map(type, expected))
    assert outcomes(FastLoader(dataset, engine="native")) == expected


def test_pillows_limit_on_pixels_holds(mixed, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 500)
    assert outcomes(FastLoader(mixed)) == [Image.DecompressionBombError] * len(mixed)


def test_torchvisions_decoder_keeps_its_pngs(tmp_path):
    """It keeps all 16 bits, where Pillow keeps 8."""
    root = folder_of(tmp_path, {"deep.png": pngs.png(depth=16)})
    dataset = ImageFolder(root, v1.CenterCrop(8), loader=partial(decode_image, mode="RGB"))
    assert FastLoader(dataset).explain().engine == "inline"
    (images, _), (expected, _) = *FastLoader(dataset, engine="native"), *DataLoader(dataset)
    assert torch.equal(images.int(), expected.int())


@pytest.mark.parametrize(("name", "library"), [("PNG", "libdeflate"), ("WEBP", "libwebp")])
def test_a_build_without_a_library_works_and_says_what_is_off(tmp_path, name, library):
    dataset = ImageFolder(write_folder(tmp_path, 4, suffix=name.lower()), STEPS)
    assert decoders.formats().note is None
    with format_off(name):
        for engine, chosen in ("auto", "inline"), ("native", "native"):
            loader = FastLoader(dataset, 2, engine=engine)
            plan = loader.explain()
            assert plan.engine == chosen
            assert f"{name} is off, since fastload was built without {library}" in plan.reason
            assert_same_batches(loader, DataLoader(dataset, 2))
        finding = decoders.formats()
    assert name not in finding.found
    assert f"Install {library}-dev" in finding.note


def test_a_format_is_off_where_pillow_would_not_agree():
    script = """
import sys
sys.modules["PIL._webp"] = None
from PIL import Image
Image.Image.convert = lambda image, mode: Image.new(mode, image.size, (1, 1, 1))
from fastload._storage.formats import formats_off
print(*formats_off().values(), sep="; ")
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.count("this Pillow") == 2


def test_the_older_mode_for_deep_grey_stays_native(tmp_path, monkeypatch):
    monkeypatch.setitem(PngImagePlugin._MODES, (16, 0), ("I", "I;16B"))
    root = folder_of(tmp_path, {"deep.png": pngs.png(seed=2, colour=pngs.GREY, depth=16)})
    loader = FastLoader(ImageFolder(root, STEPS))
    assert loader.explain().engine == "native"
    assert_same_batches(loader, DataLoader(loader.dataset))


def darkening(owner, name):
    def patched(image, *arguments):
        result = real(image, *arguments)
        if not image.tile:
            image.im.paste((9, 9, 9), (0, 0, 20, 30))
        return result

    real = getattr(owner, name)
    return mock.patch.object(owner, name, patched)


def another_plugin(name):
    def factory(*_):
        return photo(9)

    return mock.patch.dict(Image.OPEN, {name: (factory, Image.OPEN[name][1])})


PATCHES = {
    "PNG's load_end": lambda: darkening(PngImagePlugin.PngImageFile, "load_end"),
    "WebP's load": lambda: darkening(WebPImagePlugin.WebPImageFile, "load"),
    "a chunk": lambda: mock.patch.object(PngImagePlugin.PngStream, "chunk_IHDR", lambda *_: 1 / 0),
    "a PNG plugin": partial(another_plugin, "PNG"),
    "a WebP plugin": partial(another_plugin, "WEBP"),
    "a decoder": lambda: mock.patch.dict(Image.DECODERS, zip=lambda *_: 1 / 0),
    "a PNG's layout": lambda: mock.patch.dict(PngImagePlugin._MODES, {(8, 2): ("RGB", "BGR")}),
    "every PNG's layout": lambda: mock.patch.object(PngImagePlugin, "_MODES", {}),
    "a palette": lambda: mock.patch.object(
        ImagePalette.ImagePalette, "getdata", lambda palette: ("BGR", palette.palette)
    ),
    "no WebP": lambda: mock.patch.object(WebPImagePlugin, "SUPPORTED", False),
}


@pytest.mark.filterwarnings("ignore:image file could not be identified")
@pytest.mark.parametrize("name", PATCHES)
def test_a_patch_to_their_plugins_is_honoured(mixed, name):
    loader = FastLoader(mixed)
    before = outcomes(loader)
    with PATCHES[name]():
        assert outcomes(loader) == outcomes(DataLoader(mixed)) != before
    assert loader.explain().engine == "native"


@pytest.mark.parametrize("limit", ["MAX_TEXT_CHUNK", "MAX_TEXT_MEMORY"])
def test_pillows_limits_on_text_may_be_raised_and_hold_if_lowered(tmp_path, monkeypatch, limit):
    root = folder_of(tmp_path, {"text.png": pngs.png(after=pngs.METADATA)})
    loader = FastLoader(ImageFolder(root, STEPS))
    monkeypatch.setattr(PngImagePlugin, limit, 1 << 30)
    assert loader.explain().engine == "native"
    monkeypatch.setattr(PngImagePlugin, limit, 3)
    assert outcomes(loader) == [ValueError]


@pytest.mark.parametrize(
    ("limit", "value", "outcome"),
    [
        ("MAX_TEXT_CHUNK", None, TypeError),
        ("MAX_TEXT_CHUNK", 1e9, TypeError),
        ("MAX_TEXT_CHUNK", 1 << 70, OverflowError),
        ("MAX_TEXT_MEMORY", None, TypeError),
    ],
)
def test_a_limit_that_pillow_cannot_use_fails_only_files_with_text(
    tmp_path, monkeypatch, limit, value, outcome
):
    files = {"plain.png": pngs.png(), "text.png": pngs.png(after=pngs.METADATA)}
    dataset = ImageFolder(folder_of(tmp_path, files), STEPS)
    monkeypatch.setattr(PngImagePlugin, limit, value)
    assert outcomes(FastLoader(dataset)) == [dataset[0][0].numpy().tobytes(), outcome]
