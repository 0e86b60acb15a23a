"""Puts wrappers into Pillow and torchvision while any thread fetches, and takes them out again."""

import os
import pkgutil
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial, update_wrapper
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from fastload._lazy.scope import this_thread
from fastload._patches.own_code import is_library_own
from fastload._patches.own_code import original as unwrapped

_Function = Callable[..., Any]


class Place(NamedTuple):
    """An attribute of a module or a class, or an entry of a dict."""

    owner: Any
    name: Any

    def contents(self) -> Mapping[Any, Any]:
        return self.owner if type(self.owner) is dict else vars(self.owner)

    def function(self) -> Any:
        """What a caller finds here, which for a class may be inherited."""
        if type(self.owner) is dict:
            return self.owner.get(self.name)
        return getattr(self.owner, self.name, None)

    def is_public_function(self) -> bool:
        return type(self.owner) is ModuleType and "._" not in self.owner.__name__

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


class _Equal:
    """A wrapper that equals the function that it stands for, and is pickled as that.

    Users keep public functions in lists of ops, and ask `op in (ImageOps.equalize, ...)`.
    """

    def __init__(self, wrapper: _Function, original: _Function, place: Place) -> None:
        self._wrapper, self._original = wrapper, original
        self._name = f"{place.owner.__name__}:{place.name}"
        update_wrapper(self, wrapper)
        self.__wrapped__ = original

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._wrapper(*arguments, **keywords)

    def __get__(self, instance: Any, _kind: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `inspect.isfunction`, which TorchScript asks."""
        return FunctionType

    def __eq__(self, other: object) -> bool:
        return unwrapped(other) is self._original

    def __hash__(self) -> int:
        return hash(self._original)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self._name,)


class Patches:
    """If a user has replaced a function that is wrapped or `skipped`, nothing is wrapped."""

    def __init__(self, patches: Iterable[Patch], skipped: Iterable[Place]) -> None:
        self._patches = list(patches)
        self._places = [*(patch.place for patch in self._patches), *skipped]
        self._entries = [(place.contents(), place.name) for place in self._places]
        self._found: list[Any] | None = None
        # For each patch: its entry, its wrapper, and the calls that put that in and take it out.
        self._plan: list[tuple[Any, Any, Any, Callable[[], object], Callable[[], object]]] = []
        self._lock, self._users = threading.RLock(), 0
        os.register_at_fork(after_in_child=self._after_fork)

    def acquire(self) -> bool:
        """Whether the wrappers are in place. Either way, call `release`."""
        with self._lock:
            self._users += 1
            if self._users == 1:
                found = [contents.get(name) for contents, name in self._entries]
                if found != self._found:
                    self._plan, self._found = self._make_plan(), found
                for _, _, _, install, _ in self._plan:
                    install()
            return bool(self._plan)

    def release(self) -> None:
        with self._lock:
            self._users = max(0, self._users - 1)
            if self._users == 0:
                for contents, name, wrapper, _, remove in self._plan:
                    # The dataset may have put something of its own there meanwhile.
                    if contents.get(name) is wrapper:
                        remove()

    def _make_plan(self) -> list[Any]:
        if not all(is_library_own(place.function()) for place in self._places):
            return []
        plan = []
        for place, make in self._patches:
            original = unwrapped(place.function())
            wrapper = make(original)
            if type(wrapper) is FunctionType:
                if original is None:
                    continue
                update_wrapper(wrapper, original, updated=())
                # TorchScript must compile the library's function, and not the wrapper.
                vars(wrapper).update(
                    __fastload_original__=original, __prepare_scriptable__=lambda o=original: o
                )
                if place.is_public_function():
                    wrapper = _Equal(wrapper, original, place)
            restored = original if place.name in place.contents() else None
            if type(place.contents().get(place.name)) is staticmethod:
                wrapper, restored = staticmethod(wrapper), place.contents()[place.name]
            setters = place.setter(wrapper), place.setter(restored)
            plan.append((place.contents(), place.name, wrapper, *setters))
        return plan

    def _after_fork(self) -> None:
        """The threads that were fetching are gone. Images that they deferred still need `im`."""
        self._lock = threading.RLock()
        if self._users:
            self._users = 1
