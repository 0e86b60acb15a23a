"""The table of what is wrapped, and of what the wrappers skip."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from PIL import (
    Image,
    ImageEnhance,
    ImageFile,
    ImageFilter,
    ImageOps,
    ImageStat,
    JpegImagePlugin,
    PngImagePlugin,
    WebPImagePlugin,
)
from torchvision import transforms, tv_tensors
from torchvision.transforms import functional as v1
from torchvision.transforms.v2 import functional as v2

from fastload._lazy import (
    compose,
    draws,
    eager_sources,
    image_sources,
    image_steps,
    images,
    steps,
    tensor_sources,
    tensor_steps,
)
from fastload._lazy.patches import Patch, Patches, Place, trying
from fastload._torch_private import deferred as private
from fastload._torch_private.vision import v2_method

_Function = Callable[..., Any]

# The op, and the range of its factor, for each function that changes a tensor's colours.
COLOUR_STEPS = {
    "adjust_brightness": ("brightness", (0.0, 8.0)),
    "adjust_contrast": ("contrast", (0.0, 8.0)),
    "adjust_saturation": ("saturation", (0.0, 8.0)),
    "adjust_sharpness": ("sharpness", (0.0, 8.0)),
    "adjust_hue": ("hue", (-0.5, 0.5)),
    "autocontrast": ("autocontrast", None),
    "equalize": ("equalize", None),
}


def _wrapping(owner: Any, **deferred: _Function) -> list[Patch]:
    return [Patch(Place(owner, name), trying(function)) for name, function in deferred.items()]


def _in_v2(kinds: tuple[type, ...], **deferred: _Function) -> list[Patch]:
    return [
        Patch(Place(private.kernels_of(name), kind), trying(function))
        for name, function in deferred.items()
        for kind in kinds
    ]


def _colour_steps(version: Any) -> dict[str, _Function]:
    return {
        functional: tensor_steps.adjust(op, version, functional, limits)
        for functional, (op, limits) in COLOUR_STEPS.items()
    }


def _pillow() -> Iterator[Patch]:
    yield from _wrapping(JpegImagePlugin.JpegImageFile, load=image_sources.load_jpeg)
    yield Patch(Place(ImageFile.ImageFile, "load"), eager_sources.wrap_load)
    yield from _wrapping(Image, frombytes=image_sources.from_bytes, blend=image_steps.blend)
    yield from _wrapping(Image.Image, tobytes=image_steps.to_bytes, transform=image_steps.transform)
    for kind in ImageEnhance.Brightness, ImageEnhance.Contrast:
        yield from _wrapping(kind, __init__=image_steps.prepare_enhancer(kind.__name__.lower()))
    yield from _wrapping(
        ImageOps,
        expand=image_steps.expand,
        autocontrast=image_steps.by_histogram("autocontrast"),
        equalize=image_steps.by_histogram("equalize"),
    )


def _torchvision() -> Iterator[Patch]:
    for_images: dict[str, _Function] = {
        "pad": image_steps.pad,
        "adjust_hue": image_steps.adjust_hue,
    }
    yield from _wrapping(
        private.v1_kernels("pil"), to_grayscale=image_steps.to_grayscale, **for_images
    )
    yield from _in_v2((Image.Image,), **for_images)

    yield Patch(Place(transforms.Compose, "__call__"), compose.wrap)
    yield Patch(Place(transforms.v2.Compose, "forward"), compose.wrap)
    convert = tensor_sources.from_image
    yield from _wrapping(v1, to_tensor=convert, pil_to_tensor=convert)
    yield from _wrapping(v2, to_image=tensor_steps.to_image, pil_to_tensor=convert)
    to_pure = {v2_method("transform"): tensor_steps.to_pure_tensor}
    yield from _wrapping(transforms.v2.ToPureTensor, **to_pure)
    # The operators, since users import the functions around them by name.
    decode = tensor_sources.decode
    yield from _wrapping(torch.ops.image, decode_image=decode, decode_jpeg=decode)

    mirror, flip = tensor_steps.flip(steps.MIRROR), tensor_steps.flip(steps.FLIP)
    in_both: dict[str, _Function] = {
        "crop": tensor_steps.crop,
        "pad": tensor_steps.pad,
        "normalize": tensor_steps.normalize,
        "erase": tensor_steps.erase,
    }
    yield from _wrapping(
        private.v1_kernels("tensor"),
        hflip=mirror,
        vflip=flip,
        convert_image_dtype=tensor_steps.convert_dtype,
        **in_both,
        **_colour_steps(v1),
    )
    yield from _in_v2(
        (torch.Tensor, tv_tensors.Image),
        horizontal_flip=mirror,
        vertical_flip=flip,
        to_dtype=tensor_steps.to_dtype,
        center_crop=tensor_steps.center_crop,
        resize=tensor_steps.resize,
        resized_crop=tensor_steps.resized_crop,
        **in_both,
        **_colour_steps(v2),
    )


def _draws() -> Iterator[Patch]:
    yield from _wrapping(transforms.RandomResizedCrop, get_params=draws.crop_v1)
    yield from _wrapping(
        transforms.v2.RandomResizedCrop, **{v2_method("make_params"): draws.crop_v2}
    )
    for policy in transforms.AutoAugment, transforms.RandAugment, transforms.TrivialAugmentWide:
        yield from _wrapping(policy, _augmentation_space=draws.magnitudes)


def _skipped() -> Iterator[Place]:
    """What the wrapped functions would have called."""
    names = {
        Image: "new merge fromarray frombuffer",
        Image.Image: "__array_interface__ _new convert frombytes histogram load paste point split",
        ImageFile.ImageFile: "load_prepare load_end",
        JpegImagePlugin.JpegImageFile: "load_read load_seek load_prepare load_end",
        PngImagePlugin.PngImageFile: "load_read load_seek load_prepare load_end",
        WebPImagePlugin.WebPImageFile: "load_read load_seek load_prepare load_end",
        ImageFilter.GaussianBlur: "filter",
        ImageFilter.BuiltinFilter: "filter",
        ImageStat.Stat: "__init__",
        torch: "as_tensor empty exp from_numpy linspace log randint",
        torch.Tensor: "add add_ clamp clamp_ clone contiguous div div_ flip mul mul_ permute "
        "round round_ sub sub_ to",
    }
    return (Place(owner, name) for owner, listed in names.items() for name in listed.split())


@cache
def image_access() -> Patches:
    """What a deferred image needs for as long as it lives."""
    return Patches([Patch(Place(Image.Image, "im"), lambda _: images.IM)], ())


@cache
def functions() -> Patches:
    patches = [*_pillow(), *_draws()]
    # If a private name has moved, only Pillow's work is deferred, as the trials will show.
    with suppress(AttributeError, KeyError):
        patches += list(_torchvision())
    return Patches(patches, _skipped())
