"""The interface of a recognised dataset (a "source"), and index lookup through nested ones.

A dataset is a tree of nodes: sources are its leaves, and Subset and ConcatDataset its branches.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch.utils.data import ConcatDataset, Subset

from fastload._sources.copies import copy_of, twin_of
from fastload._storage.records import Records

Indices = NDArray[np.int64]
# An object, and the attributes that hold its data.
Part = tuple[Any, tuple[str, ...]]


class Share(NamedTuple):
    """The samples of a batch that come from one source, and their places in that batch."""

    source: "Source"
    indices: Indices
    places: Indices


class UnreadableLabel(NamedTuple):
    """Stands among a batch's labels for one that is damaged."""

    error: Exception


class Delivery(Protocol):
    """Samples on their way from object storage. Within `with`, loading them needs no network."""

    def wait(self, seconds: float) -> bool: ...
    def cancel(self) -> None: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *_: object) -> None: ...


class Node(ABC):
    """A dataset, or a Subset or ConcatDataset of them."""

    @abstractmethod
    def sources(self) -> list["Source"]: ...

    @abstractmethod
    def route(self, indices: Indices, places: Indices) -> Iterator[Share]: ...

    @abstractmethod
    def parts(self) -> Iterator[Part]:
        """Each object whose `__getitem__` is stood in for."""

    @abstractmethod
    def freeze(self) -> None:
        """From now on read a copy, which no edit reaches, as a worker process would."""

    def shares(self, indices: Iterable[Any]) -> list[Share]:
        """Follow a sampler's indices down to the datasets that hold them."""
        numbers = _as_indices(indices)
        return list(self.route(numbers, np.arange(len(numbers), dtype=np.int64)))


class Source(Node):
    """A dataset that loads an image, then applies `transform` and `target_transform`."""

    # What `transform` receives: its channels, its width and height if they never vary, and whether
    # it is a tensor. A tensor has as many channels as its file, so the dataset itself must load
    # any file that is not RGB.
    channels = 3
    size: tuple[int, int] | None = None
    loads_tensors = False
    # Whether the dataset itself answers an unreadable sample with another; see `stand_in`.
    replaces_unreadable = False
    # Whether its samples lie in object storage; see `request`.
    is_remote = False
    # The dataset's attributes that hold its samples, or say how to read them.
    attributes: tuple[str, ...] = ()

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def sources(self) -> list["Source"]:
        return [self]

    def route(self, indices: Indices, places: Indices) -> Iterator[Share]:
        yield Share(self, _from_start(indices, self.count()), places)

    def parts(self) -> Iterator[Part]:
        yield self.dataset, self.attributes

    def freeze(self) -> None:
        self.dataset = twin_of(self.dataset, self.attributes)

    def check_compiles(self) -> None:
        """Raise Unsupported if the dataset is set to do more than the engines stand in for."""
        return

    def bytes_to_freeze(self) -> int:
        """The size of the images that `freeze` would copy."""
        return 0

    def loading_code(self) -> Iterable[tuple[Any, Any]]:
        """What `__getitem__` calls through an attribute: each class or module, and a name in it."""
        return ()

    def targets(self, indices: Indices) -> list[Any]:
        """The labels, through `target_transform`."""
        return self.transform_labels(self.labels(indices))

    def transform_labels(self, labels: list[Any]) -> list[Any]:
        """What the dataset would return as the target of each label."""
        if UnreadableLabel in set(map(type, labels)):
            raise next(label.error for label in labels if type(label) is UnreadableLabel)
        transform = self.dataset.target_transform
        return labels if transform is None else [transform(label) for label in labels]

    def identify(self, indices: Indices) -> list[Any]:
        """Plain values that tell these samples from others, wherever the data has been moved."""
        return self.locate(indices).rows["checksum"].tolist()  # type: ignore[no-any-return]

    def request(self, indices: Indices, *, for_core: bool) -> Delivery:
        """With `is_remote`: start to fetch a batch. Otherwise each use of a sample waits for it."""
        raise NotImplementedError

    def stand_in(self, index: int) -> int:
        """The index that the dataset really loads for this one: timm's skips unreadable files."""
        return index

    @abstractmethod
    def count(self) -> int: ...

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

    def load_colours(self, index: int) -> NDArray[np.uint8]:
        """With `loads_tensors`: the loader's image as height x width x 3, if it has that form."""
        raise NotImplementedError

    @abstractmethod
    def foreign_share(self) -> float:
        """An estimate of the fraction of samples that only Pillow can decode, such as TIFFs."""


class SubsetNode(Node):
    def __init__(self, subset: Subset[Any], inner: Node) -> None:
        self._subset = subset
        self._chosen: Any = None
        self._inner = inner

    def sources(self) -> list[Source]:
        return self._inner.sources()

    def route(self, indices: Indices, places: Indices) -> Iterator[Share]:
        chosen = self._subset.indices if self._chosen is None else self._chosen
        return self._inner.route(_as_indices(chosen[index] for index in indices.tolist()), places)

    def parts(self) -> Iterator[Part]:
        yield self._subset, ("dataset", "indices")
        yield from self._inner.parts()

    def freeze(self) -> None:
        self._chosen = copy_of(self._subset.indices)
        self._inner.freeze()


class ConcatNode(Node):
    def __init__(self, concat: ConcatDataset[Any], members: list[Node]) -> None:
        self._concat, self._members = concat, members
        self._starts = np.array([0, *concat.cumulative_sizes], np.int64)

    def sources(self) -> list[Source]:
        return [source for member in self._members for source in member.sources()]

    def route(self, indices: Indices, places: Indices) -> Iterator[Share]:
        indices = _from_start(indices, int(self._starts[-1]))
        owners = np.searchsorted(self._starts, indices, side="right") - 1
        for owner in np.unique(owners).tolist():
            own = owners == owner
            yield from self._members[owner].route(indices[own] - self._starts[owner], places[own])

    def parts(self) -> Iterator[Part]:
        yield self._concat, ("datasets", "cumulative_sizes")
        for member in self._members:
            yield from member.parts()

    def freeze(self) -> None:
        for member in self._members:
            member.freeze()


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
