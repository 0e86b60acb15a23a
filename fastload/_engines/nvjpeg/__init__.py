"""The nvjpeg engine: batched decodes on the card's JPEG hardware, then one fused kernel."""

from functools import cache, partial

import torch

from fastload._cores import core_share
from fastload._engines.gpu_decoding import GpuDecodingEngine, Tuning
from fastload._engines.nvjpeg.decoder import NvjpegDecoder, Session
from fastload._engines.request import Request
from fastload._engines.staging import Lanes

_BATCHES_IN_FLIGHT = 6
# Cores kept for the training loop and for feeding the GPU.
_RESERVED_CORES = 4
# An H100's JPEG hardware decodes as much as this many cores.
_CORES_PER_GPU = 34


def open_engine(request: Request, key: int) -> GpuDecodingEngine:
    # The share follows from the machine, not from timing or `num_workers`, so that results repeat.
    spare_cores = max(0, core_share() - _RESERVED_CORES)
    share = spare_cores / (spare_cores + _CORES_PER_GPU)
    tuning = Tuning(_BATCHES_IN_FLIGHT, max(2, spare_cores), slow_chroma=(0,), cpu_share=share)
    return GpuDecodingEngine(request, key, _lanes(request.placement.device), tuning)


@cache
def _lanes(device: torch.device) -> Lanes:
    return Lanes(partial(NvjpegDecoder, Session(device)))
