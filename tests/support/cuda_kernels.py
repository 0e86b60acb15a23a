"""Runs the kernels of decode="cuda" on one sample: on the GPU if there is one, else on the host."""

import functools
import os

import numpy as np
import torch

from fastload import _core
from fastload._engines.gpu.cuda import _backend
from fastload._storage.records import ROW, Kind, Records

DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")


@functools.cache
def _pool_and_workspace(process):
    return _core.CudaPool(1), torch.empty(256 << 20, dtype=torch.uint8, device=DEVICE)


def run_on_kernels(program, sample, size, length, key=0, position=0, jpegs=None):
    """The sample's bytes, or None if the kernels leave it to the CPU.

    `jpegs`, if given, is how many files they must have been given to decode.
    """
    if not isinstance(records := sample, Records):
        pixels = np.ascontiguousarray(sample[..., :3])
        row = (pixels.ctypes.data, pixels.size, 0, 0, *pixels.shape[1::-1], Kind.MEMORY)
        records = Records([], np.array([row], ROW))
    pool, workspace = _pool_and_workspace(os.getpid())
    target = torch.empty(length, dtype=torch.uint8, device=DEVICE)
    job = pool.submit(
        _backend(DEVICE),
        [(program, records, np.zeros(1, np.int64))],
        target,
        target.data_ptr(),
        1,
        0,
        size,
        workspace.data_ptr(),
        len(workspace),
        0,
        key,
        position,
    )
    refused, _, _, error = pool.wait(job, 100)
    assert not error
    assert jpegs in (None, job.jpegs)
    return None if refused else target.cpu().numpy()
