"""The DALI pipeline, and how a staged batch is fed to it."""

import ctypes
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from nvidia import dali
from nvidia.dali import fn, types

from fastload import _core
from fastload._platform.shared_memory import Span

# Laid out as `StagedImage` in csrc/gpu/device/structs.h. Pairs are x then y.
STAGED = np.dtype(
    [
        ("address", np.uint64),
        ("length", np.uint32),  # 0 for a sample that is left to the CPU.
        ("size", np.int32, 2),
        ("crop_corner", np.int32, 2),
        ("crop_size", np.int32, 2),
        ("resized", np.int32, 2),
        ("window_corner", np.int32, 2),  # Within `resized`.
        ("mirrored", np.int16),
        ("cubic", np.int16),
        ("chroma_block", np.int32, 2),  # The pixels that share a chroma sample; 0 by 0 for grey.
    ]
)

Staged = NDArray[np.void]

_THREADS_PER_PIPELINE = 2
_HARDWARE_LOAD = 1.0
_FILTERS = np.array([int(types.INTERP_LINEAR), int(types.INTERP_CUBIC)], np.int32)


class DaliError(RuntimeError):
    """DALI failed a batch, which one bad image is enough for."""


class Graph:
    """Decodes one batch at a time, on whichever thread has borrowed it."""

    def __init__(self, device: torch.device) -> None:
        # Interpolating chroma slows the JPEG hardware fourfold, so the CPU takes what it can.
        self.staging = _core.Staging(avoids_subsampled=device.type == "cuda")
        self._device = device
        self._pipeline: Any = None
        # DALI may reuse an output once we drop it, so it is held until the next batch.
        self._output: Any = None

    def decode_into(self, pixels: torch.Tensor, staged: Staged) -> None:
        """Fill the places that have a length, on the current stream. `pixels` has channels last."""
        places = np.flatnonzero(staged["length"])
        if len(places) == len(staged):
            self._run(staged, pixels, len(staged))
        elif len(places):
            decoded = torch.empty_like(pixels[: len(places)])
            self._run(staged[places], decoded, len(staged))
            indices = torch.from_numpy(places).to(self._device, non_blocking=True)
            pixels.index_copy_(0, indices, decoded)

    def _run(self, jpegs: Staged, target: torch.Tensor, batch_size: int) -> None:
        pipeline, self._pipeline, self._output = self._pipeline, None, None  # Errors break it.
        if pipeline is None or pipeline.max_batch_size < batch_size:
            pipeline = _build_pipeline(batch_size, self._device)
        stream = torch.cuda.current_stream(self._device).cuda_stream if target.is_cuda else None
        try:
            for name, values in _inputs(jpegs, (target.shape[2], target.shape[1])).items():
                pipeline.feed_input(name, values)
            (output,) = pipeline.run(stream)
        except (RuntimeError, ValueError, IndexError) as error:
            raise DaliError(str(error)) from error
        self._pipeline, self._output = pipeline, output
        if target.is_cuda:
            pointers = map(ctypes.c_void_p, (target.data_ptr(), stream))
            output.copy_to_external(*pointers, non_blocking=True)
        else:
            target.copy_(torch.from_numpy(output.as_array()))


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
    block = Span(first, int(ends.max()), None).array()
    return [block[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
