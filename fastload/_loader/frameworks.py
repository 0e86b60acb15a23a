"""Makes frameworks that build their own DataLoader build a FastLoader."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

from fastload._epoch.position import PositionTracker
from fastload._loader.loader import FastLoader

_KEYWORDS = ("device", "dtype", "memory_format", "decode", "on_error", "engine", "exact")
# accelerate's functions that rebuild a loader, and the modules that import them by name.
_REBUILDERS = ("prepare_data_loader", "skip_first_batches")
_REBUILDERS_HOMES = (
    "accelerate",
    "accelerate.accelerator",
    "accelerate.data_loader",
    "transformers.trainer",
)

# A module, one of its names, and what that name should stand for.
_Change = tuple[Any, str, Any]


def patch() -> AbstractContextManager[object]:
    """Make accelerate, the transformers Trainer and timm's `create_loader` build FastLoaders.

    It takes effect at once, and imports accelerate and timm if they are installed. Used in a
    `with` statement it ends with the block; loaders built meanwhile stay FastLoaders.
    `torch.utils.data.DataLoader` itself is left alone.
    """
    undo = ExitStack()
    for module, name, replacement in [*_accelerate_changes(), *_timm_changes()]:
        undo.callback(setattr, module, name, getattr(module, name))
        setattr(module, name, replacement)
    return undo


def _accelerate_changes() -> Iterator[_Change]:
    """The Trainer needs no more: it passes each of its loaders through accelerate."""
    if find_spec("accelerate") is None:
        return
    yield import_module("accelerate.data_loader"), "DataLoader", FastLoader
    for module in filter(None, map(sys.modules.get, _REBUILDERS_HOMES)):
        for name in _REBUILDERS:
            if name in vars(module):
                yield module, name, _completing(getattr(module, name))


def _completing(rebuild: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(rebuild)
    def rebuild_completely(dataloader: Any, *arguments: Any, **options: Any) -> Any:
        rebuilt = rebuild(dataloader, *arguments, **options)
        old, new = (getattr(each, "base_dataloader", each) for each in (dataloader, rebuilt))
        if isinstance(old, FastLoader) and isinstance(new, FastLoader):
            for keyword in _KEYWORDS:
                setattr(new, keyword, getattr(old, keyword))
        if isinstance(new, FastLoader) and hasattr(rebuilt, "_update_state_dict"):
            # It would save a whole state before every batch, at several times a tiny batch's cost.
            tracker = PositionTracker(new, new._progress)
            rebuilt._update_state_dict, rebuilt.state_dict = tracker.move, tracker.state_dict
        return rebuilt

    return rebuild_completely


def _timm_changes() -> Iterator[_Change]:
    if find_spec("timm") is None:
        return
    module = import_module("timm.data.loader")
    # It spells out `torch.utils.data.DataLoader`, so it gets a `torch` of its own.
    data = _Except(torch.utils.data, DataLoader=FastLoader)
    yield module, "torch", _Except(torch, utils=_Except(torch.utils, data=data))
    repeating = module.MultiEpochsDataLoader
    if not issubclass(repeating, FastLoader):
        yield module, repeating.__name__, type(repeating.__name__, (repeating, FastLoader), {})


class _Except:
    """A module, except for some names."""

    def __init__(self, module: Any, **replaced: Any) -> None:
        vars(self).update(replaced, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)
