"""Runs one compiled transform on one image, for comparing with the transform itself."""

import contextlib

import numpy as np
import torch

from fastload import _core
from fastload._recipe.compiler import compile_transform
from fastload._storage.records import ROW, Records


def file_record(path):
    return Records([bytes(path)], np.zeros(1, ROW))


def run_recipe(recipe, sample, *, key=0, position=0, interleaved=False, program=None):
    """`sample` is a PIL image, a record or a JPEG. The result is always channels first."""
    if not isinstance(sample, Records | bytes):
        sample = np.atleast_3d(np.asarray(sample))
    program = program or recipe.program(interleaved=interleaved)
    data, width, height = program.run(sample, key, position)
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
