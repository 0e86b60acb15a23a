"""Recognises datasets whose samples the core can read without calling `__getitem__`."""

import sys
from typing import Any

from torch.utils.data import ConcatDataset, Subset
from torchvision.datasets import DatasetFolder

from fastload._errors import Altered, Unsupported
from fastload._pack.dataset import PackedDataset
from fastload._patches.own_code import is_library_own
from fastload._sources.arrays import ARRAY_DATASETS, ArraySource
from fastload._sources.base import ConcatNode, Node, Share, Source, SubsetNode
from fastload._sources.folders import FolderSource, folder_source, timm_source
from fastload._sources.packs import PackSource

__all__ = ["Node", "Share", "Source", "recognise"]


def recognise(dataset: Any, *, any_loader: bool = False) -> Node:
    """Describe the dataset, or raise Unsupported naming the class that stands in the way.

    With `any_loader` the result is good for naming samples, but not for loading them.
    """
    if _is_plain(dataset, Subset):
        return SubsetNode(dataset, recognise(dataset.dataset, any_loader=any_loader))
    if _is_plain(dataset, ConcatDataset):
        members = [recognise(member, any_loader=any_loader) for member in dataset.datasets]
        return ConcatNode(dataset, members)
    if _is_plain(dataset, PackedDataset):
        return PackSource(dataset)
    if _is_plain(dataset, DatasetFolder):
        return FolderSource(dataset) if any_loader else folder_source(dataset)
    for base, layout in ARRAY_DATASETS.items():
        if _is_plain(dataset, base):
            return ArraySource(dataset, layout)
    # timm is optional, and whoever has one of its datasets has imported it.
    if (timm := sys.modules.get("timm.data.dataset")) and _is_plain(dataset, timm.ImageDataset):
        return timm_source(dataset, any_loader=any_loader)
    raise Unsupported(
        f"{type(dataset).__name__} is not a PackedDataset, an ImageFolder or another known dataset"
    )


def _is_plain(dataset: Any, base: type) -> bool:
    """Whether it is an instance of `base`. Raises Unsupported if it overrides the loading."""
    if not isinstance(dataset, base):
        return False
    for name in ("__getitem__", "__getitems__"):
        method = getattr(dataset, name, None)
        function = getattr(method, "__func__", method)
        # The module tells whether someone has patched the base class itself.
        is_own = function is None or function.__module__ == base.__module__
        if function is not getattr(base, name, None) or not is_own:
            raise Unsupported(f"{type(dataset).__name__} overrides {name}")
    # The Python engines too pass over this method of a dataset that is recognised.
    if not is_library_own(getattr(dataset, "__getitems__", None)):
        raise Altered(f"{type(dataset).__name__}.__getitems__ has been replaced")
    return True
