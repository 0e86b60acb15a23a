"""What NVIDIA's libraries are called, and where Python's packages keep them."""

import ctypes
import sys
from pathlib import Path

_IS_WINDOWS = sys.platform == "win32"

CUDA_DRIVER = "nvcuda.dll" if _IS_WINDOWS else "libcuda.so.1"


def is_nvjpeg(name: str, cuda_major: str) -> bool:
    """Whether a file is nvJPEG for this CUDA. A wheel may have put a hash in its name."""
    if _IS_WINDOWS:
        return name.startswith(f"nvjpeg64_{cuda_major}") and name.endswith(".dll")
    return name.startswith("libnvjpeg") and name.endswith(f".so.{cuda_major}")


def load_nvrtc(cuda_major: str) -> ctypes.CDLL:
    """The copy that came with torch, or else the one on the library path. Raises OSError."""
    if _IS_WINDOWS:
        name, helpers = f"nvrtc64_{cuda_major}0_0.dll", "nvrtc-builtins64_*.dll"
    else:
        name, helpers = f"libnvrtc.so.{cuda_major}", "libnvrtc-builtins.so.*"
    folder = "torch/lib" if _IS_WINDOWS else "nvidia/*/lib"
    in_wheels = (each for entry in sys.path for each in Path(entry).glob(f"{folder}/{name}"))
    if (path := next(in_wheels, None)) is None:
        return ctypes.CDLL(name, winmode=0)  # With this mode, Windows searches PATH too.
    for helper in path.parent.glob(helpers):  # NVRTC looks for it by name alone.
        ctypes.CDLL(str(helper))
    return ctypes.CDLL(str(path))
