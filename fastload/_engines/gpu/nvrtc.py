"""Compiles finish.cu with NVRTC."""

from importlib.resources import files
from typing import Any

import torch
from cuda.bindings import nvrtc


def compile_kernel(dtype: torch.dtype, capability: tuple[int, int]) -> bytes:
    """The machine code of the kernel that writes `dtype`. This needs no GPU."""
    source = files(__package__).joinpath("finish.cu").read_bytes()
    program = _checked(nvrtc.nvrtcCreateProgram(source, b"finish.cu", 0, [], []))
    options = [
        f"--gpu-architecture=sm_{capability[0]}{capability[1]}".encode(),
        f"-DOUTPUT={str(dtype).removeprefix('torch.')}".encode(),
    ]
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status:
            log = bytearray(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
            _checked(nvrtc.nvrtcGetProgramLog(program, log))
            raise RuntimeError(
                f"decode='nvjpeg' cannot compile its kernel for this GPU: {log[:-1].decode()} "
                "Use decode='dali' or decode='cpu'"
            )
        code = bytearray(_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, code))
        return bytes(code)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _checked(result: tuple[Any, ...]) -> Any:
    """Unwrap the status and the value that CUDA's Python bindings return."""
    status, *values = result
    if status:
        raise RuntimeError(f"decode='nvjpeg' met a CUDA error: {status.name}")
    return values[0] if values else None
