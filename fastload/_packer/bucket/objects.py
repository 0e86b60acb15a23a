"""The objects under a pack's URL: which are a pack's, which a run's, and which someone else's."""

import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from fastload._pack import format as fmt
from fastload._packer.overwrite import CLUTTER
from fastload._storage.errors import StorageError
from fastload._storage.store import Store

Item = TypeVar("Item")
Result = TypeVar("Result")
# Each object's size, by its name.
Sizes = dict[str, int]

STATE = f"{fmt.UNFINISHED}/"
CHUNK_BYTES = 8 << 20

_REQUESTS_AT_ONCE = 16
_READS = 4
_LARGEST_COPY = 5_000_000_000  # That S3 makes in one request.
_SPLIT_FILE = "|".join(
    [
        *map(re.escape, (fmt.INDEX, fmt.PATHS)),
        fmt.COLUMN_FILE.pattern,
        rf"{fmt.SHARD_NAME.pattern}/(data|lock)\.mdb",
    ]
)
_PACK_FILE = re.compile(
    "|".join(
        [
            *map(re.escape, (fmt.MANIFEST, fmt.REPORT)),
            fmt.LATER_REPORT.pattern,
            rf"([^./][^/]*/)?({fmt.APPEND_FOLDER.pattern}/)?({_SPLIT_FILE})",
        ]
    )
)


def list_objects(store: Store) -> Sizes:
    """Without the empty objects by which consoles and some tools stand for folders."""
    sizes = {entry.name: entry.size for entry in store.list()}
    folders = {name[:at] for name in sizes for at, sign in enumerate(name) if sign == "/"}
    return {name: size for name, size in sizes.items() if size or (name and name not in folders)}


def is_pack_file(name: str) -> bool:
    """Whether packing could have written an object of this name."""
    return _PACK_FILE.fullmatch(name) is not None


def require_only_a_pack(store: Store, names: Iterable[str]) -> None:
    """Refuse to discard a pack beside which lies anything that packing did not put there."""
    for name in names:
        if not (is_pack_file(name) or name.startswith(STATE) or name.split("/")[-1] in CLUTTER):
            raise FileExistsError(
                f"{store}/{name} is not part of the pack, so {store} is not overwritten. Move it "
                "out first."
            )


def files_of(manifest: fmt.Manifest) -> Sizes:
    """All of a pack's files but the manifest itself."""
    reports = enumerate([manifest.report, *manifest.appends])
    sizes = {fmt.report_name(number): check.bytes for number, check in reports}
    for split in manifest.splits:
        for shard in split.shards:
            sizes[f"{split.name}/{shard.name}/{fmt.SHARD_FILE}".lstrip("/")] = shard.bytes
        for part in split.all_parts:
            own = {fmt.INDEX: part.index.bytes, fmt.PATHS: part.paths.bytes}
            for number, column in enumerate(part.columns):
                rows, values = fmt.column_files(number)
                own |= {rows: column.rows.bytes, values: column.value_bytes}
            sizes |= {f"{split.folder_of(part)}/{n}".lstrip("/"): size for n, size in own.items()}
    return sizes


def for_each(request: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Make many requests at once. The first error cancels those that have not begun."""
    pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE, "fastload-request")
    try:
        return list(pool.map(request, items))
    finally:
        pool.shutdown(cancel_futures=True)


def in_chunks(pieces: Iterable[bytes | memoryview]) -> Iterator[bytes]:
    """The same bytes in fewer pieces."""
    chunk = bytearray()
    for piece in pieces:
        chunk += piece
        if len(chunk) >= CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)


def copy(store: Store, name: str, target: str, size: int) -> None:
    """An object too large for the server to copy passes through memory, each part read twice."""

    def chunks() -> Iterator[bytes]:
        for start in range(0, size, CHUNK_BYTES):
            span = name, start, min(start + CHUNK_BYTES, size)
            yield bytes(read_sound(store, *span, lambda data: data == store.read_range(*span)))  # noqa: B023

    if size <= _LARGEST_COPY:
        store.copy(name, target)
    else:
        store.put_pieces(target, chunks, size)


def read_sound(
    store: Store, name: str, start: int, end: int, is_sound: Callable[[memoryview], bool]
) -> memoryview:
    """A range that this run stored, read again if the reply is corrupt."""
    for _ in range(_READS):
        if is_sound(data := store.read_range(name, start, end)):
            return data
    raise StorageError(
        f"Cannot read {store}/{name}: {_READS} replies did not match what was uploaded. Check the "
        "server and any proxy before it, and run the same command again."
    )
