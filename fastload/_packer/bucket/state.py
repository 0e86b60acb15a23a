"""A run's small objects in `.fastload-unfinished/`, compressed, which gives each a checksum."""

import zlib
from contextlib import suppress

from fastload._pack import format as fmt
from fastload._storage.errors import MissingObjectError
from fastload._storage.store import Store

_READS = 4


class State:
    def __init__(self, pack: Store) -> None:
        self.store = pack / fmt.UNFINISHED

    def read(self, name: str) -> bytes | None:
        """None if it is missing, and empty if it is damaged."""
        for _ in range(_READS):
            try:
                data = self.store.read(name)
            except MissingObjectError:
                return None
            with suppress(zlib.error):
                return zlib.decompress(data)
        return b""

    def write(self, name: str, data: bytes) -> None:
        self.store.put(name, zlib.compress(data, 1))
