"""Which image formats the core decodes, in this build and beside this Pillow."""

from PIL import Image, features

from fastload import _core

# By Pillow's names. Each but JPEG needs a library that a build may lack.
_SUFFIXES = {"JPEG": (b".jpg", b".jpeg", b".jpe", b".jfif"), "PNG": (b".png",), "WEBP": (b".webp",)}
LIBRARIES = {"PNG": "libdeflate", "WEBP": "libwebp"}
JPEG_SUFFIXES = _SUFFIXES["JPEG"]


def native_suffixes() -> tuple[bytes, ...]:
    return tuple(suffix for name in _core.formats() for suffix in _SUFFIXES[name])


def is_native_png_or_webp(data: bytes) -> bool:
    """By its first bytes alone."""
    name = "PNG" if data[1:4] == b"PNG" else "WEBP" if data[8:12] == b"WEBP" else None
    return name in _core.formats()


def formats_off() -> dict[str, str]:
    """For each format that is left to Pillow, why."""
    return {
        name: PILLOW_FAULTS.get(name, f"fastload was built without {library}")
        for name, library in LIBRARIES.items()
        if name not in _core.formats()
    }


def _pillow_faults() -> dict[str, str]:
    """Where the core would give pixels that DataLoader does not."""
    faults = {} if features.check_module("webp") else {"WEBP": "this Pillow cannot read WebP"}
    try:
        deep_grey = Image.new("I;16", (1, 1), 300).convert("RGB").getpixel((0, 0))
    except Exception:
        deep_grey = None
    if deep_grey != (255, 255, 255):
        faults["PNG"] = "this Pillow converts 16-bit grey in its own way"
    return faults


PILLOW_FAULTS = _pillow_faults()
for _name in PILLOW_FAULTS:
    _core.allow_format(_name, False)
