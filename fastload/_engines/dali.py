"""The dali engine: NVIDIA DALI decodes and resizes, with crops and flips drawn by the core."""

import contextlib
import ctypes
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from nvidia import dali
from nvidia.dali import fn, types

from fastload._engines.gpu_decoding import GpuDecodingEngine, Tuning
from fastload._engines.request import Request
from fastload._engines.staging import DecodeError, Lanes, Staged, Target, runs_left_to_cpu, wait_for
from fastload._memory.placement import Levels

# Several shallow pipelines in place of one deep one: a bad image then costs only its own batch.
_PIPELINES = 4
_THREADS_PER_PIPELINE = 2
_HARDWARE_LOAD = 1.0
_FILTERS = np.array([int(types.INTERP_LINEAR), int(types.INTERP_CUBIC)], np.int32)


def open_engine(request: Request, key: int) -> GpuDecodingEngine:
    tuning = Tuning(_PIPELINES, request.threads, slow_chroma=(0, 2))
    return GpuDecodingEngine(request, key, _lanes(request.placement.device), tuning)


@cache
def _lanes(device: torch.device) -> Lanes:
    stream = torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None
    return Lanes(partial(DaliDecoder, device, stream))


def _build_pipeline(batch_size: int, device: torch.device) -> Any:
    """The same graph runs on DALI's CPU backend, which is how it is tested without a GPU."""
    on_gpu = device.type == "cuda"
    pipeline = dali.Pipeline(
        batch_size,
        _THREADS_PER_PIPELINE,
        device.index if on_gpu else None,
        prefetch_queue_depth=1,
        exec_dynamic=True,
    )
    with pipeline:
        # No copy: the bytes stay staged until the run has finished.
        jpegs = fn.external_source(name="jpegs", dtype=types.UINT8, ndim=1, no_copy=True)
        # Whole images: before 13.2, nvJPEG cannot interpolate chroma in a cropped decode.
        images = fn.decoders.image(
            jpegs,
            device="mixed" if on_gpu else "cpu",
            hw_decoder_load=_HARDWARE_LOAD,
            adjust_orientation=False,
            jpeg_fancy_upsampling=True,
        )
        corners, sizes = (fn.external_source(name=name) for name in ("crop_corner", "crop_size"))
        # Cropped first, or the filter would see outside the crop.
        crops = fn.slice(images, start=corners, shape=sizes, axis_names="WH")
        region = {name: fn.external_source(name=name) for name in ("size", "roi_start", "roi_end")}
        filters = fn.cast(fn.external_source(name="filters"), dtype=types.INTERP_TYPE)
        pipeline.set_outputs(fn.resize(crops, antialias=True, interp_type=filters, **region))
    pipeline.build()
    return pipeline


def _inputs(jpegs: Staged, size: tuple[int, int]) -> dict[str, Any]:
    step = jpegs["crop_size"] / jpegs["resized"]
    start, end = jpegs["window_corner"] * step, (jpegs["window_corner"] + size) * step
    # DALI flips a region that ends before it starts.
    mirrored = jpegs["mirrored"] != 0
    start[mirrored, 0], end[mirrored, 0] = end[mirrored, 0], start[mirrored, 0]
    return {
        "jpegs": _views(jpegs),
        "crop_corner": np.ascontiguousarray(jpegs["crop_corner"]),
        "crop_size": np.ascontiguousarray(jpegs["crop_size"]),
        # The resize takes y before x.
        "size": np.tile(np.array(size[::-1], np.float32), (len(jpegs), 1)),
        "roi_start": np.ascontiguousarray(start[:, ::-1], np.float32),
        "roi_end": np.ascontiguousarray(end[:, ::-1], np.float32),
        "filters": _FILTERS[jpegs["cubic"]],
    }


def _views(jpegs: Staged) -> list[NDArray[np.uint8]]:
    """Arrays over the staged bytes, which all lie in one block."""
    first = int(jpegs["address"].min())
    starts = jpegs["address"].astype(np.int64) - first
    ends = starts + jpegs["length"]
    interface = {
        "data": (first, False),
        "shape": (int(ends.max()),),
        "typestr": "|u1",
        "version": 3,
    }
    block = np.asarray(SimpleNamespace(__array_interface__=interface))
    return [block[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


class DaliDecoder:
    def __init__(self, device: torch.device, stream: torch.cuda.Stream | None) -> None:
        self._device = device
        self._stream = stream
        self._pipeline: Any = None
        self._output: Any = None

    def decode(self, staged: Staged, target: Target) -> None:
        pipeline, self._pipeline = self._pipeline, None  # An error leaves it unusable.
        if pipeline is None or pipeline.max_batch_size < len(staged):
            pipeline = _build_pipeline(len(staged), self._device)
        try:
            for name, values in _inputs(staged[staged["length"] > 0], target.size).items():
                pipeline.feed_input(name, values)
            (self._output,) = pipeline.run(self._stream and self._stream.cuda_stream)
        except (RuntimeError, ValueError, IndexError) as error:
            raise DecodeError(str(error)) from error
        self._pipeline = pipeline

    def assemble(self, staged: Staged, rest: torch.Tensor, target: Target) -> torch.Tensor | Levels:
        # DALI may reuse its output once we drop it, so it is held until the copies are done.
        output, self._output = self._output, None
        images: torch.Tensor | Levels
        with torch.cuda.stream(self._stream) if self._stream else contextlib.nullcontext():
            pixels = self._merge(output, staged, rest).permute(0, 3, 1, 2)
            line = target.gain_and_offset
            if line is None:
                images = pixels.contiguous(memory_format=target.placement.image_format)
            else:
                gain, offset = line.to(self._device)
                images = Levels(pixels, gain, offset, target.dtype)
        if self._stream:
            wait_for(self._stream)
        return images

    def _merge(self, output: Any, staged: Staged, rest: torch.Tensor) -> torch.Tensor:
        """DALI's samples and the CPU's, each at its place."""
        runs = runs_left_to_cpu(staged)
        if not runs:
            return self._as_tensor(output, rest.shape)
        pixels = torch.empty_like(rest, device=self._device)
        for run in runs:
            pixels[run].copy_(rest[run], non_blocking=True)
        if len(places := torch.from_numpy(np.flatnonzero(staged["length"]))):
            pixels[places] = self._as_tensor(output, (len(places), *rest.shape[1:]))
        return pixels

    def _as_tensor(self, output: Any, shape: tuple[int, ...]) -> torch.Tensor:
        if self._stream is None:
            return torch.from_numpy(output.as_array())
        tensor = torch.empty(shape, dtype=torch.uint8, device=self._device)
        pointer, stream = map(ctypes.c_void_p, (tensor.data_ptr(), self._stream.cuda_stream))
        output.copy_to_external(pointer, stream, non_blocking=True)
        return tensor
