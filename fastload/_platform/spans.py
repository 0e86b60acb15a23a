"""Ranges of memory, as NumPy sees them."""

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

HUGE_PAGE = 2 << 20


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


class Span:
    """`size` bytes at `address`, for NumPy. Arrays over it keep it, and so `owner`, alive."""

    def __init__(self, address: int, size: int, owner: object) -> None:
        self.address, self.size, self.owner = address, size, owner
        self.__array_interface__ = {
            "data": (address, False),
            "shape": (size,),
            "typestr": "|u1",
            "version": 3,
        }

    def array(self) -> Bytes:
        return np.asarray(self)
