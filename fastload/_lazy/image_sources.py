"""Where deferred images begin: loading a JPEG, and making an image from bytes or an array."""

import io
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from PIL import Image, JpegImagePlugin

from fastload import _core
from fastload._errors import Unsupported
from fastload._lazy.checks import noise, require_match, test_images
from fastload._lazy.images import MODES, Recorder, is_loaded, new_image, new_source, recorder_of
from fastload._lazy.pixels import Array, Jpeg
from fastload._lazy.scope import Scope, using

# Room for metadata. A longer file than this and its raw pixels is left to Pillow, which stops at
# the image's end and so never reads, say, a video that follows it.
_MOST_EXTRA_BYTES = 1 << 20
# Not its subclass for files of several pictures.
_JPEG_TYPES = {JpegImagePlugin.JpegImageFile}
LOADING_HOOKS = frozenset(
    ["load", "load_read", "load_seek", "load_prepare", "load_end", "tile_prefix"]
)


def load_jpeg(scope: Scope, original: Callable[..., Any], image: Any) -> Any:
    _defer_loading(scope, image)
    return original(image)


def loaded_recorder(scope: Scope, image: Any, *, adopts: bool = False) -> Recorder:
    """As `recorder_of`, for a function that would begin by loading the image.

    It never calls Pillow's `load`, which raises some errors only the first time.
    """
    if getattr(image, "tile", None):
        _defer_loading(scope, image)
    return recorder_of(image, adopts=adopts)


def _defer_loading(scope: Scope, image: Any) -> None:
    """Reads the file as Pillow would, but decodes nothing.

    Only a file on which Pillow cannot fail is deferred, so no error comes later than it would.
    """
    if type(image) not in _JPEG_TYPES or is_loaded(image):
        raise Unsupported("is not a JPEG that waits to be loaded")
    mode, size, file = image.mode, image.size, image.fp
    is_as_opened = (
        [tuple(tile) for tile in image.tile] == [("jpeg", (0, 0, *size), 0, (mode, ""))]
        and not image.decoderconfig
        and LOADING_HOOKS.isdisjoint(vars(image))
    )
    if not is_as_opened or mode not in MODES or "jpeg" in Image.DECODERS:
        raise Unsupported("is not to be decoded in the usual way")
    require_match(_decoded)
    data = read_whole(file, 3 * size[0] * size[1] + _MOST_EXTRA_BYTES)
    found = _core.inspect_jpeg(data)
    if found is None or found[:3] != (*size, len(mode)):
        raise Unsupported("may be damaged, or is of a rare kind")
    image.im = Recorder(new_source(size, Jpeg(data, _decode_in_pillow)), mode)
    scope.history.bytes_read += len(data)
    if image._exclusive_fp:
        file.close()
    else:  # Where Pillow, which reads whole blocks, would have left it.
        file.seek(min(len(data), found[3] + -found[3] % image.decodermaxblock))
    image.tile, image.readonly, image.fp, image.map = [], 0, None, None


def read_whole(file: Any, limit: int) -> bytes:
    length = file.seek(0, io.SEEK_END)
    if length > limit:
        raise Unsupported("is far longer than its image")
    file.seek(0)
    data: bytes = file.read(length)
    return data


def _decode_in_pillow(data: bytes) -> Array:
    # Not `Image.open`, which may be the user's, and has checked this file once already.
    with using(None):
        return np.atleast_3d(np.asarray(JpegImagePlugin.JpegImageFile(io.BytesIO(data))))


def from_bytes(
    _scope: Scope,
    _original: object,
    mode: str,
    size: Any,
    data: Any,
    decoder_name: str = "raw",
    *rest: Any,
) -> Image.Image:
    """`Image.fromarray` ends here too, except on grey, which shares the array's memory."""
    layout = rest[0] if len(rest) == 1 and type(rest[0]) is tuple else rest
    if mode not in MODES or decoder_name != "raw" or layout not in ((), (mode,), (mode, 0, 1)):
        raise Unsupported("is not plain RGB or grey")
    if type(size) is not tuple or not all(type(side) is int and side > 0 for side in size):
        raise Unsupported(f"has size={size!r}")
    require_match(test_images)
    width, height = size
    levels = np.frombuffer(data, np.uint8).reshape(height, width, len(mode))
    # The caller may write to its buffer afterwards.
    pixels = new_source(size, levels if type(data) is bytes else levels.copy())
    return new_image(Recorder(pixels, mode))


def test_jpegs() -> Iterator[bytes]:
    """One of each layout that the core decodes."""
    for channels, subsampling in (3, "4:4:4"), (3, "4:2:2"), (3, "4:2:0"), (1, "4:4:4"):
        with using(None), io.BytesIO() as file:
            image = Image.fromarray(noise(45, 37, channels).squeeze())
            image.save(file, "JPEG", subsampling=subsampling)
            data = file.getvalue()
        yield data


def _decoded() -> Iterator[Image.Image]:
    return (JpegImagePlugin.JpegImageFile(io.BytesIO(data)) for data in test_jpegs())
