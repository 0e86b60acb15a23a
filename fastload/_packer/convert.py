"""Turn one image file into one record. Runs on many threads, mostly without the GIL."""

import io
import os
import stat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from fastload import _core
from fastload._pack.format import IMAGE_FORMATS, Codec
from fastload._packer.inputs.splits import SourceSplit
from fastload._packer.jpeg_damage import find_damage
from fastload._packer.settings import PackSettings
from fastload._storage.faults import raise_if_machine_fault

MAX_FILE_BYTES = 1 << 30
MAX_PIXELS = 178_956_970  # Where Pillow, and so ImageFolder, refuses by default.
_MAX_JPEG_SIDE = 65500
_HEADER_SLACK = 4096  # Bytes searched past the first scan marker, which may be a false match.
_DEEP_MODES = ("I", "F")  # And "I;16" with its variants.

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
    remark: tuple[str, str] | None = None  # The kind and reason of a line for the report.


def shrunk_size(width: int, height: int, size: int | None) -> tuple[int, int]:
    """The size that torchvision's `Resize(size)` gives, except that nothing is enlarged."""
    if size is None or min(width, height) <= size:
        return width, height
    if width <= height:
        return size, int(size * height / width)
    return int(size * width / height), size


def convert_sample(split: SourceSplit, position: int, settings: PackSettings) -> Record | str:
    """The record of a file or of a Caffe database's entry, or the reason why it has none."""
    path = split.file_of(position)
    try:
        image = split.database.load(position, MAX_FILE_BYTES) if split.database else _read(path)
        if isinstance(image, bytes):
            return _from_bytes(image, settings)
        _check_pixel_count(image.shape[1], image.shape[0])
        return _from_decoded(image, settings, as_pixels=True)
    except UnidentifiedImageError:
        return "not an image that Pillow can read"
    except Exception as error:  # Pillow's decoders raise nearly every type.
        raise_if_machine_fault(error, path)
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


def _from_bytes(data: bytes, settings: PackSettings) -> Record:
    size = _core.jpeg_size(data)
    if not size:
        return _from_other(data, settings)
    _check_pixel_count(*size)
    header = data[: _HEADER_SLACK + data.find(b"\xff\xda")]  # Searching holds the GIL.
    has_exif = b"Exif\0\0" in header or b"tiff:Orientation" in header
    orientation = _orientation(_open(data)) if has_exif else None
    if orientation and settings.apply_exif:
        return _from_other(data, settings)
    record = _from_jpeg(data, size, settings)
    return record._replace(remark=_rotation_remark(orientation, settings))


def _from_jpeg(data: bytes, size: tuple[int, int], settings: PackSettings) -> Record:
    target = shrunk_size(*size, settings.size)
    if target == size and not settings.raw:
        if _core.check_jpeg(data):
            _decode_checked(data)
        else:  # Pillow parses the header itself, and refuses some that libjpeg accepts.
            _open(data)
        return _record(data, size, Codec.JPEG)
    try:
        pixels = _core.decode_jpeg(data, *target)
    except ValueError:  # Damaged, or of a kind that the core leaves to Pillow.
        return _from_other(data, settings)
    return _from_pixels(pixels, settings)


def _from_other(data: bytes, settings: PackSettings) -> Record:
    image = _decode_checked(data)
    orientation = _orientation(image)
    remark = _clipping_remark(image) or _rotation_remark(orientation, settings)
    rotates = orientation is not None and settings.apply_exif
    rgb = _upright(image.convert("RGB"), orientation) if rotates else image.convert("RGB")
    compact = 3 * rgb.width * rgb.height <= max(_RAW_BYTES, _RAW_GROWTH * len(data))
    as_pixels = settings.raw or (settings.size is not None and (compact or rotates))
    must_change = rotates or image.format not in IMAGE_FORMATS
    if must_change or as_pixels or shrunk_size(*rgb.size, settings.size) != rgb.size:
        record = _from_decoded(np.array(rgb), settings, as_pixels)
    else:
        record = _record(data, rgb.size, Codec.OTHER)
    return record._replace(remark=remark)


def _from_decoded(pixels: NDArray[np.uint8], settings: PackSettings, as_pixels: bool) -> Record:
    """The record of decoded pixels. It is lossless unless they must be shrunk."""
    size = pixels.shape[1], pixels.shape[0]
    target = shrunk_size(*size, settings.size)
    if target != size:
        return _from_pixels(_core.resize(pixels, *target), settings)
    if as_pixels:
        return _record(pixels.tobytes(), size, Codec.RAW)
    png = io.BytesIO()
    Image.fromarray(pixels).save(png, "PNG", compress_level=1)
    return _record(png.getvalue(), size, Codec.OTHER)


def _from_pixels(pixels: NDArray[np.uint8], settings: PackSettings) -> Record:
    size = pixels.shape[1], pixels.shape[0]
    if settings.raw or max(size) > _MAX_JPEG_SIDE:
        return _record(pixels.tobytes(), size, Codec.RAW)
    data = _core.encode_jpeg(pixels, settings.quality, settings.subsampling)
    return _record(data, size, Codec.JPEG)


def _record(data: bytes, size: tuple[int, int], codec: Codec) -> Record:
    return Record(data, _core.crc32c(data), *size, codec)


def _open(data: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(data))
    except UnidentifiedImageError:
        if data.startswith(b"\xff\xd8\xff"):
            raise ValueError("a JPEG whose header Pillow rejects") from None
        raise


def _decode_checked(data: bytes) -> Image.Image:
    image = _open(data)
    _check_pixel_count(*image.size)
    # Pillow decodes a garbled JPEG without any error.
    if image.format in ("JPEG", "MPO") and (damage := find_damage(data)):
        raise ValueError(damage)
    image.load()
    return image


def _orientation(image: Image.Image) -> int | None:
    """The EXIF orientation, unless it is upright. Pillow itself applies a TIFF's as it loads."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except MemoryError:
        raise
    except Exception:  # Broken metadata does not make the pixels unreadable.
        return None
    return orientation if orientation in range(2, 9) else None


def _upright(image: Image.Image, orientation: int | None) -> Image.Image:
    bare = Image.frombytes("RGB", image.size, image.tobytes())  # Drops tags that may be broken.
    bare.getexif()[ExifTags.Base.Orientation] = orientation
    return ImageOps.exif_transpose(bare)


def _rotation_remark(orientation: int | None, settings: PackSettings) -> tuple[str, str] | None:
    if orientation is None:
        return None
    state = "applied" if settings.apply_exif else "not applied"
    return "rotated", f"EXIF orientation {orientation}, {state}"


def _clipping_remark(image: Image.Image) -> tuple[str, str] | None:
    """Pillow makes RGB of a 16-bit or float image by clipping to 0..255, not by scaling."""
    if image.mode.partition(";")[0] not in _DEEP_MODES:
        return None
    values = np.asarray(image)
    low, high = values.min(), values.max()
    if low >= 0 and high <= 255 and not (values % 1).any():
        return None
    return "clipped", f"values from {low:g} to {high:g} are cut to whole numbers from 0 to 255"


def _check_pixel_count(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} pixels is over the limit of {MAX_PIXELS:,}")
