"""Runs one compiled transform on one image, for comparing with the transform itself."""

import contextlib
from pathlib import Path

import numpy as np
import torch

from fastload import _core
from fastload._recipe.compiler import compile_transform
from fastload._storage.records import ROW, Records
from support.cuda_kernels import run_on_kernels

# Under scripts/sanitize.sh. Such a core cannot be loaded into a child process.
IS_SANITIZED = Path(_core.__file__).parent.name.startswith("sanitize-")
# Tests of distributions go through thousands.
_POSITIONS_ON_KERNELS = 40
# They serve deferred pixels, which never reach a GPU.
_CPU_ONLY = {"transpose", "look_up", "affine", "perspective"}


def file_record(path):
    return Records([bytes(path)], np.zeros(1, ROW))


def run_recipe(recipe, sample, *, key=0, position=0, interleaved=False, program=None):
    """`sample` is a PIL image, a record or a JPEG. The result is always channels first.

    The kernels of decode="cuda" must give the same bytes, so each recipe's test is theirs too.
    """
    if not isinstance(sample, Records | bytes):
        sample = np.atleast_3d(np.asarray(sample))
    program = program or recipe.program(interleaved=interleaved)
    data, width, height = program.run(sample, key, position)
    is_for_gpu = _CPU_ONLY.isdisjoint(op.name for op in recipe.ops)
    if is_for_gpu and position < _POSITIONS_ON_KERNELS and not isinstance(sample, bytes):
        made = run_on_kernels(program, sample, (width, height), len(data), key, position)
        # Only a file can be damaged, or be of a kind that the CPU must make.
        assert np.array_equal(made, data) or (made is None and isinstance(sample, Records))
    values = torch.from_numpy(data).view(recipe.dtype)
    if interleaved:
        return values.view(height, width, -1).permute(2, 0, 1)
    return values.view(-1, height, width)


def compile_whole(transform):
    compiled = compile_transform(transform)
    assert compiled.obstacle is None, compiled.obstacle
    return compiled.recipe


def run_natively(transform, sample, **options):
    return run_recipe(compile_whole(transform), sample, **options)


@contextlib.contextmanager
def portable_kernels():
    _core.allow_simd(False)
    try:
        assert _core.simd_level() == "portable"
        yield
    finally:
        _core.allow_simd(True)
