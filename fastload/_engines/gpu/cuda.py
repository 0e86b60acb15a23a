"""Our own decoder: kernels on plain CUDA cores decode JPEGs and run every compiled transform.

Native threads do all of it (csrc/gpu/cuda_pool.h). Python only finds each batch its memory.
"""

import time
from functools import cache, partial

import torch

from fastload import _core
from fastload._engines.base.batch import Batch, Decoded
from fastload._engines.base.contract import Request
from fastload._engines.base.prefetch import Poll
from fastload._engines.gpu.cpu_share import cpu_shares
from fastload._engines.gpu.nvrtc import kernels_for
from fastload._engines.gpu.output import Output, allocation_stream
from fastload._platform.cores import core_share

# The workspace holds a batch's files and its unfinished images. A batch that needs more goes in
# parts, and a sample that needs more is decoded by the CPU.
_MOST_WORKSPACE = 768 << 20
_WORKSPACE_FOR_PIXEL, _LEAST_FOR_SAMPLE = 16, 128 << 10
# What the size of images in files is taken to be, since it is not known in advance.
_FILE_SIZE = 512, 256
# Even a small batch has room for a large photograph.
_FEWEST_SAMPLES = 128


class CudaDecoder:
    batches_in_flight = 4

    def __init__(self, request: Request) -> None:
        self.output = output = Output(request)
        try:
            self._backend = _backend(output.device)
            self._stream = allocation_stream(output.device) if output.placement.on_gpu else None
        except _core.GpuError as error:
            raise _explained(str(error)) from None
        self._source_sizes = [each.size or _FILE_SIZE for each in request.pipeline.compiled]
        self._workspace: torch.Tensor | None = None
        request.meter.workers = threads = min(request.threads, core_share())
        self._pool, self._cpu_shares = _core.CudaPool(threads), cpu_shares(threads)
        next(self._cpu_shares)

    def submit(self, batch: Batch) -> Poll:
        count, output = len(batch), self.output
        with output.placement.on_stream(self._stream):
            # First, or the batch might split the block that the last epoch's workspace has left.
            if self._workspace is None:
                self._workspace = self._allocate_workspace(batch)
            batch.images = output.allocate(count, batch.size)
        job = self._pool.submit(
            self._backend,
            batch.parts,
            (batch.images, self._workspace),
            batch.images.data_ptr(),
            count,
            int(count * self._cpu_shares.send(time.perf_counter())),
            batch.size,
            self._workspace.data_ptr(),
            len(self._workspace),
            self._stream.cuda_stream if self._stream else 0,
            batch.key,
            batch.task.first_position,
        )
        return partial(_poll, self._pool, job, batch)

    def close(self) -> None:
        self._pool.close()
        self._workspace = None

    def _allocate_workspace(self, batch: Batch) -> torch.Tensor:
        pixels = max(width * height for width, height in (batch.size, *self._source_sizes))
        for_sample = max(pixels * _WORKSPACE_FOR_PIXEL, _LEAST_FOR_SAMPLE)
        size = min(max(len(batch), _FEWEST_SAMPLES) * for_sample, _MOST_WORKSPACE)
        return torch.empty(size, dtype=torch.uint8, device=self.output.device)


open_decoder = CudaDecoder


def _poll(pool: _core.CudaPool, job: _core.CudaJob, batch: Batch, seconds: float) -> Decoded | None:
    if (outcome := pool.wait(job, seconds)) is None:
        return None
    refused, nanoseconds, bytes_read, error = outcome
    batch.errors[:] = [_explained(error)] if error else []
    return Decoded(refused, nanoseconds, bytes_read)


def _explained(cause: str) -> RuntimeError:
    if cause.startswith("cuMemHostAlloc"):
        return RuntimeError(
            f"decode='cuda' cannot pin host memory for a batch's files ({cause}). Use a smaller "
            "batch, pack the images smaller, or use decode='cpu'"
        )
    if "out of memory" in cause:
        return torch.OutOfMemoryError(
            f"CUDA out of memory in decode='cuda' ({cause}). Free some, use a smaller batch, or "
            "use decode='cpu'"
        )
    return RuntimeError(f"decode='cuda' failed on the GPU ({cause}). Use decode='cpu'")


@cache
def _backend(device: torch.device) -> _core.Backend:
    # Only tests get here without a GPU.
    if device.type != "cuda":
        return _core.Backend.on_host()
    code = kernels_for("kernels.cu", torch.cuda.get_device_capability(device))
    return _core.Backend.on_gpu(device.index, code)
