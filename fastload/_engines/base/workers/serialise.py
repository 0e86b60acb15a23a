"""Turns a batch of any shape into a pickle and a list of large buffers, and back."""

import ctypes
import io
import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch

from fastload._engines.base.workers.messages import Parcel
from fastload._platform.shared_memory import Bytes, Span
from fastload._torch_private.worker_loop import is_thin_subclass, without_subclass

# Up to this size a buffer travels inside the pickle, which is quicker than using a slot.
INLINE_BYTES = 64 << 10
# A field this many times smaller than the largest is copied out: kept, it would hold the slot.
_MINOR_FIELD = 16


def is_ordinary(tensor: torch.Tensor) -> bool:
    """Whether a tensor is just strided values in host memory."""
    return (
        tensor.is_cpu
        and tensor.layout == torch.strided
        and not (tensor.is_nested or tensor.is_quantized)
    )


class _Pickler(ForkingPickler):
    """What it does not know goes as under DataLoader, through torch's shared memory."""

    def __init__(self, file: io.BytesIO, buffers: list[Bytes] | None, pinned: bool) -> None:
        def keep_inline(buffer: pickle.PickleBuffer) -> bool:
            raw = buffer.raw()
            if buffers is None or raw.nbytes <= INLINE_BYTES:
                return True
            buffers.append(np.frombuffer(raw, np.uint8))
            return False

        super().__init__(file, 5, True, keep_inline)
        self._has_slots, self._pinned = buffers is not None, pinned

    def reducer_override(self, item: Any) -> Any:
        kind = type(item)
        if kind is np.ndarray:
            return _reduce_array(item)
        if not isinstance(item, torch.Tensor) or not item.is_leaf:
            return NotImplemented
        if kind is torch.Tensor and item.is_quantized:
            return item.__reduce_ex__(5)
        if kind is torch.Tensor and is_ordinary(item):
            if item.is_conj() or item.is_neg():  # torch's own way would drop the sign.
                return _reduce_tensor(item)
            # What lies in shared memory already needs no copy, except to be pinned.
            if item.nbytes <= INLINE_BYTES or (
                self._has_slots and (self._pinned or not item.is_shared())
            ):
                return _reduce_tensor(item)
        elif kind is torch.nn.Parameter:
            return kind, (item.data, item.requires_grad)
        elif kind is not torch.Tensor and is_thin_subclass(kind) and is_ordinary(item):
            return _as_subclass, (without_subclass(item), kind, item.__dict__)
        return NotImplemented


def _reduce_array(array: np.ndarray[Any, Any]) -> Any:
    """An array arrives writable, with the layout and byte order that DataLoader gives it."""
    if not array.dtype.isnative:
        return array.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    if not _keeps_layout(array):
        array = array.copy("C")
    elif not array.flags.writeable:
        array = array.copy("K")
    return array.__reduce_ex__(5)


def _keeps_layout(array: np.ndarray[Any, Any]) -> bool:
    """Pickle keeps C and Fortran order. From protocol 5, NumPy may keep any order without gaps."""
    if array.flags.forc or pickle.DEFAULT_PROTOCOL < 5:
        return array.flags.forc
    return array.transpose(np.argsort(array.strides)[::-1]).flags.c_contiguous


def _reduce_tensor(tensor: torch.Tensor) -> tuple[Any, ...]:
    """Only the tensor's own values go, however large the storage that it views."""
    requires_grad, count = tensor.requires_grad, tensor.numel()
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg()
    if count and not tensor.is_contiguous():
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        spanned = 1 + sum((length - 1) * stride for length, stride in steps)
        if spanned > count:
            tensor = tensor.detach().clone()
        count = min(count, spanned)
    size = count * tensor.element_size()
    data: Any
    if size <= INLINE_BYTES:
        data = bytearray(ctypes.string_at(tensor.data_ptr(), size))
    else:
        data = pickle.PickleBuffer(Span(tensor.data_ptr(), size, tensor).array())  # type: ignore[arg-type]
    return _rebuild_tensor, (data, tensor.dtype, [*tensor.shape], tensor.stride(), requires_grad)


def _rebuild_tensor(
    data: Any, dtype: torch.dtype, shape: list[int], strides: tuple[int, ...], requires_grad: bool
) -> torch.Tensor:
    if len(data):
        # Not a view of the flat tensor, which autograd would treat differently.
        tensor = torch.frombuffer(data, dtype=dtype).as_strided_(shape, strides)
    else:
        tensor = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    return tensor.requires_grad_() if requires_grad else tensor


def _as_subclass(tensor: torch.Tensor, kind: type[torch.Tensor], state: dict[str, Any]) -> Any:
    result = tensor.detach().as_subclass(kind)
    result.__dict__.update(state)
    if tensor.requires_grad:
        result.requires_grad = True
    return result


def pack(batch: Any, *, has_slots: bool, pinned: bool) -> tuple[bytes, list[Bytes]]:
    """The pickle, and the buffers that were left out of it."""
    file, buffers = io.BytesIO(), list[Bytes]()
    _Pickler(file, buffers if has_slots else None, pinned).dump(batch)
    return file.getvalue(), buffers


def unpack(parcel: Parcel, slot: Bytes | None) -> Any:
    """Each large field is a storage of its own over `slot`, and keeps that array alive."""
    if slot is None:
        assert isinstance(parcel.pickled, bytes)
        return pickle.loads(parcel.pickled)
    largest = max((size for _, size in parcel.buffers), default=0)
    fields = [slot[start : start + size] for start, size in parcel.buffers]
    fields = [each.copy() if len(each) * _MINOR_FIELD < largest else each for each in fields]
    pickled: Any = parcel.pickled
    if not isinstance(pickled, bytes):
        pickled = slot[pickled[0] : pickled[0] + pickled[1]]
    return pickle.loads(pickled, buffers=fields)
