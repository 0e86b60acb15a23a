"""Finds the dataset that `--dataset module:factory` names."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, default_collate


def load_dataset(name: str) -> tuple[Any, dict[str, Any]]:
    """The dataset, and the loader keywords that belong with it if the factory gives a loader."""
    made = _resolve(name)
    if isinstance(made, type) or (callable(made) and not hasattr(made, "__getitem__")):
        try:
            made = made()
        except Exception as error:
            raise ValueError(f"Calling {name}() raised {error!r}") from error
    keywords: dict[str, Any] = {}
    if isinstance(made, DataLoader):
        if made.batch_sampler is not None and made.collate_fn is not default_collate:
            keywords["collate_fn"] = made.collate_fn
        if made.worker_init_fn is not None:
            keywords["worker_init_fn"] = made.worker_init_fn
        made = made.dataset
    if isinstance(made, IterableDataset) or not all(
        hasattr(made, method) for method in ("__getitem__", "__len__")
    ):
        raise ValueError(
            f"{name} gave a {type(made).__name__}. bench sets the length of each pass, so it needs "
            "a dataset with __getitem__ and __len__, or a DataLoader of one. For an "
            "IterableDataset, print FastLoader's stats() in your own loop."
        )
    if len(made) == 0:
        raise ValueError(f"{name} gave an empty dataset.")
    return made, keywords


def _resolve(name: str) -> Any:
    module, _, attribute = name.partition(":")
    if not module or not attribute or module.endswith(".py") or "/" in module:
        raise ValueError(
            f"--dataset takes module:factory, such as data:make for make() in data.py, not {name}"
        )
    if (here := str(Path.cwd())) not in sys.path:  # As `python -m` would.
        sys.path.insert(0, here)
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        raise ValueError(
            f"Cannot import {name}: {error!r}. Run bench in the module's folder, or set PYTHONPATH."
        ) from error
