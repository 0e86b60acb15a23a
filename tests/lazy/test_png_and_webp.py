"""`Image.open` on a PNG or WebP: the same images and errors as under DataLoader, with less work."""

import io
from unittest import mock

import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from torch.utils.data import DataLoader
from torchvision import transforms as v1

from fastload import FastLoader, _core
from fastload._lazy import eager_sources
from support import pngs
from support.awkward import with_alpha
from support.deferring import Custom, assert_as_dataloader
from support.formats import needs
from support.kernels import IS_PILLOW_SIMD
from support.pictures import encode, photo
from support.programs import attempt, facts

pytestmark = [needs("PNG"), pytest.mark.filterwarnings("ignore:Palette images")]
KINDS = [
    pngs.png(seed=seed, colour=colour, depth=depth, interlaced=interlaced)
    for seed, (colour, depth) in enumerate(pngs.KINDS)
    for interlaced in (False, True)
]
SOUND = [*KINDS, *pngs.sound_pngs().values()]
WEBPS = [
    encode(photo(0), "WEBP"),
    encode(photo(1), "WEBP", lossless=True, method=0, xmp=b"<x/>"),
    encode(with_alpha(photo(2)), "WEBP"),
    encode(photo(3), "WEBP", save_all=True, append_images=[photo(4)]),
    encode(photo(5), "WEBP")[:-9],
]


def all_about(source):
    """What a program can see of an image and its file, before and after some usual steps."""
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    image = Image.open(file)
    seen = [attempt(lambda: image.load() and None), attempt(lambda: image.load() and None)]
    hidden = {name for name in vars(image) if name.startswith(("_PngImageFile", "_WebPImageFile"))}
    seen += [sorted(vars(image)), image.fp is None, image.tile, image.decoderconfig]
    seen += [getattr(image, name, None) for name in ("private_chunks", "_text", *sorted(hidden))]
    seen.append(file.tell() if isinstance(source, bytes) else image.filename)
    steps = [
        lambda: image.convert("RGB").resize((9, 7)),
        lambda: image.resize((9, 7), Image.NEAREST),
        lambda: image.convert("RGBA"),
        lambda: image.convert("L"),
        lambda: np.array(image),
        image.getpalette,
        lambda: dict(image.getexif()),
        lambda: image.seek(image.n_frames - 1) or v1.functional.to_tensor(image),
        lambda: image,
    ]
    return repr(seen + [attempt(lambda step=step: facts(step())) for step in steps])


def assert_alike(get, items):
    dataset = Custom(lambda item: attempt(get, item), items)
    assert list(FastLoader(dataset, 8)) == list(DataLoader(dataset, 8))


@pytest.fixture
def decodes():
    with mock.patch.object(_core, "png_rows", wraps=_core.png_rows) as spy:
        yield lambda: {call.args[0] for call in spy.call_args_list}


def test_the_core_decodes_every_kind_of_png():
    assert_alike(all_about, SOUND)
    dataset = Custom(lambda data: Image.open(io.BytesIO(data)).tobytes(), SOUND)
    expected = list(DataLoader(dataset, 8))
    with mock.patch.object(Image.core, "zip_decoder", side_effect=AssertionError):
        assert list(FastLoader(dataset, 8)) == expected


@pytest.mark.parametrize(
    ("mode", "size", "is_ours"),
    [
        ("RGBA", (50, 100), True),
        ("RGBA", (50, 101), False),
        ("I;16", (100, 100), True),
        ("I;16", (100, 101), False),
        ("L", (16_384, 1), True),
        ("L", (16_385, 1), False),
    ],
)
def test_a_large_png_is_left_to_pillow(monkeypatch, decodes, mode, size, is_ours):
    monkeypatch.setattr(eager_sources, "_MOST_SAMPLE_BYTES", 20_000)
    data = encode(Image.new(mode, size, 7), "PNG")
    assert_alike(all_about, [data])
    assert (data in decodes()) is is_ours


def test_odd_pngs_and_webps():
    files = [*pngs.odd_pngs().values(), *map(pngs.mutated, range(100)), *WEBPS]
    assert_alike(all_about, files)


def test_files_opened_by_name_are_closed(tmp_path):
    def get(path):
        image = Image.open(path)
        file = image.fp
        image.load()
        return repr((file.closed, all_about(path)))

    for number, data in enumerate([*KINDS[::5], *WEBPS[:4]]):
        (tmp_path / str(number)).write_bytes(data)
    assert_alike(get, sorted(tmp_path.iterdir()))


def test_an_error_in_later_metadata_comes_from_load(monkeypatch, decodes):
    monkeypatch.setattr(PngImagePlugin, "MAX_TEXT_CHUNK", 3)
    data = pngs.png(after=pngs.METADATA)
    assert "ValueError: Decompressed" in all_about(data)
    assert_alike(all_about, [data])
    assert_alike(lambda _: facts(v1.functional.to_tensor(Image.open(io.BytesIO(data))))[2], [0])
    assert data in decodes()


def test_a_png_inside_another_file_is_the_one_decoded():
    first, second = pngs.png(seed=1), pngs.png(seed=2)

    def get(_):
        file = io.BytesIO(first + second)
        file.seek(len(first))
        return PngImagePlugin.PngImageFile(file).tobytes()

    assert_alike(get, [0])


@pytest.mark.parametrize(("kind", "mode"), [("PNG", "RGB"), ("PNG", "L"), ("WEBP", "RGB")])
def test_the_steps_after_loading_are_one_run_of_the_core(runs, kind, mode):
    train = v1.Compose([v1.RandomResizedCrop(24), v1.RandomHorizontalFlip(1), v1.ToTensor()])
    files = [encode(photo(number).convert(mode), kind) for number in range(12)]
    assert_as_dataloader(Custom(lambda f: train(Image.open(io.BytesIO(f)).convert("RGB")), files))
    # Pillow-SIMD converts between grey and colour itself, so the core takes over at the resize.
    ops = ["crop", "resize", "horizontal_flip"][IS_PILLOW_SIMD and mode == "L" :]
    assert [run.ops for run in runs[-4:]] == [ops] * 4


def test_an_image_and_its_mask_in_workers():
    def get(number):
        image = Image.open(io.BytesIO(encode(photo(number), "PNG")))
        mask = Image.open(io.BytesIO(encode(photo(number).quantize(5), "PNG")))
        box = (number, 3, 60, 50)
        labels = np.array(mask.crop(box).resize((16, 16), Image.NEAREST))
        return v1.functional.to_tensor(image.crop(box).resize((16, 16))), labels

    assert_as_dataloader(Custom(get, range(8)), num_workers=1)
