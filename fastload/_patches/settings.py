"""The libraries' tables and switches that change a sample, though no function is replaced."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torchvision
from PIL import Image, ImageFilter, JpegImagePlugin
from torchvision import tv_tensors
from torchvision.transforms import functional

from fastload._patches.own_code import is_library_own, original
from fastload._patches.snapshot import Snapshot
from fastload._torch_private import global_hooks

_JPEG_START = b"\xff\xd8\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01"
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
    snapshot.note_keys(Image.OPEN, ["JPEG"])
    snapshot.note_keys(Image.DECODERS, ["jpeg"])
    snapshot.note_reading(_up_to_jpeg, Image.ID)
    factory, accepts = Image.OPEN.get("JPEG", (None, None))
    is_usual = original(factory) is original(JpegImagePlugin.jpeg_factory)
    if not (is_usual and is_library_own(accepts)) or "jpeg" in Image.DECODERS:
        yield "another JPEG plugin or decoder is registered with Pillow"
    for name in _up_to_jpeg(Image.ID):
        factory, accepts = Image.OPEN.get(name, (None, None))
        if not is_library_own(factory) and (accepts is None or accepts(_JPEG_START)):
            yield f"Pillow offers JPEGs to the plugin {name} first"


def for_collating(table: dict[Any, Any], snapshot: Snapshot) -> Iterator[str]:
    """The core stands in for collating the pairs and their images. Labels go through the table."""
    snapshot.note_items(table)
    for kinds, function in table.items():
        is_ours = issubclass(tuple, kinds) or issubclass(tv_tensors.Image, kinds)
        if is_ours and not is_library_own(function):
            yield f"default_collate has been given a function for {kinds}"


def _up_to_jpeg(names: list[str]) -> list[str]:
    return names[: names.index("JPEG")] if "JPEG" in names else names.copy()


def _type_of_results(image: torch.Tensor) -> type:
    return type(image.neg())


def _call(getter: Callable[[], Any]) -> Any:
    return getter()
