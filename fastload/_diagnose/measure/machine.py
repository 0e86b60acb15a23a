"""The hardware and versions behind a measurement. Results get shared, so no paths or host names."""

import platform
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import PIL
import psutil
import torch
import torchvision

from fastload._platform.cores import cpu_name, usable_cores


def describe_machine(device: str) -> dict[str, Any]:
    return {
        "cpu": cpu_name(),
        "cores": usable_cores(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "gpu": torch.cuda.get_device_name(device) if device.startswith("cuda") else None,
        "system": f"{platform.system()} {platform.machine()}",
    }


def describe_versions() -> dict[str, str | None]:
    return {
        "fastload": _installed_version("fastload"),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "torchvision": str(torchvision.__version__),
        "pillow-simd" if has_pillow_simd() else "pillow": PIL.__version__,
    }


def has_pillow_simd() -> bool:
    return ".post" in PIL.__version__  # Only its releases are numbered so.


def _installed_version(name: str) -> str | None:
    try:
        return version(name)
    except PackageNotFoundError:
        return None
