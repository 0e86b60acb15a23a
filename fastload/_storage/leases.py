"""Leases tell the processes that share a cache what the others are fetching, or still need.

A lease lapses unless it is renewed, so a process that is killed or frozen holds nobody up for long.
"""

import os
import struct
import time

import numpy as np
from numpy.typing import NDArray

from fastload._platform.files import read_at, write_at

# `keeps` is the position from which on the cache may not be overwritten, or NOTHING.
_LEASE = np.dtype([("token", "<i8"), ("renewed", "<f8"), ("keeps", "<i8")])
_COUNT = 256
_SECONDS = 3.0

BYTES = _COUNT * _LEASE.itemsize
RENEW_SECONDS = 0.25
NOTHING = -1
# Tokens are no less than this, and positions in the cache are less.
LEAST_TOKEN = 1 << 62


class Leases:
    """The rows at `start` in a file. A token's remainder is the number of its row."""

    def __init__(self, fd: int, start: int) -> None:
        self._fd, self._start = fd, start

    def live(self) -> NDArray[np.void]:
        rows, is_live = self._read()
        return rows[is_live]

    def take(self, keeps: int = NOTHING) -> int:
        """A new lease's token. The cache must be locked. If no row is free, a lease ends early."""
        # Not `random`, whose state is the user's.
        token = LEAST_TOKEN | int.from_bytes(os.urandom(7), "little")
        if len(free := np.flatnonzero(~self._read()[1])):
            token += int(free[0]) - token % _COUNT
        self.renew(token, keeps)
        return token

    def renew(self, token: int, keeps: int = NOTHING) -> None:
        self._write(token, time.time(), keeps)

    def end(self, token: int) -> None:
        self._write(token, 0.0, NOTHING)

    def _read(self) -> tuple[NDArray[np.void], NDArray[np.bool_]]:
        rows = np.frombuffer(read_at(self._fd, BYTES, self._start).ljust(BYTES, b"\0"), _LEASE)
        now = time.time()
        return rows, (now - _SECONDS < rows["renewed"]) & (rows["renewed"] < now + _SECONDS)

    def _write(self, token: int, renewed: float, keeps: int) -> None:
        at = self._start + token % _COUNT * _LEASE.itemsize
        write_at(self._fd, struct.pack("<qdq", token, renewed, keeps), at)
