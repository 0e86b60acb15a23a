"""Reads datasets that are lists of image files: torchvision's folders and timm's."""

import copy
import functools
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
import torchvision
from numpy.typing import NDArray
from PIL import Image
from torchvision.datasets import folder
from torchvision.io import ImageReadMode, decode_image, read_image

from fastload._errors import Unsupported
from fastload._platform.paths import last_parts
from fastload._sources.base import Indices, Part, Source
from fastload._sources.copies import twin_of
from fastload._storage.formats import JPEG_SUFFIXES, native_suffixes
from fastload._storage.records import ROW, Kind, Records
from fastload._torch_private.vision import read_private


class FolderSource(Source):
    _NAMES_LOOKED_AT = 512
    _kind = Kind.FILE
    attributes: tuple[str, ...] = ("samples", "loader")

    def loading_code(self) -> Iterable[tuple[Any, Any]]:
        return [
            (folder, "pil_loader" if self.dataset.loader is folder.pil_loader else "default_loader")
        ]

    @property
    def _samples(self) -> Any:
        return self.dataset.samples

    def count(self) -> int:
        return len(self._samples)

    def locate(self, indices: Indices) -> Records:
        samples = self._samples
        rows = np.zeros(len(indices), ROW)
        rows["kind"] = self._kind
        rows["file"] = np.arange(len(indices))
        return Records([os.fsencode(samples[index][0]) for index in indices.tolist()], rows)

    def labels(self, indices: Indices) -> list[Any]:
        samples = self._samples
        return [samples[index][1] for index in indices.tolist()]

    def identify(self, indices: Indices) -> list[Any]:
        return [last_parts(path, 2) for path in self.locate(indices).files]

    def load_image(self, index: int) -> Image.Image:
        return folder.pil_loader(self._samples[index][0])  # type: ignore[no-any-return]

    def describe(self, index: int) -> str:
        return os.fsdecode(self._samples[index][0])

    def foreign_share(self) -> float:
        try:
            names = self.locate(self._evenly_spaced(self._NAMES_LOOKED_AT)).files
        except TypeError as error:
            raise Unsupported(f"the dataset's samples are not paths: {error}") from error
        suffixes = native_suffixes() if self._kind is Kind.FILE else JPEG_SUFFIXES
        foreign = sum(not name.lower().endswith(suffixes) for name in names)
        return foreign / max(1, len(names))

    def _evenly_spaced(self, most: int) -> Indices:
        return np.linspace(0, self.count() - 1, min(self.count(), most)).round().astype(np.int64)


class TensorFolderSource(FolderSource):
    """A folder whose loader is torchvision's `decode_image`.

    The core reads only its JPEGs: torchvision treats alpha and 16 bits otherwise than Pillow does.
    """

    _HEADERS_LOOKED_AT = 16
    loads_tensors = True

    def __init__(self, dataset: Any, *, converts_to_rgb: bool) -> None:
        super().__init__(dataset)
        self._kind = Kind.JPEG_FILE if converts_to_rgb else Kind.COLOUR_FILE

    def loading_code(self) -> Iterable[tuple[Any, Any]]:
        loader = self.dataset.loader
        return [(None, getattr(loader, "func", loader))]

    def freeze(self) -> None:
        """The dataset itself loads and transforms whatever is not 8-bit colour."""
        super().freeze()
        self.dataset.transform = copy.deepcopy(self.dataset.transform)

    def load_colours(self, index: int) -> NDArray[np.uint8]:
        image = self.dataset.loader(self._samples[index][0])
        if (image.dtype, image.shape[:-2]) != (torch.uint8, (3,)):
            raise Unsupported("it is not an 8-bit colour image")
        return np.ascontiguousarray(image.permute(1, 2, 0).numpy())

    def foreign_share(self) -> float:
        by_name = super().foreign_share()
        if self._kind is Kind.JPEG_FILE:
            return by_name
        indices = self._evenly_spaced(self._HEADERS_LOOKED_AT).tolist()
        not_rgb = sum(not _is_colour(self.describe(index)) for index in indices)
        return max(by_name, not_rgb / max(1, len(indices)))


class TimmSource(FolderSource):
    replaces_unreadable = True
    attributes = ("input_img_mode", "load_bytes", "_max_retries")

    def parts(self) -> Iterator[Part]:
        yield self.dataset, (*self.attributes, "reader")
        yield self.dataset.reader, ("samples",)

    def loading_code(self) -> Iterable[tuple[Any, Any]]:
        return [(folder, "pil_loader")]

    def freeze(self) -> None:
        super().freeze()
        self.dataset.reader = twin_of(self.dataset.reader, ["samples"])

    @property
    def _samples(self) -> Any:
        return self.dataset.reader.samples

    def transform_labels(self, labels: list[Any]) -> list[Any]:
        transform = self.dataset.target_transform
        return [
            -1 if label is None else label if transform is None else transform(label)
            for label in labels
        ]

    def stand_in(self, index: int) -> int:
        for _ in range(read_private(self.dataset, "_max_retries")):
            try:
                self.load_image(index)
                return index
            except OSError as error:
                warnings.warn(f"Skipped {self.describe(index)!r}: {error}", stacklevel=1)
                index = (index + 1) % self.count()
        return index


def folder_source(dataset: folder.DatasetFolder) -> FolderSource:
    loader = dataset.loader
    if loader is folder.default_loader and torchvision.get_image_backend() != "PIL":
        raise Unsupported(f"torchvision's image backend is {torchvision.get_image_backend()}")
    if loader is folder.default_loader or loader is folder.pil_loader:
        return FolderSource(dataset)
    function, mode = loader, "UNCHANGED"
    if type(loader) is functools.partial and not loader.args and set(loader.keywords) == {"mode"}:
        function, given = loader.func, loader.keywords["mode"]
        mode = given.name if isinstance(given, ImageReadMode) else str(given).upper()
    if (function is decode_image or function is read_image) and mode in ("UNCHANGED", "RGB"):
        return TensorFolderSource(dataset, converts_to_rgb=mode == "RGB")
    name = getattr(loader, "__name__", type(loader).__name__)
    raise Unsupported(f"{type(dataset).__name__} has its own loader, {name}")


def timm_source(dataset: Any, *, any_loader: bool) -> TimmSource:
    name, readers = type(dataset).__name__, sys.modules.get("timm.data.readers.reader_image_folder")
    if type(dataset.reader) is not getattr(readers, "ReaderImageFolder", None):
        raise Unsupported(f"{name} reads with {type(dataset.reader).__name__}, not from a folder")
    for option, usual in ("input_img_mode", "RGB"), ("load_bytes", False):
        if (value := getattr(dataset, option, None)) != usual:
            raise Unsupported(f"{name} has {option}={value!r}")
    try:
        if not any_loader:  # Checked now, since `stand_in` would need it in mid-epoch.
            read_private(dataset, "_max_retries")
    except Unsupported as why:
        raise Unsupported(f"{name} {why}") from None
    return TimmSource(dataset)


def _is_colour(path: str) -> bool:
    try:
        with Image.open(path) as image:
            return image.mode == "RGB"
    except Exception:  # Loading it will say what is wrong.
        return False
