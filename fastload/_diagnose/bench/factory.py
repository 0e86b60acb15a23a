"""Finds the dataset, the loader or the transform that an option names as `module:name`."""

import importlib
import inspect
import sys
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from torch.utils.data import DataLoader, IterableDataset, default_collate

from fastload._diagnose.bench.failure import describe_error
from fastload._loader.loader import FastLoader


def load_dataset(name: str) -> tuple[Any, dict[str, Any]]:
    """The dataset, and the loader keywords that belong with it if the factory gives a loader."""
    made = _resolve("--dataset", name)
    if isinstance(made, type) or (callable(made) and not hasattr(made, "__getitem__")):
        made = _call(made, name)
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
            "IterableDataset, give its DataLoader with --loader."
        )
    if len(made) == 0:
        raise ValueError(f"{name} gave an empty dataset.")
    return made, keywords


def load_loader(name: str) -> DataLoader[Any]:
    made = _resolve("--loader", name)
    if callable(made):
        made = _call(made, name)
    if not isinstance(made, DataLoader):
        raise ValueError(
            f"{name} gave a {type(made).__name__}, and --loader needs a DataLoader or a "
            "FastLoader. Give the one inside it, or give a dataset with --dataset."
        )
    if type(made).__iter__ not in (DataLoader.__iter__, FastLoader.__iter__):
        raise ValueError(
            f"{name} gave a {type(made).__name__}, which iterates in its own way, so bench cannot "
            "set the length of its passes. Give a plain DataLoader, or try `fastload run`."
        )
    if not isinstance(made.dataset, IterableDataset) and not hasattr(made.dataset, "__len__"):
        raise ValueError(f"The dataset of {name} has no __len__, which bench needs. Add one.")
    return made


def load_transform(name: str) -> Callable[[Any], Any]:
    """A class, or a function that needs no argument, is taken to make the transform."""
    made = _resolve("--transform", name)
    if isinstance(made, type) or _needs_no_argument(made):
        made = _call(made, name)
    if not callable(made):
        raise ValueError(
            f"{name} gave a {type(made).__name__}, and --transform needs something that can be "
            "called on an image. Put a list of steps in a Compose."
        )
    return cast(Callable[[Any], Any], made)


def _needs_no_argument(made: Any) -> bool:
    if not (inspect.isfunction(made) or inspect.ismethod(made) or isinstance(made, partial)):
        return False
    try:
        inspect.signature(made).bind()
    except (TypeError, ValueError):
        return False
    return True


def _call(factory: Callable[[], Any], name: str) -> Any:
    try:
        return factory()
    except (Exception, SystemExit) as error:
        raise ValueError(f"Calling {name}() raised {describe_error(error)}") from error


def _resolve(option: str, name: str) -> Any:
    source, _, attribute = name.rpartition(":")  # A path on Windows has a colon of its own.
    if not source or not all(part.isidentifier() for part in attribute.split(".")):
        raise ValueError(
            f"{option} takes module:factory, such as data:make or data.py:make for make() in "
            f"data.py, not {name}"
        )
    module = _import_file(Path(source).expanduser()) if _is_file(source) else _import(source)
    try:
        return attrgetter(attribute)(module)
    except AttributeError:
        raise ValueError(
            f"{source} has no {attribute}. It must be defined at the top level, and not inside a "
            'function or under `if __name__ == "__main__":`.'
        ) from None


def without_folder(name: str) -> str:
    """For the report, which holds no paths."""
    source, _, attribute = name.rpartition(":")
    return f"{Path(source).name}:{attribute}"


def _is_file(source: str) -> bool:
    return source.endswith(".py") or Path(source).name != source


def _import_file(file: Path) -> ModuleType:
    """By its name, from its folder, so that spawned workers can import it too."""
    if not file.is_file() or file.suffix != ".py":
        raise ValueError(f"There is no Python file {file}. Give its path, with the .py.")
    file = file.resolve()
    if "." not in file.stem:
        module = _import(file.stem, file.parent)
        if Path(getattr(module, "__file__", None) or "").resolve() == file:
            return module
    raise ValueError(
        f"{file} cannot be imported, since its name has a dot or is another module's. Rename it."
    )


def _import(module: str, *folders: Path) -> ModuleType:
    # As `python -m` would, and `python FILE`.
    sys.path[:0] = [str(each) for each in (*folders, Path.cwd()) if str(each) not in sys.path]
    try:
        return importlib.import_module(module)
    except SystemExit as error:
        raise ValueError(
            f"{module} exits when it is imported, as a script does that reads its arguments. Put "
            'that part under `if __name__ == "__main__":`.'
        ) from error
    except Exception as error:
        fix = ""
        if isinstance(error, ModuleNotFoundError):
            fix = ". Install it, run bench in its folder, or set PYTHONPATH."
        elif isinstance(error, ImportError) and folders:
            fix = ". If the file is part of a package, name it as package.module."
        raise ValueError(f"Cannot import {module}: {describe_error(error)}{fix}") from error
