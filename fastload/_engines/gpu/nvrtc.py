"""Compiles the GPU kernel, csrc/gpu/device/finish.cu, with NVRTC, CUDA's run-time compiler."""

from typing import Any

import torch
from cuda.bindings import nvrtc

from fastload import _core


def compile_kernel(dtype: torch.dtype, capability: tuple[int, int]) -> bytes:
    """The machine code of the kernel that writes `dtype`. This needs no GPU."""
    program = _checked(nvrtc.nvrtcCreateProgram(_core.kernel_source(), b"finish.cu", 0, [], []))
    options = [
        f"--gpu-architecture=sm_{capability[0]}{capability[1]}".encode(),
        f"-DOUTPUT={str(dtype).removeprefix('torch.')}".encode(),
        b"--device-as-default-execution-space",  # For the headers that it shares with the host.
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
