"""Deferred tensors: image tensors with no memory, which become real, in place, when touched."""

import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torchvision import tv_tensors

from fastload._lazy.forms import Form
from fastload._lazy.pixels import Pixels
from fastload._lazy.scope import Scope, note_early, this_thread
from fastload._torch_private import deferred as private

_CPU = torch.device("cpu")
_set_class = vars(object)["__class__"].__set__


@dataclass(eq=False)
class State:
    pixels: Pixels
    form: Form
    # For a view: the deferred tensor whose memory it must share, and how to take it from that.
    base: Any = None
    take_view: Callable[[Any], Any] | None = None
    views: list[weakref.ref[Any]] = field(default_factory=list)
    is_inference: bool = field(default_factory=torch.is_inference_mode_enabled)
    # Once this is set, it holds the values, and may have been written to.
    real: Any = None
    lock: Any = field(default_factory=threading.RLock)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.form.channels, self.pixels.size[1], self.pixels.size[0]


class _SameAsKind(type(torch.Tensor)):  # type: ignore[misc]
    """Lets a deferred class find the real one's entry in a dict, such as `ToDtype` takes."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.kind

    def __hash__(cls) -> int:
        return hash(cls.kind)

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        return cls.kind(*arguments, **keywords)


class _Deferred:
    """What the deferred classes share. Only a tensor's shape and dtype can be read for free."""

    def __getattribute__(self, name: str) -> Any:
        if name in ("__torch_function__", "__torch_dispatch__"):
            return getattr(type(self), name)
        if name in _FREE and (state := state_of(self)) is not None and state.real is None:
            return _FREE[name](state)
        return getattr(_make_early(self, name), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_make_early(self, name), name, value)

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        found: list[Any] = []
        _replace([arguments, keywords], found.append)
        for tensor in found:
            _make_early(tensor, getattr(function, "__name__", ""))
        if found:
            return function(*arguments, **keywords or {})
        with private.without_overrides():
            return function(*arguments, **keywords or {})

    @classmethod
    def __torch_dispatch__(
        cls, function: Any, _types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        """For calls that get past `__torch_function__`. Torch holds the tensor, so it must stay."""
        arguments, keywords = _replace([arguments, keywords or {}], lambda t: _values(_state(t)))
        return function(*arguments, **keywords)


class _DeferredTensor(_Deferred, torch.Tensor, metaclass=_SameAsKind):
    kind = torch.Tensor


class _DeferredImage(_Deferred, tv_tensors.Image, metaclass=_SameAsKind):
    kind = tv_tensors.Image


_CLASSES = {torch.Tensor: _DeferredTensor, tv_tensors.Image: _DeferredImage}


def _size(state: State) -> Callable[..., Any]:
    return lambda dim=None: torch.Size(state.shape) if dim is None else state.shape[dim]


_FREE: dict[str, Callable[[State], Any]] = {
    "__class__": lambda state: state.form.kind,
    "device": lambda _: _CPU,
    "dim": lambda _: lambda: 3,
    "dtype": lambda state: state.form.table.dtype,
    "ndim": lambda _: 3,
    "shape": lambda state: torch.Size(state.shape),
    "size": _size,
}


def _is_deferred(value: Any) -> bool:
    return type(type(value)) is _SameAsKind


def _state(tensor: Any) -> State:
    attributes = object.__getattribute__(tensor, "__dict__")
    if "state" not in attributes:  # Made by `real.as_subclass(type(deferred))`.
        real = private.with_own_memory(tensor).as_subclass(type(tensor).kind)
        attributes["state"] = State(None, None, real=real)  # type: ignore[arg-type]
    state: State = attributes["state"]
    return state


def state_of(tensor: Any) -> State | None:
    """None for anything but a deferred tensor."""
    return _state(tensor) if _is_deferred(tensor) else None


def defer(scope: Scope, state: State) -> Any:
    form = state.form
    strides = form.strides(state.pixels.size)
    tensor = private.without_memory(_CLASSES[form.kind], state.shape, strides, form.table.dtype)
    object.__getattribute__(tensor, "__dict__")["state"] = state
    scope.tensors.append(reference := weakref.ref(tensor))
    if scope.stock_tensors is not None:
        scope.stock_tensors.append(reference)
    return tensor


def view(scope: Scope, base: Any, pixels: Pixels, form: Form, take: Callable[[Any], Any]) -> Any:
    """A deferred view. When it or its base becomes real, so does the other."""
    tensor = defer(scope, State(pixels, form, base, take))
    _state(base).views.append(weakref.ref(tensor))
    return tensor


def compute(pixels: Pixels, form: Form) -> Any:
    """A new, real tensor."""
    (width, height), dtype, scope = pixels.size, form.table.dtype, this_thread.scope
    shape, strides = (form.channels, height, width), form.strides(pixels.size)
    size = form.channels * height * width * dtype.itemsize
    if scope and scope.allocate and (memory := scope.allocate(size)) is not None:
        tensor = torch.frombuffer(memory, dtype=dtype).as_strided_(shape, strides)
    else:
        tensor = torch.empty_strided(shape, strides, dtype=dtype, device=_CPU)
    pixels.write(form.output, tensor.data_ptr(), size)
    return tensor if form.kind is torch.Tensor else tensor.as_subclass(form.kind)


def _values(state: State) -> Any:
    """A real tensor in the memory that the deferred one is to have."""
    if state.real is None:
        if state.is_inference == torch.is_inference_mode_enabled() and not private.has_modes():
            real = _made(state)
        else:
            with torch.inference_mode(state.is_inference), private.without_modes():
                real = _made(state)
        with state.lock:
            if state.real is None:
                state.real = real
        for reference in state.views:
            if (other := state_of(reference())) is not None:
                _values(other)
    return state.real


def _made(state: State) -> Any:
    if state.take_view is None:
        return compute(state.pixels, state.form)
    base = state_of(state.base)
    return state.take_view(state.base if base is None else _values(base))


def real_twin(tensor: Any) -> Any:
    """Quicker than `make_real`, for a deferred tensor that is about to be dropped."""
    return _values(_state(tensor))


def make_real(tensor: Any) -> Any:
    """Turn a deferred tensor into the real one, keeping its identity. Returns the tensor."""
    if (state := state_of(tensor)) is not None:
        real = _values(state)
        with state.lock:
            if _is_deferred(tensor):
                private.take_over(tensor, real)
                attributes = object.__getattribute__(tensor, "__dict__")
                _set_class(tensor, type(tensor).kind)
                attributes.clear()
    return tensor


def _make_early(tensor: Any, operation: str) -> Any:
    if is_pending(tensor):
        note_early(f"Tensor.{operation}")
    return make_real(tensor)


def is_pending(tensor: Any) -> bool:
    """Whether it is a deferred tensor whose values have yet to be computed."""
    return (state := state_of(tensor)) is not None and state.real is None


def _replace(nested: Any, replacement: Callable[[Any], Any]) -> Any:
    """Arguments, with each deferred tensor among them replaced."""
    if _is_deferred(nested):
        return replacement(nested)
    if isinstance(nested, list | tuple):
        items = [_replace(item, replacement) for item in nested]
        return type(nested)(items) if type(nested) in (list, tuple) else nested
    if type(nested) is dict:
        return {name: _replace(item, replacement) for name, item in nested.items()}
    return nested
