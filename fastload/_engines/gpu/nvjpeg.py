"""The nvjpeg engine: batched decodes on the card's JPEG hardware, then one fused kernel.

Native threads do all of it (csrc/gpu_lane.h). Python only finds each batch its tensor.
"""

import contextlib
from functools import cache, partial
from importlib import metadata
from typing import Any

import torch
from cuda.pathfinder import load_nvidia_dynamic_lib

from fastload import _core
from fastload._engines.base.contract import Request
from fastload._engines.base.prefetch import Collect, wait_for
from fastload._engines.gpu.engine import Batch, GpuBatches
from fastload._engines.gpu.nvrtc import compile_kernel
from fastload._epoch.tasks import Task
from fastload._platform.cores import core_share

_BATCHES_IN_FLIGHT = 6
_DECODES_AT_ONCE = 2
_ALLOW_HARDWARE = True
# Cores kept for the training loop and for feeding the GPU.
_RESERVED_CORES = 3
# An H100's JPEG hardware counts for this many cores: the best of 9, 13 and 20 on 16 cores.
_CORES_PER_GPU = 20


def open_engine(request: Request, key: int) -> "NvjpegEngine":
    try:
        return NvjpegEngine(request, key)
    except _core.GpuError as error:
        raise _explained(str(error)) from error


class NvjpegEngine:
    def __init__(self, request: Request, key: int) -> None:
        device = request.placement.device
        assert device is not None
        self._request = request
        self._key = key
        self._batches = batches = GpuBatches(request, key)
        self._stream = _allocation_stream(device)
        # The share follows from the machine, not from timing or `num_workers`, so results repeat.
        spare_cores = max(0, core_share() - _RESERVED_CORES)
        self._cpu_share = spare_cores / (spare_cores + _CORES_PER_GPU)
        request.meter.workers = threads = max(2, spare_cores)
        self._pool = _core.GpuPool(
            _gpu(device),
            lanes=_BATCHES_IN_FLIGHT,
            cpu_threads=threads,
            kernel=_kernel(device, batches.dtype),
            size=batches.size,
            channels_last=request.placement.channels_last,
            gain=batches.gain.flatten().tolist(),
            offset=batches.offset.flatten().tolist(),
        )

    def wants_more(self, batches: int, samples: int) -> bool:
        return batches < max(_BATCHES_IN_FLIGHT, self._request.batches_ahead)

    def start(self, task: Task) -> Collect:
        batch, count = self._batches.prepare(task), len(task.indices)
        with self._request.placement.on_stream(self._stream):
            images = self._batches.new_images(count)
        for_gpu = count - int(count * self._cpu_share)
        job = self._pool.submit(
            batch.parts, images, images.data_ptr(), count, for_gpu, self._key, task.first_position
        )
        return partial(self._collect, batch, images, job)

    def close(self) -> None:
        self._pool.close()

    def _collect(self, batch: Batch, images: torch.Tensor, job: _core.GpuJob) -> list[Any]:
        refused, nanoseconds, bytes_read, decode_failure, error = wait_for(
            partial(self._pool.wait, job), self._request.timeout
        )
        if error:
            raise _explained(error)
        read, decode, transform, _ = (each / 1e9 for each in nanoseconds)
        self._request.meter.add(
            read=read, decode=decode, transform=transform, bytes_read=bytes_read
        )
        return self._batches.deliver(batch, images, refused, decode_failure)


def _explained(cause: str) -> RuntimeError:
    return RuntimeError(
        f"decode='nvjpeg' failed on the GPU ({cause}). It needs free GPU memory and a driver for "
        "CUDA 13; otherwise use decode='cpu'"
    )


def library_path() -> str:
    """NVIDIA's wheel if it is installed, else any other copy of nvJPEG."""
    with contextlib.suppress(metadata.PackageNotFoundError):
        for file in metadata.files("nvidia-nvjpeg") or ():
            if file.name.startswith("libnvjpeg.so"):
                return str(file.locate())
    return str(load_nvidia_dynamic_lib("nvjpeg").abs_path)


@cache
def _gpu(device: torch.device) -> _core.Gpu:
    return _core.Gpu(device.index, library_path(), _ALLOW_HARDWARE, _DECODES_AT_ONCE)


@cache
def _kernel(device: torch.device, dtype: torch.dtype) -> int:
    code = compile_kernel(dtype, torch.cuda.get_device_capability(device))
    return _core.load_kernel(device.index, code, "finish")


@cache
def _allocation_stream(device: torch.device) -> torch.cuda.Stream:
    """A stream that never has work, whose freed memory a lane may therefore write to at once.

    Torch's own streams come from a small pool, so someone else might be working on one of those.
    """
    return torch.cuda.ExternalStream(_core.new_stream(device.index), device)
