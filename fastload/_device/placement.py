"""Where a batch should end up and in what form: `device`, `dtype` and `memory_format`."""

import inspect
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from fastload._device.nested import map_leaves

_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
# The number of dimensions that a tensor needs for each format to mean anything.
_DIMENSIONS = {torch.contiguous_format: None, torch.channels_last: 4, torch.channels_last_3d: 5}


@dataclass(frozen=True)
class Levels:
    """Images still as bytes, a quarter of the size to copy."""

    pixels: torch.Tensor
    # Each channel's value for each of the 256 levels.
    table: torch.Tensor
    # If level * gain + offset gives that table bit for bit. It is quicker than looking values up.
    gain_and_offset: torch.Tensor | None = None


@dataclass(frozen=True)
class Placement:
    device: torch.device | None = None
    dtype: torch.dtype | None = None
    memory_format: torch.memory_format | None = None

    @classmethod
    def of(cls, device: Any, dtype: Any, memory_format: Any) -> "Placement":
        """Check the loader's keywords, without touching a GPU."""
        if dtype is not None and dtype not in _DTYPES:
            raise ValueError(f"dtype must be one of {', '.join(map(str, _DTYPES))}, not {dtype!r}")
        if memory_format is not None and memory_format not in _DIMENSIONS:
            choices = ", ".join(map(str, _DIMENSIONS))
            raise ValueError(f"memory_format must be one of {choices}, not {memory_format!r}")
        return cls(None if device is None else _parse_device(device), dtype, memory_format)

    @property
    def on_gpu(self) -> bool:
        """True for ROCm too, which torch also calls "cuda"."""
        return self.device is not None and self.device.type == "cuda"

    @property
    def channels_last(self) -> bool:
        return self.memory_format is torch.channels_last

    @property
    def image_format(self) -> torch.memory_format:
        return torch.channels_last if self.channels_last else torch.contiguous_format

    def check_device(self) -> None:
        if self.device is None or not self.on_gpu:
            return
        if (self.device.index or 0) >= (count := torch.cuda.device_count()):
            raise RuntimeError(
                f"device={str(self.device)!r} needs a GPU that torch does not see (it sees "
                f"{count}). Check CUDA_VISIBLE_DEVICES and the driver, or use device='cpu'"
            )

    def fixed(self) -> "Placement":
        """With a bare "cuda" tied to the GPU that is current now."""
        if self.device != torch.device("cuda"):
            return self
        own = torch.device("cuda", torch.cuda.current_device())
        return Placement(own, self.dtype, self.memory_format)

    def guard(self) -> AbstractContextManager[Any]:
        """Make our GPU the current one: pinning memory opens a context on whichever is."""
        return torch.cuda.device(self.device) if self.on_gpu else nullcontext()

    @contextmanager
    def on_stream(self, stream: torch.cuda.Stream | None) -> Iterator[None]:
        """Unguarded, leaving a stream would open a context on the thread's GPU, often the first."""
        with self.guard(), nullcontext() if stream is None else torch.cuda.stream(stream):
            yield

    def dtype_for(self, own: torch.dtype) -> torch.dtype:
        return self.dtype if self.dtype is not None and own.is_floating_point else own

    def apply(self, batch: Any) -> Any:
        """Move and convert a batch, on the current stream."""
        return map_leaves(batch, self.can_place, self.place)

    def can_place(self, item: Any) -> bool:
        if isinstance(item, torch.Tensor | Levels):
            return True
        # Such as a PackedSequence or a graph batch, which know best how to move.
        return self.device is not None and callable(getattr(type(item), "to", None))

    def place(self, item: Any) -> Any:
        if isinstance(item, Levels):
            return self._values_of(item)
        if not isinstance(item, torch.Tensor):
            return map_leaves(self._ask_to_move(item), torch.is_tensor, self._convert)
        return self._convert(self._move(item))

    def _values_of(self, levels: Levels) -> torch.Tensor:
        pixels, form = self._move(levels.pixels), self.image_format
        images = torch.empty_like(pixels, dtype=levels.table.dtype, memory_format=form)
        if levels.gain_and_offset is not None:
            gain, offset = self._move(levels.gain_and_offset)
            return torch.addcmul(offset, pixels, gain, out=images)
        table = self._move(levels.table).view(-1)
        starts = torch.arange(0, len(table), 256, dtype=torch.int32, device=pixels.device)
        places = torch.add(
            pixels, starts.view(-1, 1, 1), out=torch.empty_like(images, dtype=torch.int32)
        )
        flat_places, flat = (each.as_strided((each.numel(),), (1,)) for each in (places, images))
        torch.index_select(table, 0, flat_places, out=flat)
        return images

    def _ask_to_move(self, item: Any) -> Any:
        # A blocking copy would make the host wait for the step that the GPU is still running.
        options = {"non_blocking": True} if self.on_gpu and _offers_non_blocking(type(item)) else {}
        return item.to(self.device, **options)

    def _move(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor if self.device is None else tensor.to(self.device, non_blocking=self.on_gpu)

    def _convert(self, tensor: torch.Tensor) -> torch.Tensor:
        # One number a sample is a target or a weight, which a narrow dtype would spoil.
        dtype = self.dtype_for(tensor.dtype) if tensor.dim() > 1 else tensor.dtype
        if self.memory_format is None or tensor.layout != torch.strided or tensor.is_nested:
            return tensor.to(dtype)
        if _DIMENSIONS[self.memory_format] not in (None, tensor.dim()):
            return tensor.to(dtype)
        converted = tensor.to(dtype, memory_format=self.memory_format)
        return converted.contiguous(memory_format=self.memory_format)


def _offers_non_blocking(kind: Any) -> bool:
    return inspect.isfunction(kind.to) and "non_blocking" in inspect.signature(kind.to).parameters


def _parse_device(given: Any) -> torch.device:
    try:
        return torch.device("cuda", given) if isinstance(given, int) else torch.device(given)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"device={given!r} is not a device, such as 'cuda:0': {error}") from None
