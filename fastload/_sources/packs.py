"""Lets the engines read a PackedDataset's records directly."""

from collections.abc import Iterable
from typing import Any

from PIL import Image

from fastload._pack.dataset import PackedDataset
from fastload._sources.base import Indices, Source
from fastload._storage.records import Records


class PackSource(Source):
    dataset: PackedDataset
    attributes = ("samples", "_first_list", "_reader")

    def loading_code(self) -> Iterable[tuple[Any, Any]]:
        return [(type(self.dataset._reader), "load_image")]

    def freeze(self) -> None:
        if self.dataset._listed() is not None:
            _ = self.dataset._numbers  # Or each epoch's copy would build this table again.
        super().freeze()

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
