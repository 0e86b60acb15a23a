"""Turn one image file into one record. Runs on many threads, mostly without the GIL."""

import io
import os
import re
import stat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from fastload import _core
from fastload._store.format import Codec
from fastload._store.packing.settings import Settings

MAX_FILE_BYTES = 1 << 30
MAX_PIXELS = 178_956_970  # Where Pillow, and so ImageFolder, refuses by default.
_MAX_JPEG_SIDE = 65500
_MAX_PADDING = 4096  # More zeros than this are a lost disk block.

# A small image that only Pillow decodes is stored as pixels, which is as exact and lets the native
# engine serve it, unless the pixels are larger than both of these.
_RAW_GROWTH = 4
_RAW_BYTES = 16 << 10


class Record(NamedTuple):
    """A sample's stored bytes, and what the index says of them."""

    data: bytes
    checksum: int
    width: int
    height: int
    codec: Codec


def shrunk_size(width: int, height: int, size: int | None) -> tuple[int, int]:
    """The size that torchvision's `Resize(size)` gives, except that nothing is enlarged."""
    if size is None or min(width, height) <= size:
        return width, height
    if width <= height:
        return size, int(size * height / width)
    return int(size * width / height), size


def convert_file(path: str, settings: Settings) -> Record | str:
    """A file's record, or the reason why it has none."""
    try:
        data = _read(path)
        size = _core.jpeg_size(data)
        return _from_jpeg(data, size, settings) if size else _from_other(data, settings)
    except UnidentifiedImageError:
        return "not an image that Pillow can read"
    except MemoryError:
        raise  # The machine's fault, not the file's: skipping would lose a good sample.
    except Exception as error:  # Pillow's decoders raise nearly every type.
        return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _read(path: str) -> bytes:
    # Fewer system calls than `open` makes: each one gives up the GIL and waits for it.
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # A pipe must not block.
    try:
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("not a regular file")
        if status.st_size > MAX_FILE_BYTES:
            raise ValueError(f"{status.st_size:,} bytes is over the limit of {MAX_FILE_BYTES:,}")
        data = os.read(fd, status.st_size)
        while len(data) < status.st_size and (more := os.read(fd, status.st_size - len(data))):
            data += more
    finally:
        os.close(fd)
    if not data:
        raise ValueError("the file is empty")
    return data


def _from_jpeg(data: bytes, size: tuple[int, int], settings: Settings) -> Record:
    _check_pixel_count(*size)
    target = shrunk_size(*size, settings.size)
    if target == size and not settings.raw:
        _check_jpeg(data)
        return _record(data, size, Codec.JPEG)
    try:
        pixels = _core.decode_jpeg(data, *target)
    except ValueError:  # Damaged, or of a kind that the core leaves to Pillow.
        return _from_other(data, settings)
    return _from_pixels(pixels, settings)


def _from_other(data: bytes, settings: Settings) -> Record:
    image = Image.open(io.BytesIO(data))
    _check_pixel_count(*image.size)
    if image.format in ("JPEG", "MPO"):
        _check_jpeg(data)  # Pillow reads a garbled JPEG without a word.
    rgb = image.convert("RGB")
    target = shrunk_size(*rgb.size, settings.size)
    if target != rgb.size:
        return _from_pixels(_core.resize(np.array(rgb), *target), settings)
    compact = 3 * rgb.width * rgb.height <= max(_RAW_BYTES, _RAW_GROWTH * len(data))
    if settings.raw or (settings.size is not None and compact):
        return _record(rgb.tobytes(), rgb.size, Codec.RAW)
    return _record(data, rgb.size, Codec.OTHER)


def _from_pixels(pixels: NDArray[np.uint8], settings: Settings) -> Record:
    size = pixels.shape[1], pixels.shape[0]
    if settings.raw or max(size) > _MAX_JPEG_SIDE:
        return _record(pixels.tobytes(), size, Codec.RAW)
    data = _core.encode_jpeg(pixels, settings.quality, settings.subsampling)
    return _record(data, size, Codec.JPEG)


def _record(data: bytes, size: tuple[int, int], codec: Codec) -> Record:
    return Record(data, _core.crc32c(data), *size, codec)


def _check_jpeg(data: bytes) -> None:
    problem = _core.check_jpeg(data)
    if problem and not _is_padding(problem, data):
        raise ValueError(problem)


def _is_padding(problem: str, data: bytes) -> bool:
    """Whether libjpeg's only complaint is of zeros before the end marker, as some cameras write."""
    left_over = re.search(r"(\d+) extraneous bytes before marker 0xd9", problem)
    if not left_over or int(left_over[1]) > _MAX_PADDING:
        return False
    return data.endswith(bytes(int(left_over[1])), 0, data.rfind(b"\xff\xd9"))


def _check_pixel_count(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} pixels is over the limit of {MAX_PIXELS:,}")
