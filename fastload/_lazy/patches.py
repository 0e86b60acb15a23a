"""Puts wrappers into Pillow and torchvision while any thread fetches, and takes them out again."""

import inspect
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial, update_wrapper
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from fastload._lazy.scope import this_thread
from fastload._patches.detours import detour, without_detour
from fastload._patches.own_code import is_library_own
from fastload._patches.own_code import original as unwrapped
from fastload._platform.forks import in_forked_children

_Function = Callable[..., Any]


class Place(NamedTuple):
    """An attribute of a module or a class, or an entry of a dict."""

    owner: Any
    name: Any

    def label(self) -> str:
        return f"{getattr(self.owner, '__name__', 'a kernel')}.{self.name}"

    def contents(self) -> Mapping[Any, Any]:
        return self.owner if type(self.owner) is dict else vars(self.owner)

    def function(self) -> Any:
        """What a caller finds here, which for a class may be inherited."""
        if type(self.owner) is dict:
            return self.owner.get(self.name)
        return getattr(self.owner, self.name, None)

    def is_untouched(self) -> bool:
        """Whether it holds the library's own function, and not another of them in its place."""
        function = unwrapped(self.function())
        if type(self.owner) is ModuleType and type(function) is FunctionType:
            return function.__name__ == self.name and is_library_own(function)
        return is_library_own(function)

    def is_public_function(self) -> bool:
        """Whether users may hold it themselves, and its code can take a detour."""
        is_public = type(self.owner) is ModuleType and "._" not in self.owner.__name__
        function = self.function()
        return is_public and type(function) is FunctionType and not function.__closure__

    def setter(self, value: Any) -> Callable[[], object]:
        """Given None, it removes the attribute."""
        if value is None:
            return partial(delattr, self.owner, self.name)
        if type(self.owner) is dict:
            return partial(self.owner.__setitem__, self.name, value)
        return partial(setattr, self.owner, self.name, value)


class Patch(NamedTuple):
    place: Place
    # Makes the replacement, from the library's function.
    make: Callable[[Any], Any]


def trying(deferred: _Function) -> Callable[[_Function], _Function]:
    """A wrapper that calls `deferred(scope, original, ...)`, or the original if that raises.

    So every error that a user sees is the library's own, raised by the call that is at fault.
    """

    def wrap(original: _Function) -> _Function:
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            if (scope := this_thread.scope) is not None:
                try:
                    return deferred(scope, original, *arguments, **keywords)
                except Exception:
                    pass
            return original(*arguments, **keywords)

        return wrapper

    return wrap


class _Swap(NamedTuple):
    install: Callable[[], object]
    # Leaves alone anything that the dataset has put there meanwhile.
    remove: Callable[[], object]


def _swap_attribute(place: Place, make: Callable[[Any], Any]) -> _Swap | None:
    original, contents = unwrapped(place.function()), place.contents()
    wrapper = make(original)
    if type(wrapper) is FunctionType:
        if original is None:
            return None
        update_wrapper(wrapper, original, updated=())
        # TorchScript must compile the library's function, and not the wrapper.
        vars(wrapper).update(
            __fastload_original__=original, __prepare_scriptable__=lambda: original
        )
    restored = original if place.name in contents else None
    if type(contents.get(place.name)) is staticmethod:
        wrapper, restored = staticmethod(wrapper), contents[place.name]
    restore = place.setter(restored)

    def remove() -> None:
        if contents.get(place.name) is wrapper:
            restore()

    return _Swap(place.setter(wrapper), remove)


def _swap_code(function: FunctionType, make: Callable[[Any], Any]) -> _Swap:
    original = without_detour(function)
    code = detour(original.__code__, make(original))
    # By these, `inspect` and TorchScript still find the library's source and signature.
    hints = {"__wrapped__": original, "__signature__": inspect.signature(original)}

    def install() -> None:
        function.__code__ = code
        vars(function).update(hints)

    def remove() -> None:
        if function.__code__ is code:
            function.__code__ = original.__code__
        for name in hints:
            vars(function).pop(name, None)

    return _Swap(install, remove)


class Patches:
    """If a user has replaced a function that is wrapped or `skipped`, nothing is wrapped."""

    def __init__(self, patches: Iterable[Patch], skipped: Iterable[Place]) -> None:
        self._patches = list(patches)
        self._places = [*(patch.place for patch in self._patches), *skipped]
        self._entries = [(place.contents(), place.name) for place in self._places]
        self._functions: list[FunctionType] = []
        # What the libraries held when the plan was made, and what they hold while it is kept.
        self._found: list[Any] | None = None
        self._kept: list[Any] | None = None
        self._plan: list[_Swap] = []
        self._lock, self._users = threading.RLock(), 0
        in_forked_children(self._after_fork)

    def acquire(self, *, keep: bool = False) -> bool:
        """Whether the wrappers are in place. Either way, call `release`.

        With `keep` they then stay, which spares Python from optimising their callers again.
        """
        with self._lock:
            self._users += 1
            if self._users == 1 and (self._kept is None or self._kept != self._contents()):
                if self._kept is not None:
                    self._remove()
                self._install()
                self._kept = self._contents() if keep else None
            return bool(self._plan)

    def release(self) -> None:
        with self._lock:
            self._users = max(0, self._users - 1)
            if self._users == 0 and self._kept is None:
                self._remove()

    def replaced(self) -> list[str]:
        """The names of the functions that keep the wrappers out."""
        return [place.label() for place in self._places if not place.is_untouched()]

    def missing(self) -> list[str]:
        """The names of the functions to be wrapped that the installed libraries lack."""
        return [place.label() for place, _ in self._patches if place.function() is None]

    def _contents(self) -> list[Any]:
        """With the functions' code, which can be replaced in place."""
        held = [contents.get(name) for contents, name in self._entries]
        return held + [function.__code__ for function in self._functions]

    def _install(self) -> None:
        if (found := self._contents()) != self._found:
            self._functions = [each for each in found if type(each) is FunctionType]
            self._plan, self._found = self._make_plan(), self._contents()
        for swap in self._plan:
            swap.install()

    def _remove(self) -> None:
        for swap in self._plan:
            swap.remove()

    def _make_plan(self) -> list[_Swap]:
        if not all(place.is_untouched() for place in self._places):
            return []
        swaps = (
            _swap_code(place.function(), make)
            if place.is_public_function()
            else _swap_attribute(place, make)
            for place, make in self._patches
        )
        return [swap for swap in swaps if swap is not None]

    def _after_fork(self) -> None:
        """The threads that were fetching are gone. Images that they deferred still need `im`."""
        self._lock = threading.RLock()
        if self._users:
            self._users = 1
