"""Lets the engines read a PackedDataset's records directly."""

from collections.abc import Iterable
from typing import Any

from PIL import Image

from fastload._errors import Unsupported, detached
from fastload._pack.dataset import PackedDataset
from fastload._pack.format import DamagedPackError
from fastload._sources.base import Delivery, Indices, Source, UnreadableLabel
from fastload._storage.records import Records


class PackSource(Source):
    dataset: PackedDataset
    attributes = ("samples", "_first_list", "_reader", "fields", "transforms")

    def __init__(self, dataset: PackedDataset) -> None:
        super().__init__(dataset)
        self.is_remote = dataset._reader.is_remote

    def check_compiles(self) -> None:
        dataset = self.dataset
        if dataset._has_targets and dataset.transforms is not None:
            raise Unsupported("`transforms` changes the image and the target together")
        asked = dataset._columns()
        for field in dataset._reader.split.fields:
            if field.name in asked and field.kind in ("image", "mask"):
                raise Unsupported(f"the {field.kind}s of {field.name!r} are decoded in Python")

    def loading_code(self) -> Iterable[tuple[Any, Any]]:
        return [(type(self.dataset._reader), "load_image")]

    def freeze(self) -> None:
        if self.dataset._listed() is not None:
            _ = self.dataset._numbers  # Or each epoch's copy would build this table again.
        super().freeze()

    def count(self) -> int:
        return PackedDataset.__len__(self.dataset)

    def request(self, indices: Indices, *, for_core: bool) -> Delivery:
        dataset = self.dataset
        reader, columns = dataset._remote_reader(), dataset._columns().values()
        assert reader is not None
        return reader.request(dataset._in_pack(indices), columns, for_core=for_core)

    def identify(self, indices: Indices) -> list[Any]:
        return list(self.dataset._reader.rows["checksum"][self.dataset._in_pack(indices)].tolist())

    def locate(self, indices: Indices) -> Records:
        return self.dataset._locate(indices)

    def labels(self, indices: Indices) -> list[Any]:
        try:
            return self.dataset._targets(indices)
        except DamagedPackError as error:  # It is an error of one sample, not of the batch.
            if len(indices) == 1:
                return [UnreadableLabel(detached(error))]
        return [label for alone in indices[:, None] for label in self.labels(alone)]

    def load_image(self, index: int) -> Image.Image:
        return self.dataset._load_image(index)

    def describe(self, index: int) -> str:
        return self.dataset._describe(index)

    def foreign_share(self) -> float:
        return self.dataset._foreign_share()
