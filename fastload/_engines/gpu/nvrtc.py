"""Compiles the files of csrc/gpu/device/ with the NVRTC that comes with torch, and caches them.

NVRTC is CUDA's run-time compiler. It needs no toolkit, and no GPU.
"""

import contextlib
import ctypes
import hashlib
import os
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import torch

from fastload import _core
from fastload._platform.libraries import load_nvrtc

_OPTIONS = (
    "--std=c++17",
    "--device-as-default-execution-space",  # For the headers that are shared with the CPU.
    "--pre-include=gpu/device/nvrtc_prelude.h",
    "--fmad=false",  # Fusing a product into a sum would round otherwise than the CPU does.
)
# The prelude stands in for these.
_STANDARD_HEADERS = ("algorithm", "array", "cmath", "cstddef", "cstdint", "cstring")


class CompileError(RuntimeError):
    pass


def kernels_for(name: str, capability: tuple[int, int], *definitions: str) -> bytes:
    """Code that the driver can load, from the cache if it is there."""
    options = [*_OPTIONS, _target(capability), *(f"-D{each}" for each in definitions)]
    sources = _core.kernel_sources() | dict.fromkeys(_STANDARD_HEADERS, "")
    key = hashlib.sha256(repr((name, options, version(), sources)).encode()).hexdigest()
    path = cache_folder() / f"{key[:32]}.bin"
    with contextlib.suppress(OSError):
        # The driver may crash on damaged code, so the file starts with a digest of the rest.
        stored = path.read_bytes()
        if stored[:32] == hashlib.sha256(stored[32:]).digest():
            return stored[32:]
    code = _compile(f"gpu/device/{name}", sources, options)
    with contextlib.suppress(OSError):  # Without a cache, the next process compiles again.
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        Path(file.name).replace(path)
    return code


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(home, "fastload", "kernels")


def version() -> tuple[int, int]:
    """Raises OSError if there is no NVRTC."""
    major, minor = ctypes.c_int(), ctypes.c_int()
    _call("nvrtcVersion", ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


@cache
def _library() -> ctypes.CDLL:
    return load_nvrtc(str(torch.version.cuda).partition(".")[0])


def _target(capability: tuple[int, int]) -> str:
    """Machine code if NVRTC knows the GPU; for a newer one, PTX that the driver will translate."""
    count, wanted = ctypes.c_int(), 10 * capability[0] + capability[1]
    _call("nvrtcGetNumSupportedArchs", ctypes.byref(count))
    _call("nvrtcGetSupportedArchs", known := (ctypes.c_int * count.value)())
    if wanted in known:
        return f"--gpu-architecture=sm_{wanted}"
    if wanted < min(known):
        raise CompileError(
            f"This GPU's compute capability, {wanted / 10}, is too old for the CUDA of this torch. "
            "Install a torch for an older CUDA, or use decode='cpu'"
        )
    return f"--gpu-architecture=compute_{max(each for each in known if each < wanted)}"


def _compile(name: str, sources: dict[str, str], options: list[str]) -> bytes:
    program, headers = ctypes.c_void_p(), (_strings(sources.values()), _strings(sources))
    text = sources[name].encode()
    _call("nvrtcCreateProgram", ctypes.byref(program), text, name.encode(), len(sources), *headers)
    try:
        if _library().nvrtcCompileProgram(program, len(options), _strings(options)):
            log = _result(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise CompileError(f"NVRTC cannot compile {name}:\n{log}\nUse decode='cpu'")
        return _result(program, "CUBIN") or _result(program, "PTX")
    finally:
        _call("nvrtcDestroyProgram", ctypes.byref(program))


def _result(program: ctypes.c_void_p, kind: str) -> bytes:
    size = ctypes.c_size_t()
    _call(f"nvrtcGet{kind}Size", program, ctypes.byref(size))
    _call(f"nvrtcGet{kind}", program, buffer := ctypes.create_string_buffer(size.value))
    return buffer.raw


def _strings(texts: Any) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(texts))(*(each.encode() for each in texts))


def _call(function: str, *arguments: Any) -> None:
    if status := getattr(_library(), function)(*arguments):
        raise CompileError(f"{function} failed with NVRTC's error {status}. Use decode='cpu'")
