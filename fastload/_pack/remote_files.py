"""Finds a pack in object storage, and reads its manifest and other whole files."""

import time
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._pack import format as fmt
from fastload._storage.delivery import Delivery
from fastload._storage.errors import AccessDeniedError, MissingObjectError, StorageError
from fastload._storage.ranges import RANGE, UNCHECKED, Ranges, first_key
from fastload._storage.remote import Remote
from fastload._storage.store import Store

UPLOAD_AGAIN = "Upload the pack again, and check any proxy on the way."

_ATTEMPTS = 8
# The last pause between them, as a share of `retry_seconds`.
_LAST_PAUSE = 1 / 16
_PIECE_BYTES = 64 << 10


def key_of(*names: str) -> str:
    """A file's name within the pack. A split's or a part's folder may be empty."""
    return "/".join(filter(None, names))


def attempts(store: Store) -> Iterator[int]:
    """Counts the tries at a reply that fails its checksum, with ever longer pauses between them."""
    for number in range(_ATTEMPTS):
        if number > 1:
            time.sleep(store.retry_seconds * _LAST_PAUSE / 2 ** (_ATTEMPTS - 1 - number))
        yield number


def find_remote_pack(root: Store) -> tuple[Store, fmt.Manifest, str | None]:
    """The pack that a URL means, its manifest, and the split if the URL names one."""
    refusal = None
    places = [(root, None), (root.parent, root.url.name)][: 1 + bool(root.url.parts)]
    for pack, split in places:
        try:
            return pack, fetch_manifest(pack), split
        except MissingObjectError as error:
            if "no such bucket" in str(error):
                raise
        except AccessDeniedError as error:  # S3's answer for a missing key, to who may not list.
            refusal = refusal or error
    raise refusal or MissingObjectError(
        f"There is no pack at {root}: it has no {fmt.MANIFEST}. Check the URL, and that the "
        "packing or the upload has ended."
    )


def fetch_manifest(pack: Store) -> fmt.Manifest:
    for _ in attempts(pack):
        try:
            return fmt.parse_manifest(pack.read(fmt.MANIFEST), pack)
        except fmt.DamagedPackError as error:
            damage = error
    raise damage


def require_unchanged(pack: Store, split: fmt.Split) -> None:
    """Raise if the pack no longer holds the split as it was opened. An append changes nothing."""
    try:
        found = [each for each in fetch_manifest(pack).splits if each.name == split.name]
    except MissingObjectError:
        raise replaced(pack, f"its {fmt.MANIFEST} has gone") from None
    except fmt.DamagedPackError as error:
        raise StorageError(str(error)) from None
    if not found or not set(_contents(split)) <= set(_contents(found[0])):
        raise replaced(pack, f"its {fmt.MANIFEST} describes other data")


def replaced(pack: Store, evidence: str) -> StorageError:
    return StorageError(
        f"The pack at {pack} was replaced or removed while it was in use: {evidence}. Once the new "
        "one is whole, open the dataset again. To avoid this, give each version its own URL."
    )


def read_cached(
    remote: Remote, split: fmt.Split, name: str, size: int, checksum: int = UNCHECKED
) -> NDArray[np.uint8]:
    """A whole file of a split, through the cache. Each byte is fetched once for the machine."""
    rows = np.zeros(-(-size // _PIECE_BYTES), RANGE)
    rows["key"] = first_key(name, size, checksum, _contents(split)) + np.arange(len(rows))
    rows["offset"] = np.arange(0, size, _PIECE_BYTES)
    rows["length"] = np.minimum(_PIECE_BYTES, size - rows["offset"])
    rows["checksum"] = UNCHECKED

    def recover(row: int) -> bytes:
        require_unchanged(remote.store, split)
        start = int(rows["offset"][row])
        return bytes(remote.read_range(name, start, start + int(rows["length"][row])))

    data = np.empty(size, np.uint8)
    for attempt in attempts(remote.store):
        if size:
            delivery = Delivery(remote, Ranges([name], rows, recover), afresh=attempt > 0)
            delivery.finish()
            for row, piece in delivery.held.items():
                data.data[row * _PIECE_BYTES : row * _PIECE_BYTES + len(piece)] = piece
        if checksum in (UNCHECKED, _core.crc32c(data.data)):
            return data
        if attempt:
            require_unchanged(remote.store, split)
    raise StorageError(f"{remote.store / name} does not match its checksum. {UPLOAD_AGAIN}")


def _contents(split: fmt.Split) -> list[object]:
    columns = (column for part in split.all_parts for column in part.columns)
    return [
        *(shard.id for shard in split.shards),
        *(part.index for part in split.all_parts),
        *columns,
    ]
