"""Reads torchvision's datasets that hold all their images in one array, such as CIFAR."""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torchvision import datasets

from fastload._errors import Unsupported
from fastload._sources.base import Indices, Source
from fastload._sources.copies import is_shared
from fastload._storage.records import ROW, Kind, Records


class ArrayLayout(NamedTuple):
    """What a class's `__getitem__` expects of `data`, and how it makes a label."""

    container: type
    axes: str
    labels: Callable[[Any, Indices], list[Any]]


def _as_listed(dataset: Any, indices: Indices) -> list[Any]:
    return [dataset.targets[index] for index in indices.tolist()]


def _ints(values: Any, indices: Indices) -> list[Any]:
    if values is None:
        return [None] * len(indices)
    if isinstance(values, torch.Tensor | np.ndarray) and values.ndim == 1:
        return [int(value) for value in values[indices].tolist()]
    return [int(values[index]) for index in indices.tolist()]


def _qmnist_labels(dataset: Any, indices: Indices) -> list[Any]:
    return _ints(dataset.targets[:, 0], indices) if dataset.compat else _as_listed(dataset, indices)


# Subclasses come before their bases.
ARRAY_DATASETS: dict[type, ArrayLayout] = {
    datasets.CIFAR10: ArrayLayout(np.ndarray, "NHWC", _as_listed),
    datasets.QMNIST: ArrayLayout(torch.Tensor, "NHW", _qmnist_labels),
    datasets.MNIST: ArrayLayout(torch.Tensor, "NHW", lambda data, at: _ints(data.targets, at)),
    datasets.USPS: ArrayLayout(np.ndarray, "NHW", lambda data, at: _ints(data.targets, at)),
    datasets.SVHN: ArrayLayout(np.ndarray, "NCHW", lambda data, at: _ints(data.labels, at)),
    datasets.STL10: ArrayLayout(np.ndarray, "NCHW", lambda data, at: _ints(data.labels, at)),
}


class _PixelOwner(bytes):
    """An empty file name for `Records.files`. It keeps alive the pixels that rows point to."""

    pixels: NDArray[np.uint8]


class ArraySource(Source):
    attributes = ("data", "targets", "labels", "compat")

    def __init__(self, dataset: Any, layout: ArrayLayout) -> None:
        super().__init__(dataset)
        self._layout, self._name = layout, type(dataset).__name__
        self._images = _images_of(dataset, layout)
        _, height, width, self.channels = self._images.shape
        self.size = width, height

    def freeze(self) -> None:
        super().freeze()
        self._images = _images_of(self.dataset, self._layout)

    def bytes_to_freeze(self) -> int:
        return 0 if is_shared(self.dataset.data) else self._images.nbytes

    def count(self) -> int:
        return len(self._images)

    def locate(self, indices: Indices) -> Records:
        # CIFAR's array is a view of planes, which the core interleaves far faster than NumPy does.
        planar = self.channels == 3 and self._images.strides[3] > self._images.strides[2]
        stored = self._images.transpose(0, 3, 1, 2) if planar else self._images
        owner = _PixelOwner()
        owner.pixels = pixels = np.ascontiguousarray(stored[indices])
        length = pixels[0].size
        rows = np.zeros(len(indices), ROW)
        rows["offset"] = pixels.ctypes.data + length * np.arange(len(indices), dtype=np.uint64)
        rows["length"], rows["kind"] = length, Kind.PLANES if planar else Kind.MEMORY
        rows["height"], rows["width"] = self._images.shape[1:3]
        return Records([owner], rows)

    def labels(self, indices: Indices) -> list[Any]:
        return self._layout.labels(self.dataset, indices)

    def identify(self, indices: Indices) -> list[Any]:
        return [zlib.crc32(self._images[indices].tobytes())]

    def load_image(self, index: int) -> Image.Image:
        pixels = self._images[index]
        return Image.fromarray(pixels if self.channels == 3 else pixels[..., 0])

    def describe(self, index: int) -> str:
        return f"{self._name}[{index}]"

    def foreign_share(self) -> float:
        return 0.0


def _images_of(dataset: Any, layout: ArrayLayout) -> NDArray[np.uint8]:
    """The dataset's `data` as a view of samples x height x width x channels."""
    data: Any = getattr(dataset, "data", None)
    if isinstance(data, layout.container) and str(getattr(data, "device", "cpu")) == "cpu":
        array: Any = data
        if str(array.dtype) in ("uint8", "torch.uint8") and array.ndim == len(layout.axes):
            images = np.asarray(array)
            images = images.transpose(0, 2, 3, 1) if layout.axes == "NCHW" else images
            if images.size and (images.ndim == 3 or images.shape[3] == 3):
                return images if images.ndim == 4 else images[..., None]
    raise Unsupported(
        f"{type(dataset).__name__}.data is not a uint8 {layout.container.__name__} of "
        f"{' x '.join(layout.axes)}"
    )
