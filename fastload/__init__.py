"""A drop-in data loader for PyTorch: the same batches, many times faster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastload._loader import FastLoader
    from fastload._patch import patch
    from fastload._store.block_shuffle import BlockShuffleSampler
    from fastload._store.dataset import PackedDataset
    from fastload._store.eval_sampler import EvalSampler
    from fastload._store.packer import pack

__all__ = ["BlockShuffleSampler", "EvalSampler", "FastLoader", "PackedDataset", "pack", "patch"]

# Imported on first use: torch takes seconds to load, and `fastload --help` does not need it.
_HOMES = {
    "BlockShuffleSampler": "fastload._store.block_shuffle",
    "EvalSampler": "fastload._store.eval_sampler",
    "FastLoader": "fastload._loader",
    "PackedDataset": "fastload._store.dataset",
    "patch": "fastload._patch",
    "pack": "fastload._store.packer",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fastload' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
