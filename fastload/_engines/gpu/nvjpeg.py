"""The nvJPEG decoder: batched decodes on the card's JPEG hardware, then one fused kernel.

Native threads do all of it (csrc/gpu/lane.h). Python only finds each batch its tensor.
"""

from functools import cache, partial

import torch

from fastload import _core
from fastload._engines.base.batch import Batch, Decoded
from fastload._engines.base.contract import Request
from fastload._engines.base.prefetch import Poll
from fastload._engines.gpu.engine import Decoder
from fastload._engines.gpu.nvjpeg_library import library_path
from fastload._engines.gpu.nvrtc import kernels_for
from fastload._engines.gpu.output import LinearOutput, allocation_stream
from fastload._platform.cores import core_share

_DECODES_AT_ONCE = 2
_ALLOW_HARDWARE = True
# Cores kept for the training loop and for feeding the GPU.
_RESERVED_CORES = 3
# An H100's JPEG hardware counts for this many cores: the best of 9, 13 and 20 on 16 cores.
_CORES_PER_GPU = 20


def open_decoder(request: Request) -> Decoder:
    try:
        return NvjpegDecoder(request)
    except _core.GpuError as error:
        raise _explained(str(error)) from error


class NvjpegDecoder:
    batches_in_flight = 6

    def __init__(self, request: Request) -> None:
        self.output = output = LinearOutput(request)
        device = output.device
        self._stream = allocation_stream(device)
        # The share follows from the machine, not from timing or `num_workers`, so results repeat.
        spare_cores = max(0, core_share() - _RESERVED_CORES)
        self._cpu_share = spare_cores / (spare_cores + _CORES_PER_GPU)
        request.meter.workers = threads = max(2, spare_cores)
        self._pool = _core.GpuPool(
            _gpu(device),
            lanes=self.batches_in_flight,
            cpu_threads=threads,
            kernel=_kernel(device, output.dtype),
            size=output.size,
            channels_last=output.placement.channels_last,
            gain=output.gain.flatten().tolist(),
            offset=output.offset.flatten().tolist(),
        )

    def submit(self, batch: Batch) -> Poll:
        count, position = len(batch), batch.task.first_position
        with self.output.placement.on_stream(self._stream):
            batch.images = images = self.output.allocate(count, batch.size)
        stream = self._stream.cuda_stream
        for_gpu = count - int(count * self._cpu_share)
        job = self._pool.submit(
            batch.parts, images, images.data_ptr(), stream, count, for_gpu, batch.key, position
        )
        return partial(_poll, self._pool, job, batch)

    def close(self) -> None:
        self._pool.close()


def _poll(pool: _core.GpuPool, job: _core.GpuJob, batch: Batch, seconds: float) -> Decoded | None:
    if (outcome := pool.wait(job, seconds)) is None:
        return None
    refused, nanoseconds, bytes_read, batch.decode_failure, error = outcome
    batch.errors[:] = [_explained(error)] if error else []
    return Decoded(refused, nanoseconds, bytes_read)


def _explained(cause: str) -> RuntimeError:
    return RuntimeError(
        f"decode='nvjpeg' failed on the GPU ({cause}). It needs free GPU memory and a driver for "
        "torch's CUDA; otherwise use decode='cpu'"
    )


@cache
def _gpu(device: torch.device) -> _core.Gpu:
    return _core.Gpu(device.index, library_path(), _ALLOW_HARDWARE, _DECODES_AT_ONCE)


@cache
def _kernel(device: torch.device, dtype: torch.dtype) -> int:
    element = f"OUTPUT={str(dtype).removeprefix('torch.')}"
    code = kernels_for("finish.cu", torch.cuda.get_device_capability(device), element)
    return _core.load_kernel(device.index, code, "finish")
