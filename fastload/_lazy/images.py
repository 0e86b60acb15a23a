"""Deferred PIL images.

A PIL image is a Python object around a C object, `image.im`, that holds the pixels. A deferred
image is an ordinary one with a `Recorder` in that place. So Pillow's own methods check the
arguments and build the results, and the image has its usual type and attributes throughout.

Only those methods ever see the recorder. Any other code that reads `im` gets the real pixels.
"""

import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, wraps
from operator import index
from types import FrameType
from typing import Any

import numpy as np
from PIL import Image, ImageFile, ImageFilter

from fastload._errors import Unsupported
from fastload._lazy import steps, tensors
from fastload._lazy.checks import require_match, test_images
from fastload._lazy.pixels import Array, Jpeg, Pixels, Size
from fastload._lazy.scope import this_thread, using
from fastload._recipe.op import Argument, Op
from fastload._recipe.rules.geometry import interpolation_name, pillow_method

MODES = ("RGB", "L")
GREY = steps.colour_op("grey")
SMOOTHED = steps.colour_op("sharpness", 0)

# From Pillow 11 on, `im` is a property around another attribute.
_OWN_PROPERTY: property | None = vars(Image.Image).get("im")
_FIELD = "_im" if _OWN_PROPERTY else "im"
_PILLOW_GLOBALS = vars(Image)
# The methods of Image that do nothing with `im` but call it.
_RECORDED = frozenset(["load", "copy", "convert", "crop", "resize", "transpose", "point", "filter"])
_MOST_HELD_BYTES = 128 << 20
_SWAP = Op("transpose")
_TRANSPOSES = (  # By Pillow's codes.
    (steps.MIRROR,),
    (steps.FLIP,),
    (steps.MIRROR, _SWAP),
    (steps.FLIP, steps.MIRROR),
    (_SWAP, steps.MIRROR),
    (_SWAP,),
    (steps.MIRROR, _SWAP, steps.MIRROR),
)


@cache
def _method(code: int) -> dict[str, Argument]:
    return pillow_method(interpolation_name(code))


def _recorded(method: Callable[..., "Recorder"]) -> Callable[..., Any]:
    """If the method raises, Pillow's C method of the same name runs, and raises what it must."""

    @wraps(method)
    def record(self: "Recorder", *arguments: Any) -> Any:
        try:
            return method(self, *arguments)
        except Exception:
            pass
        return getattr(self.real(), method.__name__)(*arguments)

    return record


class Recorder:
    """Stands for the C object of an RGB or grey image."""

    readonly = 0

    def __init__(self, pixels: Pixels, mode: str) -> None:
        self.pixels, self.mode, self.size, self.bands = pixels, mode, pixels.size, len(mode)
        # Holds the C object once it is made. From then on it may be written to.
        self.made: list[Any] = []

    def real(self) -> Any:
        if not self.made:
            data = self.pixels.array(self.bands).data
            with using(None):
                # If two threads get here, both go on with the first one's.
                self.made.append(Image.frombytes(self.mode, self.size, data).im)
        return self.made[0]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real(), name)

    def then(self, *ops: Op) -> "Recorder":
        return Recorder(self.pixels.then(*ops), self.mode)

    def pixel_access(self, readonly: int) -> "_PixelAccess":
        return _PixelAccess(self, readonly)

    @_recorded
    def copy(self) -> "Recorder":
        return Recorder(self.pixels, self.mode)

    @_recorded
    def convert(self, mode: str, _dither: int) -> "Recorder":
        if type(mode) is not str or mode not in MODES or not isinstance(_dither, int):
            raise Unsupported(f"has mode={mode!r}")
        require_match(_converted)
        return Recorder(self.pixels.then(GREY) if mode == "L" else self.pixels, mode)

    @_recorded
    def crop(self, box: tuple[int, int, int, int]) -> "Recorder":
        require_match(_cropped)
        return Recorder(steps.crop(self.pixels, *box), self.mode)

    @_recorded
    def resize(self, size: Any, code: int, box: Any) -> "Recorder":
        if tuple(box) != (0, 0, *self.size):
            raise Unsupported("resizes a part")
        method = _method(index(code))
        require_match(_resized, index(code))
        width, height = size
        return Recorder(steps.resize(self.pixels, width, height, method), self.mode)

    @_recorded
    def transpose(self, code: int) -> "Recorder":
        if index(code) < 0:
            raise Unsupported(f"has method={code}")
        require_match(_transposed)
        ops = _TRANSPOSES[code]
        size = self.size[::-1] if _SWAP in ops else self.size
        return Recorder(self.pixels.then(*ops, size=size), self.mode)

    @_recorded
    def point(self, table: list[int], mode: str | None) -> "Recorder":
        if mode is not None or len(bytes(table)) != 256 * self.bands:
            raise Unsupported("does not map levels to levels")
        require_match(_looked_up)
        return self.then(Op("look_up", {"levels": tuple(table) * (3 // self.bands)}))

    @_recorded
    def gaussian_blur(self, radii: Any) -> "Recorder":
        # Pillow 10.0 has one radius for both directions.
        across, down = map(
            steps.real_number, radii if type(radii) in (tuple, list) else [radii] * 2
        )
        if across != down or not 0 < across <= 64 or min(self.size) < 2:
            raise Unsupported(f"has radius={radii!r}")
        require_match(_blurred)
        return self.then(Op("box_blur", {"one_of": (across,)}))

    @_recorded
    def filter(self, *kernel: Any) -> "Recorder":
        if kernel != ((3, 3), 13, 0, (1, 1, 1, 1, 5, 1, 1, 1, 1)):
            raise Unsupported("has another kernel than SMOOTH")
        require_match(_smoothed)
        return self.then(SMOOTHED)


class _PixelAccess:
    """What `load()` returns. Most callers ignore it, so it makes the pixels only when used."""

    __slots__ = ("_access", "_readonly", "_recorder")

    def __init__(self, recorder: Recorder, readonly: int) -> None:
        self._recorder, self._readonly = recorder, readonly

    def __getattr__(self, name: str) -> Any:
        if name != "_access":
            return getattr(self._access, name)
        self._access: Any = self._recorder.real().pixel_access(self._readonly)
        return self._access

    def __getitem__(self, place: Any) -> Any:
        return self._access[place]

    def __setitem__(self, place: Any, colour: Any) -> None:
        self._access[place] = colour


class _Adopter:
    """Stands for a real image's C object during one costly call, which it defers on a copy."""

    def __init__(self, image: Image.Image, held: Any) -> None:
        self._image, self._held = image, held

    def __getattr__(self, name: str) -> Any:
        if name in ("resize", "gaussian_blur"):
            with suppress(Unsupported):
                return getattr(recorder_of(self._image, adopts=True), name)
        return getattr(self._held, name)


class _Im:
    """Takes the place of `Image.im` during a fetch."""

    __fastload_original__ = _OWN_PROPERTY

    def __get__(self, image: Image.Image | None, _kind: type | None = None) -> Any:
        if image is None:
            return self
        held, caller = image.__dict__.get(_FIELD), sys._getframe(1)
        if type(held) is Recorder:
            if held.made or not _may_record(caller):
                held = vars(image)[_FIELD] = held.real()
            return held
        if _OWN_PROPERTY:
            held = _OWN_PROPERTY.__get__(image)
        is_costly = caller.f_code.co_name in ("resize", "filter")
        return _Adopter(image, held) if is_costly and _may_record(caller) else held

    def __set__(self, image: Image.Image, held: Any) -> None:
        if type(held) is Recorder:
            if (scope := this_thread.scope) is None:
                held = held.real()
            else:
                scope.images.append(weakref.ref(image))
        vars(image)[_FIELD] = held


IM = _Im()


def _may_record(caller: FrameType) -> bool:
    name = caller.f_code.co_name
    if this_thread.scope is None:
        return False
    if caller.f_globals is not _PILLOW_GLOBALS:
        # Older releases read the mode and size of `im` there.
        return name == "load_prepare" and caller.f_globals is vars(ImageFile)
    if name == "filter":  # It hands `im` to the filter, which may be the user's.
        return type(caller.f_locals.get("filter")) in (ImageFilter.GaussianBlur, ImageFilter.SMOOTH)
    return name in _RECORDED


def make_real(image: Image.Image) -> None:
    if type(held := vars(image).get(_FIELD)) is Recorder:
        vars(image)[_FIELD] = held.real()


def new_source(size: Size, content: Jpeg | Array) -> Pixels:
    """The root of a tree, which even its smallest deferred result keeps alive.

    One fetch may fill a whole cache with thumbnails, so now and then earlier results become real.
    """
    pixels = Pixels(size, content)
    if (scope := this_thread.scope) is not None:
        if scope.held_bytes > _MOST_HELD_BYTES:
            while scope.tensors:
                tensors.make_real(scope.tensors.pop()())
            while scope.images:
                if (image := scope.images.pop()()) is not None:
                    make_real(image)
            scope.held_bytes = 0
        scope.held_bytes += len(content.data) if isinstance(content, Jpeg) else content.nbytes
        scope.has_deferred = True
    return pixels


def is_deferred(image: Image.Image) -> bool:
    return type(vars(image).get(_FIELD)) is Recorder


def is_loaded(image: Image.Image) -> bool:
    return vars(image).get(_FIELD) is not None


def recorder_of(image: Any, *, adopts: bool = False) -> Recorder:
    """A deferred image's recorder or, with `adopts`, one over a copy of a real image's pixels."""
    # A subclass from elsewhere may have its own idea of the methods that our caller skips.
    if not isinstance(image, Image.Image) or not type(image).__module__.startswith("PIL."):
        raise Unsupported("is not a plain image")
    if image.mode not in MODES or image.palette or "transparency" in image.info:
        raise Unsupported("is not plain RGB or grey")
    if getattr(image, "tile", None):
        raise Unsupported("has yet to be loaded")
    held = vars(image).get(_FIELD)
    if type(held) is not Recorder or held.made:
        # Pillow is as quick as the core on grey, which the core would widen to three channels.
        if not adopts or held is None or image.mode != "RGB":
            raise Unsupported("is real")
        held = Recorder(new_source(image.size, _copy_of(image)), image.mode)
    if (held.mode, held.size) != (image.mode, image.size):
        raise Unsupported("has been relabelled")
    return held


def _copy_of(image: Image.Image) -> Array:
    with using(None):
        data = image.tobytes("raw", "RGBX")  # As Pillow holds them, so it is a plain copy.
    return np.frombuffer(data, np.uint8).reshape(image.height, image.width, 4)


def new_image(recorder: Recorder, like: Image.Image | None = None) -> Image.Image:
    """A plain image, with the `info` of `like`."""
    return (Image.Image() if like is None else like)._new(recorder)  # type: ignore[arg-type]


# Trials, for `require_match`.


def _converted() -> Iterator[Image.Image]:
    return (image.convert(mode) for image in test_images() for mode in MODES)


def _cropped() -> Iterator[Image.Image]:
    boxes = (3, 5, 30, 21), (-4, 9, 99, 80)
    return (image.crop(box) for image in test_images() for box in boxes)


def _resized(code: int) -> Iterator[Image.Image]:
    sizes = (24, 24), (90, 13), (11, 83), (101, 97), (38, 45)
    return (image.resize(size, code) for image in test_images() for size in sizes)


def _transposed() -> Iterator[Image.Image]:
    return (image.transpose(code) for image in test_images() for code in Image.Transpose)


def _looked_up() -> Iterator[Image.Image]:
    for image in test_images():
        yield image.point([level * 7 % 251 for level in range(256 * len(image.mode))])


def _blurred() -> Iterator[Image.Image]:
    blurs = [ImageFilter.GaussianBlur(radius) for radius in (0.3, 1.7, 6)]
    return (image.filter(blur) for image in test_images() for blur in blurs)


def _smoothed() -> Iterator[Image.Image]:
    return (image.filter(ImageFilter.SMOOTH) for image in test_images())
