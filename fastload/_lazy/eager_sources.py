"""Loads PNGs and WebPs at once, since only decoding them shows whether Pillow would raise.

The core decodes a PNG, of any mode. Pillow's own libwebp decodes a WebP, and the core takes its
output as it is. On RGB and grey, the steps that follow are deferred as for a JPEG.
"""

import io
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin, WebPImagePlugin

from fastload import _core
from fastload._errors import Unsupported
from fastload._lazy.checks import noise, require_match
from fastload._lazy.image_sources import LOADING_HOOKS, read_whole
from fastload._lazy.images import MODES, Recorder, is_loaded, new_source
from fastload._lazy.pixels import require_size
from fastload._lazy.scope import Scope, this_thread, using

# The core holds a PNG several times over, and keeps its scratch memory. Pillow goes row by row.
_MOST_SAMPLE_BYTES = 64 << 20
# Room for the chunks' framing, and for the 1 MiB of metadata that the core accepts.
_MOST_EXTRA_BYTES = 2 << 20


def wrap_load(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For `ImageFile.load`. Not by `trying`, since Pillow's own hooks may raise part of the way."""

    def load(self: Any) -> Any:
        scope, decode = this_thread.scope, _DECODERS.get(type(self))
        if scope is not None and decode is not None and self.tile:
            held = None
            with suppress(Exception):
                _require_as_opened(self)
                held = decode(scope, self)
            if held is not None:
                _finish_loading(self, held)
        return original(self)

    return load


def _require_as_opened(image: Any) -> None:
    ((decoder, box, _, _),) = image.tile
    if is_loaded(image) or image.n_frames != 1 or box != (0, 0, *image.size):
        raise Unsupported("is not a still image that waits to be loaded")
    if image.decoderconfig or decoder in Image.DECODERS or LOADING_HOOKS & vars(image).keys():
        raise Unsupported("is not to be decoded in the usual way")


def _decode_png(scope: Scope, image: Any) -> Any:
    """Returns what `image.im` is to hold."""
    if "PNG" not in _core.formats():
        raise Unsupported("needs libdeflate")
    require_match(_loaded_pngs)
    mode, (width, height) = image.mode, image.size
    require_size(image.size)
    is_deep = ";16" in image.tile[0][3]
    sample_bytes = width * height * Image.getmodebands(mode) * (2 if is_deep else 1)
    if sample_bytes > _MOST_SAMPLE_BYTES:
        raise Unsupported("would take too much memory")
    position = image.fp.tell()
    try:
        data = read_whole(image.fp, sample_bytes + _MOST_EXTRA_BYTES)
    finally:
        image.fp.seek(position)
    *size, depth, colour, is_interlaced = struct.unpack_from(">IIBBxxB", data, 16)
    file_mode, layout = PngImagePlugin._MODES[depth, colour]
    # They differ for a PNG inside another file, or an image whose attributes have been assigned.
    tile = "zip", (0, 0, *size), data.find(b"IDAT") + 4, layout
    opened = tuple(image.tile[0]), mode, image.info.get("interlace", 0)
    if opened != (tile, file_mode, is_interlaced):
        raise Unsupported("is not as its file says")
    began, began_running = time.perf_counter_ns(), time.thread_time()
    rows = _core.png_rows(data)
    scope.history.decode_nanoseconds += time.perf_counter_ns() - began
    scope.history.core_seconds += time.thread_time() - began_running
    scope.history.bytes_read += len(data)
    scope.has_deferred = True
    if mode == layout in MODES:
        return Recorder(new_source(image.size, rows.reshape(height, width, -1)), mode)
    with using(None):
        return Image.frombytes(mode, image.size, rows.data, "raw", layout).im


def _take_webp(_scope: Scope, image: Any) -> Recorder:
    """By now the plugin has decoded it, and put the pixels in the place of the file."""
    width, height = image.size
    is_plain = tuple(image.tile[0]) == ("raw", (0, 0, width, height), 0, "RGBX")
    if not is_plain or image.mode != "RGB" or type(image.fp) is not io.BytesIO:
        raise Unsupported("is not plain RGB")
    require_match(_loaded_webps)
    levels = np.frombuffer(image.fp.getvalue(), np.uint8).reshape(height, width, 4)
    return Recorder(new_source(image.size, levels), "RGB")


def _finish_loading(image: Any, held: Any) -> None:
    """All that `ImageFile.load` does besides decoding. A PNG's hooks read its later metadata."""
    image.im, image.map = held, None
    image.load_prepare()
    if image.tile[0][0] == "zip":
        image.fp.seek(image.tile[0][2])
        while image.load_read(image.decodermaxblock):
            pass
    image.tile, image.readonly = [], 0
    image.load_end()
    if image._exclusive_fp:
        image.fp.close()
    image.fp = None


_DECODERS: dict[type, Callable[[Scope, Any], Any]] = {
    PngImagePlugin.PngImageFile: _decode_png,
    WebPImagePlugin.WebPImageFile: _take_webp,
}


# Trials, for `require_match`.


def _reloaded(kind: Any, mode: str) -> Image.Image:
    with using(None), io.BytesIO() as file:
        Image.fromarray(noise(21, 13, 3)).convert(mode).save(file, kind.format)
        data = file.getvalue()
    image: Image.Image = kind(io.BytesIO(data))
    image.load()
    return image


def _loaded_pngs() -> Iterator[Image.Image]:
    for mode in "RGB", "L", "RGBA", "P", "1":
        image = _reloaded(PngImagePlugin.PngImageFile, mode)
        yield from (image, image.convert("RGB"))


def _loaded_webps() -> Iterator[Image.Image]:
    yield _reloaded(WebPImagePlugin.WebPImageFile, "RGB")
