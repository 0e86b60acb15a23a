"""Python runs this as it starts, if this folder is on PYTHONPATH.

It imports neither torch nor fastload: a script may set variables that torch reads on import, and
may start another Python, which lacks both.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Holds the keywords of the replaced loaders, as JSON.
VARIABLE = "FASTLOAD_RUN"


def after_import(names: tuple[str, ...], action: Callable[[ModuleType], None]) -> None:
    """Call `action` once, with the first of these modules to be imported. It may be already."""
    for name in names:
        if module := sys.modules.get(name):
            return action(module)
    sys.meta_path.insert(0, _Watcher(names, action))


class _Watcher:
    def __init__(self, names: tuple[str, ...], action: Callable[[ModuleType], None]) -> None:
        self._names, self._action = names, action
        self._is_finding = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._names or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_finding = False
        loader: Any = spec and spec.loader
        if loader:
            execute = loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name and self._names:
                    # It stays on sys.meta_path, which another thread may be going through.
                    self._names = ()
                    self._action(module)

            loader.exec_module = execute_and_act
        return spec


def _replace_dataloader(_: ModuleType) -> None:
    if importlib.util.find_spec("fastload") is None:
        print(f"fastload: {sys.executable} lacks it, and so keeps DataLoader", file=sys.stderr)
    else:
        importlib.import_module("fastload._loader.replacement").replace_as_environment_says()


def _run_hidden_sitecustomize() -> None:
    """The installation may have one of its own, as Debian's has."""
    here = os.path.dirname(__file__)  # noqa: PTH120  # pathlib would slow every start.
    sys.path[:] = [each for each in sys.path if each != here]
    own = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, own)


if __name__ == "sitecustomize":
    if VARIABLE in os.environ:
        # If fastload comes first, one of its modules will be half imported when torch is done.
        after_import(("torch", "fastload"), _replace_dataloader)
    _run_hidden_sitecustomize()
