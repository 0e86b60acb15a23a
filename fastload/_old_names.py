"""Lets pickles from earlier releases load, though the private modules that they name have moved.

Unpickling imports a module by name and takes a class from it. For a module that no longer exists,
the finder here supplies an empty one that looks its classes up in `_MOVED`.
"""

import sys
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Each old module, and the one that now has its classes. Both are relative to `fastload`.
_MOVED = {
    "_engines.epoch": "_epoch.seeds",
    "_engines.meter": "_stats.meter",
    "_engines.workers": "_engines.python.workers",
    "_plan": "_loader.plan",
    "_resume.bookmark": "_epoch.position",
    "_resume.feed": "_epoch.state",
    "_resume.progress": "_epoch.progress",
    "_resume.state": "_epoch.state",
    "_stats.stopwatch": "_stats.loop_timer",
    "_store.block_shuffle": "_samplers.block_shuffle",
    "_store.dataset": "_pack.dataset",
    "_store.eval_sampler": "_samplers.eval_sampler",
    "_store.format": "_pack.format",
    "_store.packer": "_packer.pack",
    "_store.reader": "_pack.reader",
    "_store.report": "_pack.report",
}
_OLD_PACKAGES = ("_resume", "_store")
# Classes whose own names have changed too.
_RENAMED = {
    "Bookmark": "PositionTracker",
    "Habits": "WorkerSettings",
    "Ledger": "EpochRecord",
    "Place": "Position",
    "Stopwatch": "LoopTimer",
}
_RENAMED_ATTRIBUTES = {
    "_dice": "_generators",
    "_habits": "_workers",
    "_ledger": "_record",
    "_place": "_position",
    "habits": "workers",
    "ledger": "record",
}


class RenamedAttributes:
    """A base for classes whose old pickles have attributes in `_RENAMED_ATTRIBUTES`."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({_RENAMED_ATTRIBUTES.get(name, name): state[name] for name in state})


def _find_class(old_module: str, name: str) -> Any:
    if name.startswith("__"):  # Tools that walk sys.modules ask for `__file__` and the like.
        raise AttributeError(name)
    return getattr(import_module(f"fastload.{_MOVED[old_module]}"), _RENAMED.get(name, name))


class _OldModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        if package == "fastload" and (old in _MOVED or old in _OLD_PACKAGES):
            return ModuleSpec(name, self, is_package=old in _OLD_PACKAGES)
        return None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.partition(".")[2]
        if old in _MOVED:
            vars(module)["__getattr__"] = partial(_find_class, old)


def install() -> None:
    """Ahead of the other finders, which may still find stale files from an earlier install."""
    sys.meta_path.insert(0, _OldModules())
