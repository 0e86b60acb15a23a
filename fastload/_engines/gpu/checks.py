"""What the GPU decoders need, and the errors for when it is missing."""

import importlib.util

import torch

from fastload._engines.base.contract import Request
from fastload._engines.base.pipeline import Pipeline
from fastload._engines.base.samples import check_compiles
from fastload._engines.gpu import nvjpeg_library, nvrtc
from fastload._errors import Unsupported
from fastload._recipe.compiler import Compiled, compile_transform, name_of
from fastload._recipe.recipe import Recipe

DECODERS = ("cuda", "dali", "nvjpeg")

_RESIZES = ("resize", "resize_to_fit")
_OPS = (*_RESIZES, "center_crop", "random_crop", "random_area_crop", "horizontal_flip")
_FILTERS = ("bilinear", "bicubic")


def check_machine(decode: str, device: torch.device | None) -> None:
    """Raise unless `decode` has its package and a GPU to run on."""
    fix = "or use decode='cpu'"
    if not torch.cuda.is_available() or torch.version.hip:
        raise RuntimeError(
            f"decode={decode!r} needs an NVIDIA GPU, and torch sees none. Check the driver and "
            f"CUDA_VISIBLE_DEVICES, {fix}"
        )
    if device is not None and device.type != "cuda":
        raise ValueError(
            f"decode={decode!r} leaves batches on a GPU, not on device={str(device)!r}. Pass "
            f"device='cuda', {fix}"
        )
    if decode == "dali" and not _is_installed("nvidia.dali"):
        raise ImportError(
            "decode='dali' needs NVIDIA DALI. Install fastload's `dali` extra (`dali-cuda12` for "
            f"CUDA 12), {fix}"
        )
    if decode == "nvjpeg":
        nvjpeg_library.library_path()
    if decode != "dali":
        try:
            nvrtc.version()
        except OSError as error:
            raise ImportError(
                f"decode={decode!r} cannot load NVRTC, which comes with torch ({error}). Install "
                f"torch again with its dependencies, {fix}"
            ) from None


def check_pipeline(decode: str, request: Request) -> None:
    """Raise Unsupported, naming the step, unless the decoder can make the loader's images."""
    check_compiles(request)
    if decode != "cuda":
        try:
            _check_is_simple(request.pipeline)
        except Unsupported as why:
            raise Unsupported(f"{why} (decode='cuda' can serve it)") from None


def _check_is_simple(pipeline: Pipeline) -> None:
    """NVIDIA's decoders take only crops, one resize and flips."""
    for source in pipeline.compiled:
        if source.loads_tensors or source.size is not None:
            raise Unsupported(f"{name_of(source.dataset)} has no JPEGs that Pillow would open")
    for compiled in pipeline.compiled.values():
        if _lack(compiled.recipe) is not None:
            raise Unsupported(_blame(compiled))
        if compiled.recipe.size is None:
            raise Unsupported("the images differ in size without a final crop or resize")
    if len({(recipe.size, recipe.formula) for recipe in pipeline.recipes}) > 1:
        raise Unsupported("the members of the ConcatDataset differ in size or normalisation")


def _lack(recipe: Recipe) -> str | None:
    resizes = [op for op in recipe.ops if op.name in _RESIZES]
    is_linear = recipe.holds_levels or recipe.formula is not None
    if recipe.channels != 3 or not is_linear or any(op.name not in _OPS for op in recipe.ops):
        return "is beyond this decoder"
    if len(resizes) > 1:
        return "is a second resize"
    if any(op.arguments["filter"] not in _FILTERS for op in resizes):
        return "is not an antialiased bilinear or bicubic resize"
    return None


def _blame(compiled: Compiled) -> str:
    """Find the first step after which the recipe no longer suits the GPU."""
    recipe = Recipe()
    for step in compiled.native_steps:
        recipe = compile_transform(step, recipe).recipe
        if (lack := _lack(recipe)) is not None:
            return f"{name_of(step)} {lack}"
    return "the dataset does not give RGB images"


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False
