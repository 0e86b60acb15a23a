"""Types of the C++ extension. Every call that touches pixels releases the GIL."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from fastload._recipe.op import Op
from fastload._storage.records import Records

class Refusal(ValueError):
    """A sample that the core will not serve: Pillow either decodes it or says what is wrong."""

def simd_level() -> str:
    """Either "avx2" or "portable"."""

def allow_simd(allowed: bool) -> None:
    """Turn the AVX2 kernels off, or back on where the CPU has them."""

def crc32c(data: bytes | memoryview) -> int: ...
def jpeg_size(data: bytes) -> tuple[int, int] | None:
    """Width and height from the header, or None if Pillow must decode it (CMYK, not a JPEG)."""

def check_jpeg(data: bytes) -> str | None:
    """Entropy-decode a whole JPEG, CMYK included, and say what is wrong with it, if anything."""

def decode_jpeg(data: bytes, width: int, height: int) -> NDArray[np.uint8]:
    """Decode to height x width x 3, resizing bilinearly if need be. Damage is a ValueError."""

def resize(pixels: NDArray[np.uint8], width: int, height: int) -> NDArray[np.uint8]:
    """Resize contiguous RGB pixels bilinearly, with antialiasing, as Pillow does."""

def encode_jpeg(pixels: NDArray[np.uint8], quality: int, subsampling: str) -> bytes:
    """Encode RGB pixels as a baseline JPEG. `subsampling` is "444", "422" or "420"."""

class Program:
    """Ops and an output stage; see csrc/batch/program.h and csrc/pixels/output.h.

    A `sample` is a single record, or pixels as height x width x (1 or 3). Its random draws
    depend on `key` and `position` alone.
    """

    def __init__(
        self,
        ops: Iterable[Op],
        table: bytes,
        channels: int,
        interleaved: bool,
        formula: tuple[float, Sequence[float], Sequence[float]] | None,
        keeps_fractions: bool,
        max_pixels: int,
    ) -> None: ...
    def measure(
        self, sample: Records | NDArray[np.uint8], key: int, position: int
    ) -> tuple[int, int]:
        """The width and height that `run` would give. Crops and resizes decode nothing for it."""

    def run(
        self, sample: Records | NDArray[np.uint8], key: int, position: int
    ) -> tuple[NDArray[np.uint8], int, int]:
        """The finished sample's bytes, width and height, made on the calling thread."""

class Staging:
    """Reads JPEGs for a GPU decoder, on the calling thread; see csrc/gpu/staging.h."""

    def __init__(self, avoids_subsampled: bool) -> None: ...
    def stage(
        self,
        parts: Sequence[tuple[Program, Records, NDArray[np.int64]]],
        count: int,
        key: int,
        first_position: int,
    ) -> bytearray:
        """`count` rows of `STAGED`. The bytes that they point to last until the next call."""

class Job: ...

class Pool:
    """Threads that fill batches in the order submitted; see csrc/batch/pool.h."""

    def __init__(self, threads: int) -> None: ...
    def submit(
        self,
        parts: Sequence[tuple[Program, Records, NDArray[np.int64]]],
        target: NDArray[np.uint8],
        size: tuple[int, int],
        key: int,
        first_position: int,
    ) -> Job:
        """Start a batch. A part's array gives each record's place in the flat `target`."""

    def wait(self, job: Job, seconds: float) -> tuple[list[int], list[int], int] | None:
        """Wait for a batch; None if it is not ready in time.

        Gives the places left unfilled, the nanoseconds spent to read, decode, transform and
        write, and the bytes read.
        """

    def set_active(self, count: int) -> None:
        """Park all threads but `count`, or wake them again."""

    def read_ahead(self, records: Records, first_position: int) -> None:
        """Have other threads ask the kernel for the records of the batch at that position."""

    def close(self) -> None: ...

class ReadAhead:
    """Threads that ask the kernel for records before they are needed."""

    def __init__(self) -> None: ...
    def request(self, records: Records, first_position: int) -> None: ...
    def reached(self, position: int) -> None: ...
    def close(self) -> None: ...

class GpuError(RuntimeError): ...

def load_kernel(device: int, image: bytes, name: str) -> int: ...
def new_stream(device: int) -> int: ...

class Gpu:
    """nvJPEG on one GPU, and the lanes' memory; see csrc/gpu/lane.h."""

    def __init__(
        self, device: int, nvjpeg_path: str, allow_hardware: bool, decodes_at_once: int
    ) -> None: ...
    @property
    def uses_hardware(self) -> bool: ...

class GpuJob: ...

class GpuPool:
    """Threads that each take one batch at a time through the GPU; see csrc/gpu/pool.h."""

    def __init__(
        self,
        gpu: Gpu,
        lanes: int,
        cpu_threads: int,
        kernel: int,
        size: tuple[int, int],
        channels_last: bool,
        gain: Sequence[float],
        offset: Sequence[float],
    ) -> None: ...
    def submit(
        self,
        parts: Sequence[tuple[Program, Records, NDArray[np.int64]]],
        memory: object,
        address: int,
        count: int,
        for_gpu: int,
        key: int,
        first_position: int,
    ) -> GpuJob:
        """Start a batch at `address` on the GPU. `memory`, its owner, is kept alive meanwhile."""

    def wait(
        self, job: GpuJob, seconds: float
    ) -> tuple[list[int], list[int], int, str, str] | None:
        """As `Pool.wait`, plus why the CPU had to decode it all, and why there is no batch."""

    def close(self) -> None: ...
