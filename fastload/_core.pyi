"""Types of the C++ extension. Every call that touches pixels releases the GIL."""

import numpy as np
from numpy.typing import NDArray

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
