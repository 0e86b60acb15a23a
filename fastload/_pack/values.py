"""The bytes of one field value: a tag that says its kind, then its contents.

Arrays and images pass through `Array` and `ImageFile`, which need neither torch nor decoding, so
that the packer and `unpack` can handle them cheaply. docs/reference/format-2.md has the layout.
"""

import base64
import io
import json
import math
import re
import struct
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fastload._pack.format import IMAGE_FORMATS

MAX_VALUE_BYTES = 1 << 30
MAX_DEPTH = 64
TYPE_KEY = "$type"  # Marks a JSON object that stands for a value which JSON lacks.
# Between two surrogates that JSON would read back as one character.
SURROGATE_SEAM = re.compile(r"(?<=[\ud800-\udbff])(?=[\udc00-\udfff])")

SPATIAL = ("boxes", "mask", "keypoints")  # The kinds that lie on the image, and shrink with it.
_ARRAY_TAGS = {
    **{"array": b"a", "scalar": b"n", "tensor": b"t"},
    **{"boxes": b"B", "mask": b"M", "keypoints": b"K"},
}
_OTHER_TAGS = {"int": b"i", "float": b"f", "str": b"s", "bytes": b"b", "json": b"j", "image": b"p"}
KIND_OF_TAG = {tag[0]: kind for kind, tag in (_ARRAY_TAGS | _OTHER_TAGS).items()}
NULL = b"jnull"

_INT, _FLOAT, _LENGTH = struct.Struct("<q"), struct.Struct("<d"), struct.Struct("<I")
_DTYPE_KINDS = "biufcSUMm"  # Not objects, which would need a pickle, nor structures.


@dataclass(frozen=True)
class Array:
    """An array of any kind. `details` holds what its type needs, such as the boxes' format."""

    kind: str
    data: NDArray[Any]
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ImageFile:
    """The bytes of an image file."""

    data: bytes


def encode(value: Any) -> bytes:
    """Raises ValueError, with a phrase that follows the field's name, for what cannot be stored."""
    kind = type(value)
    if kind is str:
        data: bytes = b"s" + value.encode("utf-8", "surrogatepass")
    elif kind is int and -(1 << 63) <= value < 1 << 63:
        data = b"i" + _INT.pack(value)
    elif kind is float:
        data = b"f" + _FLOAT.pack(value)
    elif kind in (bytes, bytearray):
        data = b"b" + value
    elif kind is ImageFile:
        data = b"p" + value.data
    elif array := as_array(value):
        data = _encode_array(array)
    else:
        data = b"j" + json.dumps(to_json(value), separators=(",", ":")).encode()
    if len(data) > MAX_VALUE_BYTES:
        raise ValueError(f"takes {len(data):,} bytes, over the limit of {MAX_VALUE_BYTES:,}")
    return data


def decode(data: bytes) -> Any:
    """The value as it was given to the packer."""
    if data[0] == 115:  # "s". Captions are the commonest field, and this runs for every sample.
        return data[1:].decode("utf-8", "surrogatepass")
    if data[:1] == b"j":
        return from_json(data[1:], _restore)
    return _restore(parse(data))


def parse(data: bytes) -> Any:
    """As `decode`, but arrays stay `Array` and images `ImageFile`."""
    kind = KIND_OF_TAG[data[0]]
    if kind == "int":
        return _INT.unpack_from(data, 1)[0]
    if kind == "float":
        return _FLOAT.unpack_from(data, 1)[0]
    if kind == "str":
        return decode(data)
    if kind == "json":
        return from_json(data[1:])
    if kind in _ARRAY_TAGS:
        return _parse_array(kind, data)
    return ImageFile(data[1:]) if kind == "image" else data[1:]


def as_array(value: Any) -> Array | None:
    """A NumPy array or scalar, a tensor or a tv_tensor, as an `Array`."""
    torch = sys.modules.get("torch")  # Whoever has a tensor has imported it.
    if isinstance(value, Array):
        array = value
    elif isinstance(value, np.ma.MaskedArray):
        raise ValueError("is a masked array. Store its data and its mask as two fields")
    elif isinstance(value, np.ndarray | np.generic):
        array = Array("array" if isinstance(value, np.ndarray) else "scalar", np.asarray(value))
    elif torch and isinstance(value, torch.Tensor):
        array = _from_tensor(value, torch)
    else:
        return None
    if array.data.dtype.kind not in _DTYPE_KINDS:
        raise ValueError(f"is an array of {array.data.dtype}. Give it numbers, or make it a list")
    if array.data.nbytes > MAX_VALUE_BYTES:
        raise ValueError(
            f"takes {array.data.nbytes:,} bytes, over the limit of {MAX_VALUE_BYTES:,}"
        )
    return array


def _from_tensor(tensor: Any, torch: Any) -> Array:
    kind, details = "tensor", dict[str, Any]()
    if tv := sys.modules.get("torchvision.tv_tensors"):
        if isinstance(tensor, tv.BoundingBoxes):
            kind = "boxes"
            clamping = getattr(tensor, "clamping_mode", "soft")  # New in torchvision 0.23.
            details = {"format": tensor.format.name, "clamping_mode": clamping}
        elif isinstance(tensor, (tv.Mask, getattr(tv, "KeyPoints", ()))):
            kind = "mask" if isinstance(tensor, tv.Mask) else "keypoints"
        elif isinstance(tensor, tv.Image | tv.Video):
            details = {"tv_tensor": "Image" if isinstance(tensor, tv.Image) else "Video"}
    if kind in ("boxes", "keypoints"):
        details["canvas_size"] = [int(side) for side in tensor.canvas_size]
    try:
        plain = tensor.detach().as_subclass(torch.Tensor).cpu()
        if plain.dtype == torch.bfloat16:  # NumPy lacks it, and float32 holds it exactly.
            plain, details = plain.float(), details | {"bfloat16": True}
        return Array(kind, plain.numpy(force=True), details)
    except (TypeError, RuntimeError) as error:
        raise ValueError(f"is a tensor that NumPy cannot hold ({error})") from None


def _encode_array(array: Array) -> bytes:
    header = {"dtype": array.data.dtype.str, "shape": array.data.shape, **array.details}
    text, data = json.dumps(header, separators=(",", ":")).encode(), array.data.tobytes()
    if array.kind == "mask":
        data = zlib.compress(data, 3)
    return b"".join((_ARRAY_TAGS[array.kind], _LENGTH.pack(len(text)), text, data))


def _parse_array(kind: str, data: bytes) -> Array:
    end = 5 + _LENGTH.unpack_from(data, 1)[0]
    dtype, shape, details = _parse_header(data[5:end])
    size = math.prod(shape) * dtype.itemsize
    if not 0 <= size <= MAX_VALUE_BYTES:
        raise ValueError(f"an array cannot have the shape {shape}")
    body: Any = memoryview(data)[end:]
    if kind == "mask":
        body = zlib.decompressobj().decompress(body, size + 1)
    if len(body) != size:
        raise ValueError(f"{len(body):,} bytes do not fill the shape {shape}")
    return Array(kind, np.ndarray(shape, dtype, bytearray(body)), details)


@lru_cache(maxsize=1024)
def _parse_header(text: bytes) -> tuple[np.dtype[Any], tuple[int, ...], dict[str, Any]]:
    details = json.loads(text)
    return _dtype(details.pop("dtype")), tuple(details.pop("shape")), details


def _dtype(name: str) -> np.dtype[Any]:
    dtype = np.dtype(name)
    if dtype.kind not in _DTYPE_KINDS:
        raise ValueError(f"an array cannot hold {dtype}")
    return dtype


def _restore(value: Any) -> Any:
    if type(value) is ImageFile:
        return open_image(value.data)
    if type(value) is not Array:
        return value
    if value.kind in ("array", "scalar"):
        return value.data if value.kind == "array" else value.data[()]

    import torch
    from torchvision import tv_tensors

    tensor, details = torch.from_numpy(value.data), value.details
    if details.get("bfloat16"):
        tensor = tensor.bfloat16()
    if value.kind in ("boxes", "keypoints"):
        return _on_canvas(value.kind, tensor, details)
    if value.kind == "mask":
        return tv_tensors.Mask(tensor)
    wrap = {"Image": tv_tensors.Image, "Video": tv_tensors.Video}.get(details.get("tv_tensor", ""))
    return wrap(tensor) if wrap else tensor


def _on_canvas(kind: str, tensor: Any, details: dict[str, Any]) -> Any:
    from torchvision import __version__, tv_tensors

    canvas, clamping = tuple(details["canvas_size"]), details.get("clamping_mode", "soft")
    if not hasattr(tv_tensors, "KeyPoints"):
        # Such a release has only upright boxes, and always clamps them.
        if (
            kind == "boxes"
            and clamping
            and hasattr(tv_tensors.BoundingBoxFormat, details["format"])
        ):
            return tv_tensors.BoundingBoxes(tensor, format=details["format"], canvas_size=canvas)
        raise ImportError(
            "A field holds keypoints, or boxes that are rotated or unclamped, which need "
            f"torchvision 0.23 or later, not {__version__}. Upgrade it, or leave that field out"
        )
    if kind == "keypoints":
        return tv_tensors.KeyPoints(tensor, canvas_size=canvas)
    return tv_tensors.BoundingBoxes(
        tensor, format=details["format"], canvas_size=canvas, clamping_mode=clamping
    )


def open_image(data: bytes) -> Image.Image:
    """A second image, loaded in its own mode."""
    image = Image.open(io.BytesIO(data))
    if image.format not in IMAGE_FORMATS:
        raise ValueError(f"a pack may not hold {image.format} files")
    image.load()
    # Early releases of Pillow 10 widen a 16-bit PNG to 32 bits.
    return image.convert("I;16") if (image.format, image.mode) == ("PNG", "I") else image


def to_json(value: Any, depth: int = 0) -> Any:
    """A value in JSON's own types. Any other becomes an object with a `TYPE_KEY`."""
    kind = type(value)
    if kind is str and not value.isascii() and SURROGATE_SEAM.search(value):
        raise ValueError(
            "holds a string with two surrogate halves side by side, which JSON would join. Join "
            "them, or make the string bytes or a field of its own"
        )
    if value is None or kind in (str, int, bool):
        return value
    if kind is float:
        return value if math.isfinite(value) else {TYPE_KEY: "float", "value": repr(value)}
    if kind in (bytes, bytearray):
        return {TYPE_KEY: "bytes", "base64": base64.b64encode(value).decode()}
    if depth >= MAX_DEPTH:
        raise ValueError(f"is nested deeper than the limit of {MAX_DEPTH}, or holds itself")
    if isinstance(value, list | tuple):
        items = [to_json(item, depth + 1) for item in value]
        return items if isinstance(value, list) else {TYPE_KEY: "tuple", "items": items}
    if isinstance(value, dict):
        if TYPE_KEY not in value and all(type(key) is str for key in value):
            return {to_json(key): to_json(item, depth + 1) for key, item in value.items()}
        pairs = [[to_json(each, depth + 1) for each in pair] for pair in value.items()]
        return {TYPE_KEY: "dict", "items": pairs}
    array = as_array(value)
    if depth and (isinstance(value, Image.Image) or (array and array.kind in SPATIAL)):
        raise ValueError(f"has a {kind.__name__} inside it. Give that a field of its own")
    if array is None:
        raise ValueError(
            f"holds a {kind.__name__}. A field takes numbers, strings, bytes, lists and dicts of "
            "them, arrays and images"
        )
    data = array.data
    header = {TYPE_KEY: array.kind, "dtype": data.dtype.str, "shape": data.shape, **array.details}
    if data.dtype.kind in "biu" or (data.dtype.char in "efd" and np.isfinite(data).all()):
        return header | {"values": data.tolist()}
    return header | {"base64": base64.b64encode(data.tobytes()).decode()}


def from_json(
    text: str | bytes,
    finish: Callable[[Any], Any] = lambda value: value,
    other: Callable[[dict[str, Any]], Any] = lambda value: value,
) -> Any:
    """Undo `to_json`. `finish` is given each `Array`, and `other` each object of no known type."""

    def build(found: dict[str, Any]) -> Any:
        kind = found.get(TYPE_KEY)
        if kind == "float":
            return float(found["value"])
        if kind == "bytes":
            return base64.b64decode(found["base64"])
        if kind in ("tuple", "dict"):
            return tuple(found["items"]) if kind == "tuple" else dict(found["items"])
        if type(kind) is not str or kind not in _ARRAY_TAGS or "dtype" not in found:
            return other(found)
        del found[TYPE_KEY]
        dtype, shape = _dtype(found.pop("dtype")), found.pop("shape")
        if "base64" in found:
            data = np.ndarray(shape, dtype, bytearray(base64.b64decode(found.pop("base64"))))
        else:
            data = np.array(found.pop("values"), dtype).reshape(shape)
        return finish(Array(kind, data, found))

    marker: Any = TYPE_KEY if isinstance(text, str) else TYPE_KEY.encode()
    return json.loads(text, object_hook=build) if marker in text else json.loads(text)
