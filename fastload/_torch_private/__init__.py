"""Every private name of torch's that fastload relies on, so that a new release breaks one place."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils.data import DataLoader
from torch.utils.data._utils.collate import default_collate_fn_map
from torch.utils.data._utils.pin_memory import pin_memory as _pin_memory


def index_sampler(loader: DataLoader[Any]) -> Iterable[Any]:
    """The batch sampler, or the sampler when the loader does not batch."""
    return loader._index_sampler  # type: ignore[no-any-return]


def pin(data: Any) -> Any:
    """Copy every tensor in a nested batch to pinned memory, as DataLoader does."""
    return _pin_memory(data)


def has_hooks(step: object) -> bool:
    """Whether calling a module runs more than its `forward`."""
    return isinstance(step, torch.nn.Module) and bool(
        step._forward_hooks or step._forward_pre_hooks
    )


def register_collate(kind: type, collate: Callable[..., Any]) -> None:
    """Teach `default_collate` a type of sample, as its docstring describes."""
    default_collate_fn_map[kind] = collate


def has_cuda_context(device: int) -> bool:
    """Whether this process already uses that GPU. Asking opens no context."""
    return bool(vars(torch._C)["_cuda_hasPrimaryContext"](device))
