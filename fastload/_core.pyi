"""Types of the C++ extension. scripts/generate_stub.py writes this file."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from numpy import int64, uint8
from numpy.typing import NDArray

from fastload._recipe.op import Op
from fastload._storage.records import Records

# For each dataset in a batch: its program, its records, and each record's place in the batch.
_Parts: TypeAlias = Sequence[tuple[Program, Records, NDArray[int64]]]

class Refusal(ValueError): ...

def simd_level() -> str: ...
def why_no_simd() -> str:
    """Why the AVX2 kernels are off; empty if they are on."""

def allow_simd(allowed: bool) -> None: ...
def crc32c(data: bytes | memoryview) -> int: ...
def jpeg_size(data: bytes) -> tuple[int, int] | None:
    """Width and height; None if only Pillow decodes it."""

def inspect_jpeg(data: bytes) -> tuple[int, int, int, int] | None:
    """Width, height, channels and length, if it is baseline and cannot fail to decode."""

def check_jpeg(data: bytes) -> str | None:
    """What is wrong with a JPEG's data, if anything."""

def decode_jpeg(data: bytes, width: int, height: int) -> NDArray[uint8]:
    """RGB, resized as by `resize`."""

def libjpeg_version() -> str:
    """The library that the core was built for."""

def has_own_huffman() -> bool:
    """Whether our entropy decoder can stand in for that library's."""

def png_rows(data: bytes) -> NDArray[uint8]:
    """A PNG's samples, not filtered or interlaced, as height x the bytes of a row."""

def formats() -> list[str]:
    """The formats that the core decodes, by Pillow's names."""

def allow_format(name: str, allowed: bool) -> None:
    """Turns PNG or WEBP off, or back on where the build has it."""

def resize(pixels: NDArray[uint8], width: int, height: int) -> NDArray[uint8]:
    """RGB, as Pillow's bilinear."""

def encode_jpeg(pixels: NDArray[uint8], quality: int, subsampling: str) -> bytes: ...
def copy_as_planes(target: int, source: int, pixels: int, element_bytes: int) -> None:
    """Copies an image of three channels between addresses, from channels last to first."""

class Program:
    """Ops and an output stage; see csrc/batch/program.h."""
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
        self, sample: Records | bytes | NDArray[uint8], key: int, position: int
    ) -> tuple[int, int]:
        """The size that `run` would give."""
    def run(
        self, sample: Records | bytes | NDArray[uint8], key: int, position: int
    ) -> tuple[NDArray[uint8], int, int]:
        """The sample's bytes, width and height."""
    def run_into(self, sample: Records | bytes | NDArray[uint8], address: int, size: int) -> int:
        """Writes `size` bytes, for ops that draw nothing. Gives the nanoseconds of decoding."""

class Job: ...

class Pool:
    """Threads that fill batches; see csrc/batch/pool.h."""
    def __init__(self, threads: int) -> None: ...
    def submit(
        self,
        parts: _Parts,
        target: NDArray[uint8],
        size: tuple[int, int],
        key: int,
        first_position: int,
    ) -> Job: ...
    def wait(self, job: Job, seconds: float) -> tuple[list[int], list[int], int] | None:
        """Unfilled places, nanoseconds to read, decode, transform and write, and bytes read."""
    def set_active(self, count: int) -> None: ...
    def close(self) -> None: ...

class ReadAhead:
    """Warms the cache; see csrc/io/read_ahead.h."""
    def __init__(self) -> None: ...
    def request(self, records: Records, first_position: int) -> None: ...
    def reached(self, position: int) -> None: ...
    def close(self) -> None: ...

class Staging:
    """Reads JPEGs for a GPU decoder; see csrc/gpu/staging.h."""
    def __init__(self, avoids_subsampled: bool) -> None: ...
    def stage(self, parts: _Parts, count: int, key: int, first_position: int) -> bytearray:
        """`count` rows of `STAGED`. The bytes that they point to last until the next call."""

class GpuError(RuntimeError): ...

def load_kernel(device: int, image: bytes, name: str) -> int: ...
def new_stream(device: int) -> int: ...

class Gpu:
    def __init__(
        self, device: int, nvjpeg_path: str, allow_hardware: bool, decodes_at_once: int
    ) -> None: ...
    @property
    def uses_hardware(self) -> bool: ...

class GpuJob: ...

class GpuPool:
    """Threads that feed the GPU; see csrc/gpu/pool.h."""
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
        parts: _Parts,
        memory: object,
        address: int,
        allocation_stream: int,
        count: int,
        for_gpu: int,
        key: int,
        first_position: int,
    ) -> GpuJob:
        """Start a batch at `address` on the GPU, keeping `memory` alive."""
    def wait(
        self, job: GpuJob, seconds: float
    ) -> tuple[list[int], list[int], int, str, str] | None:
        """As `Pool.wait`, plus why the CPU had to decode it all, and why there is no batch."""
    def close(self) -> None: ...

def kernel_sources() -> dict[str, str]:
    """The files that GPU code is made of, by path."""

class Backend:
    """Runs the kernels; see csrc/gpu/backend.h."""
    @staticmethod
    def on_gpu(device: int, code: bytes) -> Backend: ...
    @staticmethod
    def on_host() -> Backend: ...

class CudaJob:
    @property
    def jpegs(self) -> int:
        """Once finished: how many the kernels were given to decode."""

class CudaPool:
    """Feeds the kernels; see csrc/gpu/cuda_pool.h."""
    def __init__(self, threads: int) -> None: ...
    def submit(
        self,
        backend: Backend,
        parts: _Parts,
        memory: object,
        target: int,
        count: int,
        for_cpu: int,
        size: tuple[int, int],
        workspace: int,
        workspace_bytes: int,
        allocation_stream: int,
        key: int,
        first_position: int,
    ) -> CudaJob:
        """Start a batch. `memory` holds the target and the workspace, and is kept alive."""
    def wait(self, job: CudaJob, seconds: float) -> tuple[list[int], list[int], int, str] | None:
        """As `Pool.wait`, plus why there is no batch."""
    def close(self) -> None: ...
