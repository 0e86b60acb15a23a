"""Torch's worker loop: its messages, and the means to give it our fetcher and queues."""

import inspect
import multiprocessing
import pickle
from collections.abc import Callable
from typing import Any

import torch
from torch._utils import ExceptionWrapper
from torch.utils.data import _DatasetKind
from torch.utils.data._utils import worker

from fastload._torch_private import collate_functions

# Sent to a persistent worker, and echoed by it, between epochs.
Restart = worker._ResumeIteration
# A worker's answer once its copy of an iterable dataset has run out.
Exhausted = worker._IterableDatasetStopIteration


class ParentWatch(worker.ManagerWatchdog):
    """Torch's watches for the worker's parent to change, which is enough only after a plain fork.

    A fork server outlives the training process, and a spawned worker may be an orphan already.
    """

    def __init__(self) -> None:
        super().__init__()
        is_forked = multiprocessing.get_start_method() == "fork"
        self._training = None if is_forked else multiprocessing.parent_process()

    def is_alive(self) -> bool:
        return super().is_alive() and (self._training is None or self._training.is_alive())


def caught(where: str) -> Any:
    """The exception being handled, in the form that the iterator raises at its own batch."""
    return ExceptionWrapper(where=where)


def make_sendable(result: Any) -> None:
    """Give an error whose class cannot be pickled, such as a local one, its nearest base's."""
    if isinstance(result, ExceptionWrapper):
        result.exc_type = next(filter(_can_be_pickled, result.exc_type.__mro__))


def _can_be_pickled(kind: type) -> bool:
    try:
        pickle.dumps(kind)
    except (pickle.PicklingError, AttributeError):
        return False
    return issubclass(kind, BaseException)


def loop_arguments(arguments: tuple[Any, ...], **replaced: Any) -> dict[str, Any]:
    """The worker loop's arguments by name, such as `index_queue` and `data_queue`."""
    return inspect.signature(worker._worker_loop).bind(*arguments).arguments | replaced


def run_loop(arguments: dict[str, Any], wrap: Callable[[Any], Any]) -> None:
    """Be a worker, using `wrap(fetcher).fetch` in place of torch's `fetcher.fetch`."""
    create, collate, own = _DatasetKind.create_fetcher, arguments["collate_fn"], object()

    def create_fetcher(kind: Any, dataset: Any, batched: bool, given: Any, drop_last: bool) -> Any:
        if given is not own:  # A loader inside the dataset.
            return create(kind, dataset, batched, given, drop_last)
        return wrap(create(kind, dataset, batched, collate, drop_last))

    _DatasetKind.create_fetcher = staticmethod(create_fetcher)  # type: ignore[method-assign]
    worker.ManagerWatchdog = ParentWatch  # type: ignore[misc]
    worker._worker_loop(**arguments | {"collate_fn": own})


def replace_stacking(stack: Callable[[Any], torch.Tensor | None]) -> None:
    """Let `stack` join tensors for `default_collate` in this process, unless it returns None."""
    table = collate_functions()
    assert table is not None
    original = table[torch.Tensor]
    if original.__module__ != "torch.utils.data._utils.collate":
        return  # The user has registered a function of their own.

    def collate_tensors(batch: Any, *, collate_fn_map: Any = None) -> Any:
        stacked = stack(batch)
        return original(batch, collate_fn_map=collate_fn_map) if stacked is None else stacked

    table[torch.Tensor] = collate_tensors


def is_thin_subclass(kind: type[torch.Tensor]) -> bool:
    """Whether such a tensor is no more than a plain one, its type and its `__dict__`."""
    hooks = ("__reduce_ex__", "__torch_dispatch__", "__getstate__", "__setstate__", "__slots__")
    return all(getattr(kind, name, None) is getattr(torch.Tensor, name, None) for name in hooks)


def without_subclass(tensor: torch.Tensor) -> torch.Tensor:
    with torch._C.DisableTorchFunctionSubclass():
        return tensor.detach().as_subclass(torch.Tensor).requires_grad_(tensor.requires_grad)
