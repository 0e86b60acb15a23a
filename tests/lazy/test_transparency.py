"""Nothing but the speed tells a dataset that its images are deferred."""

import io
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageFilter
from torchvision.io import decode_image
from torchvision.transforms import functional as f1
from torchvision.transforms.v2 import functional as f2

from fastload import FastLoader
from fastload._lazy import images
from support.deferring import Custom, assert_as_dataloader
from support.pictures import encode, photo
from support.plain_steps import TRAIN, rgb, train

pytestmark = pytest.mark.filterwarnings("ignore:.*(deprecated|TorchCodec)")
both_engines = pytest.mark.parametrize("num_workers", [0, 2])


def damaged_files():
    plain = encode(photo(0, 200, 200))
    scan = plain.index(b"\xff\xda") + 14
    late = len(plain) * 9 // 10
    return {
        "cut": plain[: len(plain) // 2],
        "no end marker": plain[:-2],
        "restarted download": plain[:late] + plain,
        "unknown marker": plain[:late] + b"\xff\x02" + plain[late:],
        "second scan": plain[:-2] + plain[scan - 14 :],
        "garbled": plain[: scan + 99] + bytes(400) + plain[scan + 499 :],
        "short scan": plain[: scan + 99] + plain[-2:],
        "bad table": plain.replace(
            b"\xff\xc4\x00\x1f\x00\x00\x01", b"\xff\xc4\x00\x1f\x00\x01\x00"
        ),
    }


@pytest.mark.parametrize("tolerant", [False, True])
@pytest.mark.parametrize("name", damaged_files())
def test_a_damaged_file_raises_on_the_line_where_pillow_does(monkeypatch, name, tolerant):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", tolerant)

    def get(data):
        try:
            image = Image.open(io.BytesIO(data)).convert("RGB")
        except OSError as error:
            return str(error)
        return f1.to_tensor(image.crop((0, 0, 32, 32)))

    assert_as_dataloader(Custom(get, [damaged_files()[name]] * 2), 1)


def test_a_file_that_changes_after_it_is_loaded_does_not_change_the_image(files, tmp_path):
    def get(path):
        (twin := tmp_path / "copy.jpg").write_bytes(Path(path).read_bytes())
        image = rgb(twin)
        twin.write_bytes(b"")
        return TRAIN(image)

    assert_as_dataloader(Custom(get, files))


def test_an_image_may_be_cast_to_another_class_as_fastai_does(files):
    class Typed(Image.Image):
        def tobytes(self, *arguments):
            return super().tobytes(*arguments)[::-1]

    def get(path):
        opened = Image.open(path)
        opened.load()
        image = opened._new(opened.im).convert("RGB").resize((24, 24))
        image.__class__ = Typed
        return f1.to_tensor(image), np.array(image), opened.format, opened.filename

    assert_as_dataloader(Custom(get, files))


def test_a_users_filter_gets_pillows_own_object(files):
    class Inspect(ImageFilter.MultibandFilter):
        def filter(self, image):
            return Image.core.blend(image, image, 0.5)

    assert_as_dataloader(Custom(lambda path: TRAIN(rgb(path).filter(Inspect())), files))


@both_engines
def test_images_in_a_batch_are_real(files, num_workers):
    dataset = Custom(lambda path: rgb(path).resize((9, 9)), files)
    assert_as_dataloader(dataset, collate_fn=list, num_workers=num_workers)
    (image,) = next(iter(FastLoader(dataset, collate_fn=list, num_workers=num_workers)))
    assert type(image.im).__name__ == "ImagingCore"


@both_engines
def test_a_dataset_may_cache_its_images(files, num_workers):
    def dataset():
        cache = {}

        def get(path):
            if path not in cache:
                cache[path] = rgb(path)
            result = TRAIN(cache[path])
            cache[path].paste((9, 9, 9), (0, 0, 30, 30))
            return result

        return Custom(get, files[:6] * 6)

    assert_as_dataloader(dataset, num_workers=num_workers)


def two_views(data):
    image = rgb(io.BytesIO(data))
    for side in 8, 9:
        f1.to_tensor(image.resize((side, side)))
    return image.resize((9, 9))


THUMBNAILS = {
    "PNG": ("PNG", lambda data: rgb(io.BytesIO(data)).resize((9, 9))),
    "array": ("PNG", lambda data: Image.fromarray(np.array(rgb(io.BytesIO(data)))).resize((9, 9))),
    "shared decode": ("JPEG", two_views),
}


@pytest.mark.parametrize("name", THUMBNAILS)
def test_a_cache_filled_in_one_fetch_does_not_hold_the_full_images(monkeypatch, name):
    monkeypatch.setattr(images, "_MOST_HELD_BYTES", 1 << 20)
    kind, thumbnail = THUMBNAILS[name]
    data, held = encode(photo(0, 300, 300), kind), []

    def get(count):
        thumbnail(data)  # The first one also pays for imports and trials.
        tracemalloc.start()
        try:
            cache = [thumbnail(data) for _ in range(count)]
            held.append(tracemalloc.get_traced_memory()[0])
        finally:
            tracemalloc.stop()
        return [f1.to_tensor(image) for image in cache]

    assert_as_dataloader(Custom(get, [40]))
    assert max(held) < 3 << 20


def test_tensors_keep_their_aliasing_when_room_is_made(monkeypatch, files):
    monkeypatch.setattr(images, "_MOST_HELD_BYTES", 0)

    def get(path):
        x = decode_image(path)
        part = f2.crop(x, 1, 1, 9, 9)
        flipped = f2.horizontal_flip(part)
        other = train(path)
        x.zero_()
        return part, flipped, other

    assert_as_dataloader(Custom(get, files))


def test_images_are_deferred_again_after_many_batches_without_any(runs, files):
    items = [None] * 30 + files * 30
    list(FastLoader(Custom(lambda path: train(path) if path else 0, items)))
    assert len(runs) > 100
