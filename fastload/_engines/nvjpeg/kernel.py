"""Compiles finish.cu with NVRTC and launches it."""

from importlib.resources import files
from typing import Any

import numpy as np
import torch
from cuda.bindings import driver, nvrtc

from fastload._engines.staging import Target

# `Layout` in finish.cu.
_LAYOUT = np.dtype(
    [
        ("size", np.int32, 2),
        ("channel_step", np.int32),
        ("pixel_step", np.int32),
        ("gain_and_offset", np.float32, (2, 3)),
    ]
)
_TILE_WIDTH, _TILE_HEIGHT = 32, 8


def compile_kernel(dtype: torch.dtype, capability: tuple[int, int]) -> bytes:
    """The machine code of the kernel that writes `dtype`. This needs no GPU."""
    source = files(__package__).joinpath("finish.cu").read_bytes()
    program = checked(nvrtc.nvrtcCreateProgram(source, b"finish.cu", 0, [], []))
    options = [
        f"--gpu-architecture=sm_{capability[0]}{capability[1]}".encode(),
        f"-DOUTPUT={str(dtype).removeprefix('torch.')}".encode(),
    ]
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status:
            log = bytearray(checked(nvrtc.nvrtcGetProgramLogSize(program)))
            checked(nvrtc.nvrtcGetProgramLog(program, log))
            raise RuntimeError(
                f"decode='nvjpeg' cannot compile its kernel for this GPU: {log[:-1].decode()} "
                "Use decode='dali' or decode='cpu'"
            )
        code = bytearray(checked(nvrtc.nvrtcGetCUBINSize(program)))
        checked(nvrtc.nvrtcGetCUBIN(program, code))
        return bytes(code)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


class FinishKernel:
    """Loaded into the current context, for the life of the process."""

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        code = compile_kernel(dtype, torch.cuda.get_device_capability(device))
        self._module = checked(driver.cuModuleLoadData(code))
        self._function = checked(driver.cuModuleGetFunction(self._module, b"finish"))

    def launch(self, samples: torch.Tensor, images: torch.Tensor, target: Target) -> None:
        """Fill `images` on the current stream. `samples` holds a `Sample` for each."""
        width, height = target.size
        layout = np.zeros(1, _LAYOUT)
        layout["size"] = target.size
        layout["channel_step"], layout["pixel_step"] = (
            (1, 3) if target.placement.channels_last else (width * height, 1)
        )
        line = target.gain_and_offset
        layout["gain_and_offset"] = [[1], [0]] if line is None else line.numpy().reshape(2, 3)
        buffers = np.array([samples.data_ptr(), images.data_ptr()], np.uint64)
        arguments = np.array(
            [buffers.ctypes.data, buffers.ctypes.data + 8, layout.ctypes.data], np.uint64
        )
        tiles = len(images) * -(-width // _TILE_WIDTH) * -(-height // _TILE_HEIGHT)
        grid, block = (tiles, 1, 1), (_TILE_WIDTH, _TILE_HEIGHT, 1)
        stream = torch.cuda.current_stream().cuda_stream
        checked(
            driver.cuLaunchKernel(
                self._function, *grid, *block, 0, stream, arguments.ctypes.data, 0
            )
        )


def checked(result: tuple[Any, ...]) -> Any:
    """Unwrap the status and the value that CUDA's Python bindings return."""
    status, *values = result
    if status:
        raise RuntimeError(f"decode='nvjpeg' met a CUDA error: {status.name}")
    return values[0] if values else None
