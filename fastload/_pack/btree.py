"""Find where an LMDB 0.9 file (64-bit, little-endian) keeps each value.

LMDB's API gives no file offsets, and it maps the file, so a truncated shard would kill the process
with SIGBUS. This module walks the B-tree with pread instead, and checks all that it reads.
"""

import os
import struct
from collections.abc import Callable, Iterator
from functools import partial

from fastload._platform.files import read_at

_PAGE_HEADER = struct.Struct("<QxxHHxx")  # Page number, flags, end of the node pointers.
_META = struct.Struct("<16xII16xI44x40xQ8xQ")  # Magic, version, page size, root, transaction.
_NODE = struct.Struct("<IHH")  # Value size or child page, flags, key size.
_PAGE_NUMBER = struct.Struct("<Q")
_MAGIC, _DATA_VERSION = 0xBEEFC0DE, 1
_BRANCH_PAGE, _LEAF_PAGE = 1, 2
_VALUE_OVERFLOWS = 1
_NO_PAGE = 2**64 - 1

Place = tuple[int, int]  # A value's offset in the file, and its length.
Read = Callable[[int, int], bytes]  # Given a length and an offset.


def find_values(fd: int) -> dict[bytes, Place]:
    """The place of every key's value. Raises ValueError if the tree cannot be followed."""
    return find_values_in(partial(read_at, fd), os.fstat(fd).st_size)


def find_values_in(read: Read, size: int) -> dict[bytes, Place]:
    """As `find_values`, for a file of this size that is not on a local disk."""
    try:
        return dict(_walk(read, size))
    except (struct.error, OverflowError):
        raise ValueError("its LMDB pages are cut or garbled") from None


def _walk(read: Read, file_size: int) -> Iterator[tuple[bytes, Place]]:
    page_size, root = _newest_root(read)
    pages = file_size // page_size
    waiting = [] if root == _NO_PAGE else [root]
    seen = set()
    while waiting:
        number = waiting.pop()
        if number >= pages:
            raise ValueError("it is cut short")
        page = read(page_size, number * page_size)
        stamp, kind, pointers_end = _PAGE_HEADER.unpack_from(page)
        if number in seen or stamp != number or not kind & (_BRANCH_PAGE | _LEAF_PAGE):
            raise ValueError(f"its LMDB page {number} is garbled")
        seen.add(number)
        count = (pointers_end - _PAGE_HEADER.size) // 2
        for node in struct.unpack_from(f"<{count}H", page, _PAGE_HEADER.size):
            size, flags, key_size = _NODE.unpack_from(page, node)
            if kind & _BRANCH_PAGE:
                waiting.append(size | flags << 32)
                continue
            key_end = node + _NODE.size + key_size
            offset = number * page_size + key_end
            if flags & _VALUE_OVERFLOWS:
                (first_page,) = _PAGE_NUMBER.unpack_from(page, key_end)
                offset = min(first_page, pages) * page_size + _PAGE_HEADER.size
            yield page[node + _NODE.size : key_end], (offset, size)


def _newest_root(read: Read) -> tuple[int, int]:
    """The page size, and the root page that the later of the two meta pages names."""
    page_size, root, transaction = _read_meta(read, 0)
    _, other_root, other_transaction = _read_meta(read, page_size)
    return page_size, other_root if other_transaction > transaction else root


def _read_meta(read: Read, offset: int) -> tuple[int, int, int]:
    magic, version, page_size, root, transaction = _META.unpack(read(_META.size, offset))
    if magic != _MAGIC or version != _DATA_VERSION or not 512 <= page_size <= 65536:
        raise ValueError("it is not an LMDB 0.9 file")
    return page_size, root, transaction
