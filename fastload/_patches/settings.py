"""The libraries' tables and switches that change a sample, though no function is replaced."""

import math
import sys
from collections.abc import Callable, Iterator
from numbers import Integral, Real
from typing import Any

import torch
import torchvision
from PIL import Image, ImageFilter, JpegImagePlugin, PngImagePlugin, WebPImagePlugin
from torchvision import tv_tensors
from torchvision.transforms import functional

from fastload import _core
from fastload._patches.own_code import is_library_own, original
from fastload._patches.snapshot import Snapshot
from fastload._torch_private import global_hooks

# For each format that the core decodes: its plugin, its factory's and its decoder's names, and how
# its files may start.
_FORMATS = {
    "JPEG": (JpegImagePlugin, "jpeg_factory", "jpeg", [b"\xff\xd8\xff\xe0\0\x10JFIF\0\1\1\0\0\1"]),
    "PNG": (PngImagePlugin, "PngImageFile", "zip", [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"]),
    "WEBP": (
        WebPImagePlugin,
        "WebPImageFile",
        "raw",
        [b"RIFF\0\1\0\0WEBPVP8" + kind for kind in (b" ", b"L", b"X")],
    ),
}
# The core accepts a PNG with less metadata than this; see csrc/codecs/png_chunks.cpp.
_PNG_METADATA_BYTES = 1 << 20
# The type and the highest value that Pillow can use for each. It hands the first to zlib.
_PNG_LIMITS: dict[str, tuple[Any, float]] = {
    "MAX_TEXT_CHUNK": (Integral, sys.maxsize),
    "MAX_TEXT_MEMORY": (Real, math.inf),
}
# How the core takes Pillow to read each depth and colour type: as what mode, from what layout.
_PNG_MODES = {
    (1, 0): ("1", "1"),
    (2, 0): ("L", "L;2"),
    (4, 0): ("L", "L;4"),
    (8, 0): ("L", "L"),
    (16, 0): ("I;16", "I;16B"),
    (8, 2): ("RGB", "RGB"),
    (16, 2): ("RGB", "RGB;16B"),
    (1, 3): ("P", "P;1"),
    (2, 3): ("P", "P;2"),
    (4, 3): ("P", "P;4"),
    (8, 3): ("P", "P"),
    (8, 4): ("LA", "LA"),
    (16, 4): ("RGBA", "LA;16B"),
    (8, 6): ("RGBA", "RGBA"),
    (16, 6): ("RGBA", "RGBA;16B"),
}
# Older releases read 16-bit grey as "I", which converts to RGB alike.
_OLDER_PNG_MODES = _PNG_MODES | {(16, 0): ("I", "I;16B")}
_CONSTANTS = (
    Image.Transpose.__members__ | Image.Resampling.__members__ | Image.Transform.__members__
)
_TV_IMAGE = tv_tensors.Image(torch.zeros(1, 1, 1, device="cpu"))
_SMOOTH = (3, 3), 13, 0, (1, 1, 1, 1, 5, 1, 1, 1, 1)


def for_any_pipeline(snapshot: Snapshot) -> Iterator[str]:
    """What is not as the core assumes. Each setting is noted in the snapshot."""
    for getter in torch.get_default_dtype, torchvision.get_image_backend:
        snapshot.note_reading(_call, getter)
    snapshot.note_items(modes := getattr(functional, "pil_modes_mapping", {}))
    if any(code != Image.Resampling[mode.name.partition("_")[0]] for mode, code in modes.items()):
        yield "torchvision's pil_modes_mapping has been edited"
    snapshot.note_names(Image, _CONSTANTS)
    for name, value in _CONSTANTS.items():
        if vars(Image).get(name, value) != value:
            yield f"PIL.Image.{name} has been changed"
    snapshot.note_names(ImageFilter.SMOOTH, ["filterargs"])
    if ImageFilter.SMOOTH.filterargs != _SMOOTH:
        yield "PIL.ImageFilter.SMOOTH has been edited"
    if getattr(sys.modules.get("timm.data.auto_augment"), "_LEVEL_DENOM", 10) != 10:
        yield "timm's _LEVEL_DENOM has been changed"


def for_modules(snapshot: Snapshot) -> Iterator[str]:
    for hooks in global_hooks():
        snapshot.note_items(hooks)
        if hooks:
            yield "a global forward hook is registered, and runs on each transform"


def for_tv_tensors(snapshot: Snapshot) -> Iterator[str]:
    snapshot.note_reading(_type_of_results, _TV_IMAGE)
    if _type_of_results(_TV_IMAGE) is not torch.Tensor:
        yield "tv_tensors.set_return_type changes the type of the batch"


def for_files(snapshot: Snapshot) -> Iterator[str]:
    """Pillow gives a file to the first of its plugins that accepts it."""
    snapshot.note_keys(Image.OPEN, _FORMATS)
    snapshot.note_reading(_plugins_ahead, Image.ID)
    for name, (plugin, usual, decoder, starts) in _FORMATS.items():
        snapshot.note_keys(Image.DECODERS, [decoder])
        factory, accepts = Image.OPEN.get(name, (None, None))
        is_usual = original(factory) is original(getattr(plugin, usual)) and is_library_own(factory)
        if not (is_usual and is_library_own(accepts)) or decoder in Image.DECODERS:
            yield f"another {name} plugin or decoder is registered with Pillow"
        for other in _plugins_ahead(Image.ID)[name]:
            factory, accepts = Image.OPEN.get(other, (None, None))
            if not is_library_own(factory) and (accepts is None or any(map(accepts, starts))):
                yield f"Pillow offers {name}s to the plugin {other} first"
    if "PNG" in _core.formats():
        yield from _for_pngs(snapshot)
    if "WEBP" in _core.formats():
        snapshot.note_names(WebPImagePlugin, ["SUPPORTED"])
        if not WebPImagePlugin.SUPPORTED:
            yield "PIL.WebPImagePlugin.SUPPORTED has been turned off"


def _for_pngs(snapshot: Snapshot) -> Iterator[str]:
    snapshot.note_names(PngImagePlugin, ["_MODES", *_PNG_LIMITS])
    snapshot.note_items(modes := getattr(PngImagePlugin, "_MODES", {}))
    if modes not in (_PNG_MODES, _OLDER_PNG_MODES):
        yield "PIL.PngImagePlugin._MODES has been edited"
    for name, (kind, highest) in _PNG_LIMITS.items():
        limit = getattr(PngImagePlugin, name)
        if not (isinstance(limit, kind) and _PNG_METADATA_BYTES <= limit <= highest):
            yield f"PIL.PngImagePlugin.{name} has been set to {limit!r}"


def for_collating(table: dict[Any, Any], snapshot: Snapshot) -> Iterator[str]:
    """The core stands in for collating the pairs and their images. Labels go through the table."""
    snapshot.note_items(table)
    for kinds, function in table.items():
        is_ours = issubclass(tuple, kinds) or issubclass(tv_tensors.Image, kinds)
        if is_ours and not is_library_own(function):
            yield f"default_collate has been given a function for {kinds}"


def _plugins_ahead(names: list[str]) -> dict[str, list[str]]:
    return {name: names[: names.index(name) if name in names else None] for name in _FORMATS}


def _type_of_results(image: torch.Tensor) -> type:
    return type(image.neg())


def _call(getter: Callable[[], Any]) -> Any:
    return getter()
