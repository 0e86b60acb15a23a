"""Finds an nvJPEG for the CUDA that torch was built with, which the driver is known to support."""

import contextlib
from importlib import metadata

import torch

from fastload._platform.libraries import is_nvjpeg

# NVIDIA's wheels for CUDA 13 and 12, then the copy that torchvision's wheels carry.
_PACKAGES = ("nvidia-nvjpeg", "nvidia-nvjpeg-cu12", "torchvision")


def library_path() -> str:
    """Raises ImportError, with the fix, if there is none."""
    major = str(torch.version.cuda).partition(".")[0]
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            for file in metadata.files(package) or ():
                if is_nvjpeg(file.name, major):
                    return str(file.locate())
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib  # It searches conda and toolkits.

        return str(load_nvidia_dynamic_lib("nvjpeg").abs_path)
    except (ImportError, RuntimeError, OSError):
        package = "nvidia-nvjpeg-cu12" if major == "12" else "nvidia-nvjpeg"
        raise ImportError(
            f"decode='nvjpeg' cannot find NVIDIA's nvJPEG for CUDA {major}. Install {package}, or "
            "fastload's `nvjpeg` extra to use conda's or a toolkit's, or use decode='cpu'"
        ) from None
