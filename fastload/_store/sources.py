"""Recognises datasets whose samples the core can read without calling `__getitem__`."""

import operator
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torchvision
from numpy.typing import NDArray
from PIL import Image
from torch.utils.data import ConcatDataset, Subset
from torchvision.datasets import folder

from fastload._errors import Unsupported
from fastload._store.dataset import PackedDataset
from fastload._store.records import ROW, Records

Indices = NDArray[np.int64]


class Share(NamedTuple):
    """The samples of a batch that come from one source, and their places in that batch."""

    source: "Source"
    indices: Indices
    places: Indices


class Node(ABC):
    """A dataset, or a Subset or ConcatDataset of them."""

    @abstractmethod
    def sources(self) -> list["Source"]: ...

    @abstractmethod
    def route(self, indices: Indices, places: Indices) -> Iterator[Share]: ...

    def shares(self, indices: Iterable[Any]) -> list[Share]:
        """Follow a sampler's indices down to the datasets that hold them."""
        numbers = _as_indices(indices)
        return list(self.route(numbers, np.arange(len(numbers), dtype=np.int64)))


class Source(Node):
    """A dataset that loads an image, then applies `transform` and `target_transform`."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def sources(self) -> list["Source"]:
        return [self]

    def route(self, indices: Indices, places: Indices) -> Iterator[Share]:
        yield Share(self, _from_start(indices, self.count()), places)

    def count(self) -> int:
        return len(self.dataset.samples)

    def targets(self, indices: Indices) -> list[Any]:
        """The labels, through `target_transform`."""
        labels, transform = self.labels(indices), self.dataset.target_transform
        return labels if transform is None else [transform(label) for label in labels]

    def identify(self, indices: Indices) -> list[Any]:
        """Plain values that tell these samples from others, wherever the data has been moved."""
        return self.locate(indices).rows["checksum"].tolist()  # type: ignore[no-any-return]

    @abstractmethod
    def locate(self, indices: Indices) -> Records: ...

    @abstractmethod
    def labels(self, indices: Indices) -> list[Any]: ...

    @abstractmethod
    def load_image(self, index: int) -> Image.Image:
        """The image as the dataset itself loads it, for whatever the core refuses."""

    @abstractmethod
    def describe(self, index: int) -> str:
        """The sample's path, for messages."""

    @abstractmethod
    def foreign_share(self) -> float:
        """About what fraction of the samples only Pillow decodes."""


class FolderSource(Source):
    _JPEG_SUFFIXES = (b".jpg", b".jpeg", b".jpe", b".jfif")
    _NAMES_LOOKED_AT = 512

    def locate(self, indices: Indices) -> Records:
        samples = self.dataset.samples
        rows = np.zeros(len(indices), ROW)
        rows["file"] = np.arange(len(indices))
        return Records([os.fsencode(samples[index][0]) for index in indices.tolist()], rows)

    def labels(self, indices: Indices) -> list[Any]:
        samples = self.dataset.samples
        return [samples[index][1] for index in indices.tolist()]

    def identify(self, indices: Indices) -> list[Any]:
        return [path.split(os.sep.encode())[-2:] for path in self.locate(indices).files]

    def load_image(self, index: int) -> Image.Image:
        return self.dataset.loader(self.dataset.samples[index][0])  # type: ignore[no-any-return]

    def describe(self, index: int) -> str:
        return os.fsdecode(self.dataset.samples[index][0])

    def foreign_share(self) -> float:
        spread = np.linspace(0, self.count() - 1, min(self.count(), self._NAMES_LOOKED_AT))
        try:
            names = self.locate(spread.round().astype(np.int64)).files
        except TypeError as error:
            raise Unsupported(f"the dataset's samples are not paths: {error}") from error
        foreign = sum(not name.lower().endswith(self._JPEG_SUFFIXES) for name in names)
        return foreign / max(1, len(names))


class PackSource(Source):
    dataset: PackedDataset

    def count(self) -> int:
        return PackedDataset.__len__(self.dataset)

    def locate(self, indices: Indices) -> Records:
        return self.dataset._locate(indices)

    def labels(self, indices: Indices) -> list[Any]:
        return self.dataset._labels(indices)

    def load_image(self, index: int) -> Image.Image:
        return self.dataset._load_image(index)

    def describe(self, index: int) -> str:
        return self.dataset._describe(index)

    def foreign_share(self) -> float:
        return self.dataset._foreign_share()


class _SubsetNode(Node):
    def __init__(self, subset: Subset[Any]) -> None:
        self._subset = subset
        self._inner = recognise(subset.dataset)

    def sources(self) -> list[Source]:
        return self._inner.sources()

    def route(self, indices: Indices, places: Indices) -> Iterator[Share]:
        chosen = self._subset.indices
        return self._inner.route(_as_indices(chosen[index] for index in indices.tolist()), places)


class _ConcatNode(Node):
    def __init__(self, concat: ConcatDataset[Any]) -> None:
        self._members = [recognise(member) for member in concat.datasets]
        self._starts = np.array([0, *concat.cumulative_sizes], np.int64)

    def sources(self) -> list[Source]:
        return [source for member in self._members for source in member.sources()]

    def route(self, indices: Indices, places: Indices) -> Iterator[Share]:
        indices = _from_start(indices, int(self._starts[-1]))
        owners = np.searchsorted(self._starts, indices, side="right") - 1
        for owner in np.unique(owners).tolist():
            own = owners == owner
            yield from self._members[owner].route(indices[own] - self._starts[owner], places[own])


def recognise(dataset: Any) -> Node:
    """Describe the dataset, or raise Unsupported naming the class that stands in the way."""
    if isinstance(dataset, Subset):
        _require_inherited(dataset, Subset)
        return _SubsetNode(dataset)
    if isinstance(dataset, ConcatDataset):
        _require_inherited(dataset, ConcatDataset)
        return _ConcatNode(dataset)
    if isinstance(dataset, PackedDataset):
        _require_inherited(dataset, PackedDataset)
        return PackSource(dataset)
    if isinstance(dataset, folder.DatasetFolder):
        _require_inherited(dataset, folder.DatasetFolder)
        _require_pillow_loader(dataset)
        return FolderSource(dataset)
    raise Unsupported(f"{type(dataset).__name__} is not a PackedDataset or an ImageFolder")


def _require_inherited(dataset: Any, base: type) -> None:
    for name in ("__getitem__", "__getitems__"):
        method = getattr(dataset, name, None)
        function = getattr(method, "__func__", method)
        # The module tells whether someone has patched the base class itself.
        is_own = function is None or function.__module__ == base.__module__
        if function is not getattr(base, name, None) or not is_own:
            raise Unsupported(f"{type(dataset).__name__} overrides {name}")


def _require_pillow_loader(dataset: folder.DatasetFolder) -> None:
    is_default = dataset.loader is folder.default_loader
    if is_default and torchvision.get_image_backend() != "PIL":
        raise Unsupported(f"torchvision's image backend is {torchvision.get_image_backend()}")
    if not is_default and dataset.loader is not folder.pil_loader:
        name = getattr(dataset.loader, "__name__", type(dataset.loader).__name__)
        raise Unsupported(f"{type(dataset).__name__} has its own loader, {name}")


def _as_indices(values: Iterable[Any]) -> Indices:
    return np.fromiter(map(operator.index, values), np.int64)


def _from_start(indices: Indices, count: int) -> Indices:
    """Check the range, and resolve negative indices as a list does."""
    if len(indices) == 0 or (indices.min() >= 0 and indices.max() < count):
        return indices
    outside = indices[(indices < -count) | (indices >= count)]
    if len(outside):
        raise IndexError(f"index {outside[0]} is out of range for a dataset of {count} samples")
    return indices % count
