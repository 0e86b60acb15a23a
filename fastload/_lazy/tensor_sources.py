"""Where deferred tensors begin: converting a PIL image, and `torchvision.io`."""

import ctypes
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

import torch
from torchvision import io as vision_io
from torchvision.transforms import functional as v1
from torchvision.transforms.v2 import functional as v2

from fastload import _core
from fastload._errors import Unsupported
from fastload._lazy import tensors
from fastload._lazy.checks import require_match, test_images
from fastload._lazy.forms import Form, form_of_conversion
from fastload._lazy.image_sources import loaded_recorder, test_jpegs
from fastload._lazy.images import new_source
from fastload._lazy.pixels import Array, Jpeg, Pixels
from fastload._lazy.scope import Scope
from fastload._recipe.recipe import all_levels
from fastload._torch_private.deferred import has_modes

_Function = Callable[..., Any]

_conversions: dict[Hashable, Form] = {}
_DECODED = {count: Form(torch.Tensor, all_levels(count), interleaved=True) for count in (1, 3)}


def new_tensor(scope: Scope, step: str, pixels: Pixels, form: Form) -> Any:
    """The result of a step: deferred if it goes where that is safe, and else real."""
    # Torch gives a side of length 1 any stride, so a stand-in would not show which.
    if min(pixels.size) < 2 or has_modes():
        raise Unsupported("is one pixel wide, or is being watched")
    if scope.stock_tensors is None:
        sites = scope.history.sites
        if not sites.may_defer(site := sites.site((step, form))):
            tensor = tensors.compute(pixels, form)
            sites.follow(site, tensor)
            return tensor
    return tensors.defer(scope, tensors.State(pixels, form))


def from_image(scope: Scope, original: _Function, pic: Any) -> Any:
    """`to_tensor`, `pil_to_tensor` or `to_image`."""
    if has_modes():
        raise Unsupported("is being watched")
    require_match(_converted)
    recorder = loaded_recorder(scope, pic, adopts=True)
    key = original, recorder.mode, torch.get_default_dtype()
    if key not in _conversions:
        _conversions[key] = form_of_conversion(original, recorder.mode)
    return new_tensor(scope, "convert", recorder.pixels, _conversions[key])


def decode(scope: Scope, original: _Function, data: Any, mode: int, applies_exif: bool) -> Any:
    """The operators behind `decode_image`, `read_image` and `decode_jpeg`."""
    is_bytes = type(data) is torch.Tensor and data.dtype == torch.uint8 and data.ndim == 1
    if applies_exif or not (is_bytes and data.is_cpu and data.is_contiguous()):
        raise Unsupported("is not a plain file")
    if len(data) < 2 or ctypes.string_at(data.data_ptr(), 2) != b"\xff\xd8":
        raise Unsupported("is not a JPEG")
    jpeg = ctypes.string_at(data.data_ptr(), len(data))
    if (found := _core.inspect_jpeg(jpeg)) is None:
        raise Unsupported("may be damaged, or is of a rare kind")
    width, height, stored, _ = found
    modes = vision_io.ImageReadMode
    channels = {modes.UNCHANGED.value: stored, modes.RGB.value: 3, modes.GRAY.value: 1}[mode]
    if channels < stored:
        raise Unsupported("takes libjpeg's own grey")
    require_match(_decoded)
    pixels = new_source((width, height), Jpeg(jpeg, partial(_decode_in_torchvision, original)))
    scope.history.bytes_read += len(jpeg)
    return new_tensor(scope, "decode", pixels, _DECODED[channels])


def _decode_in_torchvision(operator: _Function, jpeg: bytes) -> Array:
    data = torch.frombuffer(bytearray(jpeg), dtype=torch.uint8)
    pixels: Array = operator(data, 0, False).permute(1, 2, 0).contiguous().numpy()
    return pixels


# Trials, for `require_match`.


def _converted() -> Iterator[torch.Tensor]:
    for image in test_images():
        yield from (v1.to_tensor(image), v1.pil_to_tensor(image), v2.to_image(image))


def _decoded() -> Iterator[torch.Tensor]:
    for jpeg in test_jpegs():
        data = torch.frombuffer(bytearray(jpeg), dtype=torch.uint8)
        for mode in vision_io.ImageReadMode.UNCHANGED, vision_io.ImageReadMode.RGB:
            yield torch.ops.image.decode_image(data, mode.value, False)
            yield torch.ops.image.decode_jpeg(data, mode.value, False)
