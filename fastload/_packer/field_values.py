"""Encode a sample's fields, and shrink those that lie on the image along with it."""

import io
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fastload._pack import format as fmt
from fastload._pack import values
from fastload._pack.values import KIND_OF_TAG, SPATIAL, Array, ImageFile
from fastload._packer.convert import Record
from fastload._packer.inputs.listing import MAX_FILE_BYTES, Value
from fastload._packer.inputs.scan import EXTENSIONS, OTHER_IMAGES, read_file
from fastload._storage.faults import raise_if_machine_fault

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_JSON_KINDS = {"int", "float", "str", "json"}


class FieldKinds:
    """The kind of each field. Plain kinds may mix, but not with boxes, masks or images."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._tags = names, [set[int]() for _ in names]

    def add(self, tags: Sequence[int], where: Callable[[], str]) -> None:
        """Take in the tags of one sample's values."""
        for name, seen, tag in zip(self._names, self._tags, tags, strict=True):
            if tag not in seen:
                kind, others = KIND_OF_TAG[tag], [KIND_OF_TAG[each] for each in seen]
                if others and not {kind, *others}.isdisjoint((*SPATIAL, "image")):
                    raise ValueError(
                        f"The field {name!r} of {where()} is of the kind {kind!r}, but other "
                        f"samples' is {others[0]!r}. Give every sample the same kind."
                    )
                seen.add(tag)

    def fields(self) -> list[fmt.Field]:
        """For the manifest."""
        kinds = [joined_kind({KIND_OF_TAG[tag] for tag in seen}) for seen in self._tags]
        return list(map(fmt.Field, self._names, kinds))


def joined_kind(kinds: set[str]) -> str:
    """The kind of a field whose values have these."""
    return min(kinds) if len(kinds) == 1 else "json" if kinds <= _JSON_KINDS else "mixed"


def encode_value(value: Any, name: str, where: str) -> bytes:
    """A value's bytes, or an error that names the sample and the field."""
    try:
        return values.encode(_as_file(value))
    except Exception as error:  # Pillow's decoders raise nearly every type.
        raise_if_machine_fault(error, where)
        cause = error if type(error) is ValueError else f"cannot be read: {error}"
        raise ValueError(f"The field {name!r} of {where} {cause}.") from None


def fit_to_image(
    record: Record, names: Sequence[str], given: Sequence[Value], where: str
) -> Record:
    """The record with its fields' values, scaled as its image was."""
    found = []
    for name, value in zip(names, given, strict=True):
        try:
            loaded = value() if callable(value) else None
        except Exception as error:
            raise_if_machine_fault(error, where)
            raise ValueError(f"Cannot read the field {name!r} of {where}: {error}.") from None
        if isinstance(value, bytes) and KIND_OF_TAG[value[0]] not in SPATIAL:
            found.append(value)
            continue
        loaded = values.parse(value) if isinstance(value, bytes) else loaded
        if isinstance(loaded, Array) and loaded.kind in SPATIAL:
            loaded = _scaled(loaded, record, f"The field {name!r} of {where}")
        found.append(encode_value(loaded, name, where))
    return record._replace(values=tuple(found))


def unread_bytes(image: Image.Image) -> bytes | None:
    """The file of an image that is as `Image.open` left it, so that it is not encoded again."""
    file = getattr(image, "fp", None)
    if (
        not (file and getattr(image, "tile", None))
        or getattr(image, "decoderconfig", None)
        or image.tell()
    ):
        return None
    with suppress(Exception):
        at = file.tell()
        try:
            if file.seek(0, io.SEEK_END) > MAX_FILE_BYTES:
                return None
            file.seek(0)
            data: bytes = file.read()
        finally:
            file.seek(at)
        again = Image.open(io.BytesIO(data))
        if (again.size, again.mode) == (
            image.size,
            image.mode,
        ) and again.format in fmt.IMAGE_FORMATS:
            return data
    return None


def _as_file(value: Any) -> Any:
    """A second image as a file that holds it without loss. Any other value as it is."""
    if isinstance(value, os.PathLike) and str(value).lower().endswith((*EXTENSIONS, *OTHER_IMAGES)):
        value = ImageFile(read_file(os.fspath(value)))
    elif isinstance(value, Image.Image) and (data := unread_bytes(value)):
        value = ImageFile(data)
    elif isinstance(value, Image.Image):
        options: dict[str, Any] = (
            {"compress_level": 1}
            if value.mode in _PNG_MODES
            else {"compression": "tiff_adobe_deflate"}
        )
        options |= {"bits": 8} if value.mode == "P" else {}
        value.save(file := io.BytesIO(), "PNG" if value.mode in _PNG_MODES else "TIFF", **options)
        again = Image.open(file)
        is_widened = (value.mode, again.mode) == ("I;16", "I")  # `open_image` undoes that.
        if (again.mode != value.mode and not is_widened) or (
            value.mode not in _PNG_MODES and again.tobytes() != value.tobytes()
        ):
            raise ValueError(
                f"is an image of mode {value.mode}, which no file holds exactly. Make it an array"
            )
        return ImageFile(file.getvalue())
    if isinstance(value, ImageFile):
        values.open_image(value.data)  # Like the first image, it is decoded in full.
    return value


def _scaled(array: Array, record: Record, subject: str) -> Array:
    """As torchvision's v2.Resize would give it."""
    (width, height), size = record.source_size, [record.height, record.width]
    canvas = (
        list(array.data.shape[-2:]) if array.kind == "mask" else array.details.get("canvas_size")
    )
    # Orientations from 5 up swap the sides, so only then does the canvas tell which is meant.
    if record.turn and not (record.turn >= 5 and width != height and canvas == [height, width]):
        raise ValueError(
            f"{subject} may lie on the image as it is stored or as --apply-exif turns it. Pack "
            "without --apply-exif, or turn the image first."
        )
    if canvas not in (None, [height, width]):
        way = (
            "If its EXIF turns it, pass --apply-exif"
            if canvas == [width, height]
            else "Make them agree"
        )
        raise ValueError(
            f"{subject} is for an image of height and width {canvas}, but the image's are "
            f"{[height, width]}. {way}."
        )
    data, details = array.data, array.details | {"canvas_size": size}
    if array.kind == "mask":
        rows, columns = _nearest(height, record.height), _nearest(width, record.width)
        return (
            array if size == canvas else replace(array, data=data.take(rows, -2).take(columns, -1))
        )
    if size != [height, width] and data.size:
        if array.kind == "boxes" and data.shape[-1] != 4:
            data = _scaled_rotated_boxes(array, (height, width), size)
        else:
            ratios = np.array(
                [record.width / width, record.height / height] * (data.shape[-1] // 2)
            )
            exact = np.float64 if data.dtype == np.float64 else np.float32
            data = (data.astype(exact) * ratios.astype(exact)).astype(data.dtype)
    return Array(array.kind, data, details)


def _nearest(old: int, new: int) -> NDArray[np.intp]:
    places = np.arange(new, dtype=np.float32) * (np.float32(old) / np.float32(new))
    return np.minimum(places.astype(np.intp), old - 1)


def _scaled_rotated_boxes(array: Array, canvas: tuple[int, int], size: list[int]) -> NDArray[Any]:
    import torch
    from torchvision.transforms.v2.functional import resize_bounding_boxes
    from torchvision.tv_tensors import BoundingBoxFormat

    layout, clamping = (
        BoundingBoxFormat[array.details["format"]],
        array.details.get("clamping_mode", "soft"),
    )
    boxes, _ = resize_bounding_boxes(
        torch.from_numpy(array.data), canvas, size, format=layout, clamping_mode=clamping
    )
    scaled: NDArray[Any] = boxes.numpy()
    return scaled
