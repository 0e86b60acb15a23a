"""Write a pack's images back out as files, and its labels and fields as JSON Lines."""

import io
import json
import os
import re
import shutil
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fastload._pack import format as fmt
from fastload._pack.fields import BaseColumn
from fastload._pack.locations import Reader, locate, require_local
from fastload._pack.values import SURROGATE_SEAM, TYPE_KEY, Array, ImageFile, parse, to_json
from fastload._platform.files import is_bad_name
from fastload._platform.paths import (
    FORBIDDEN_ON_WINDOWS,
    decode_name,
    encode_name,
    is_inside,
    long_form,
)

DESCRIPTION = "fastload-unpacked.json"  # The order of the classes and splits, for packing again.
METADATA = "metadata.jsonl"
FIELD_FOLDER = "_fields"

_SUFFIXES = {
    "JPEG": (".jpg", ".jpeg"),
    "MPO": (".jpg", ".jpeg"),
    "TIFF": (".tif", ".tiff"),
    "PPM": (".ppm", ".pgm"),
}
# What some file system or terminal would take for more than a name.
_UNSAFE = re.compile(rf"{FORBIDDEN_ON_WINDOWS.pattern}|[\x7f-\x9f]|^\.")
_OWN_NAMES = {DESCRIPTION, METADATA, FIELD_FOLDER, fmt.MANIFEST, fmt.SHARD_FILE}
_OWN_KEYS = ("file_name", TYPE_KEY)
_LONGEST_PART, _MOST_PARTS = 200, 16
_REQUESTS_AT_ONCE = 32


@dataclass
class Unpacked:
    """What was written. `renamed` counts the files whose stored name could not be used."""

    path: str
    samples: int = 0
    bytes: int = 0
    renamed: int = 0


def unpack_pack(
    root: str | os.PathLike[str], folder: Path, progress: Callable[[int, int], object]
) -> Unpacked:
    """Unpack a pack, or the split that `root` names, into a new or empty folder."""
    require_local(folder, "The folder to unpack into")
    found = locate(root)
    pack, manifest, splits = found.location, found.manifest, found.splits()
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} already exists. Choose a new or an empty folder.")
    if isinstance(pack, Path) and is_inside(os.path.realpath(folder), pack):
        raise ValueError(f"{folder} is inside the pack. Choose a folder outside it.")
    result, total = Unpacked(str(folder)), sum(split.samples for split in splits)
    folder = long_form(folder, room=_LONGEST_PART * _MOST_PARTS)
    existed = folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    told = {"classes": manifest.classes, "splits": [split.name for split in splits]}
    try:
        (folder / DESCRIPTION).write_text(json.dumps(told | {"finished": False}))
        progress(0, total)
        for split in splits:
            writer = _SplitWriter(found.reader(split), folder, result)
            writer.write(lambda: progress(result.samples, total))
        (folder / DESCRIPTION).write_text(json.dumps(told | {"finished": True}, indent=1) + "\n")
    except BaseException:
        for made in folder.iterdir():  # It was empty, so all of this is ours.
            shutil.rmtree(made) if made.is_dir() else made.unlink()
        if not existed:
            folder.rmdir()
        raise
    return result


def field_key(name: str) -> str:
    """A field's key in metadata.jsonl, where "file_name" is the image's, and "$type" a mark."""
    return "_" + name if name.lstrip("_") in _OWN_KEYS else name


def field_name(key: str) -> str:
    """Undo `field_key`."""
    return key[1:] if key.startswith("_") and key.lstrip("_") in _OWN_KEYS else key


class _SplitWriter:
    def __init__(self, reader: Reader, folder: Path, result: Unpacked) -> None:
        self._reader, self._folder, self._result = reader, folder / reader.split.name, result

    def write(self, advance: Callable[[], object]) -> None:
        reader = self._reader
        self._folder.mkdir(exist_ok=True)
        columns = [reader.column(field.name) for field in reader.split.fields]
        load = partial(self._load, columns)
        with (
            (self._folder / METADATA).open("x", encoding="ascii") as metadata,
            closing(_in_order(load, reader.split.samples, ahead=reader.is_remote)) as loaded,
        ):
            for sample, (name, (data, *values)) in enumerate(
                zip(reader.names(), loaded, strict=True)
            ):
                row: dict[str, Any] = {"file_name": self._write_image(sample, name, data)}
                label = int(reader.rows["label"][sample])
                if reader.split.labelled:
                    row["label"] = reader.classes[label] if label >= 0 else label
                for number, column in enumerate(columns):
                    value = parse(values[number])
                    row[field_key(column.name)] = self._json(value, f"{number}/{sample:08d}")
                metadata.write(json.dumps(row) + "\n")
                self._result.samples += 1
                advance()

    def _load(self, columns: Sequence[BaseColumn], sample: int) -> list[bytes]:
        """A sample's image file, and its fields' stored values."""
        if self._reader.rows["codec"][sample] == fmt.Codec.RAW:
            data = _png(self._reader.load_image(sample))
        else:
            data = self._reader.read(sample)
        return [data, *(column.read(np.array([sample]))[0] for column in columns)]

    def _write_image(self, sample: int, stored: str, data: bytes) -> str:
        suffixes = _suffixes(data)
        parts = [part for part in stored.split("/") if part not in ("", ".", "..")]
        parts = [_safe(part) for part in parts[-_MOST_PARTS:]] or ["_"]
        if not parts[-1].lower().endswith(suffixes):
            parts[-1] += suffixes[0]
        names = ["/".join(parts), "/".join([*parts[:-1], f"{sample}-{parts[-1]}"])]
        names += [f"{FIELD_FOLDER}/renamed/{sample:08d}{suffixes[0]}"]
        for name in names:
            try:
                self._create(name, data)
            except (OSError, UnicodeError) as error:
                is_other = isinstance(error, OSError) and not is_bad_name(
                    error, self._folder / name
                )
                if name is names[-1] or is_other:
                    raise
            else:
                break
        self._result.renamed += name not in (stored, stored + suffixes[0])
        return name

    def _json(self, value: Any, stem: str) -> Any:
        """Images and masks become files, which their line names."""
        if isinstance(value, str) and len(pieces := SURROGATE_SEAM.split(value)) > 1:
            return {TYPE_KEY: "str_pieces", "items": pieces}
        if isinstance(value, ImageFile):
            kind, data, suffix = "image_file", value.data, _suffixes(value.data)[0]
        elif not isinstance(value, Array) or value.kind != "mask" or value.details:
            return to_json(value)
        elif value.data.ndim == 2 and value.data.dtype == np.uint8 and value.data.size:
            kind, data, suffix = "mask_file", _png(Image.fromarray(value.data)), ".png"
        else:
            np.save(file := io.BytesIO(), value.data, allow_pickle=False)
            kind, data, suffix = "mask_file", file.getvalue(), ".npy"
        self._create(name := f"{FIELD_FOLDER}/{stem}{suffix}", data)
        return {TYPE_KEY: kind, "file_name": name}

    def _create(self, name: str, data: bytes) -> None:
        path = self._folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:  # Never over another sample, whatever the disk's case rules.
            self._result.bytes += file.write(data)


def _in_order(
    load: Callable[[int], list[bytes]], count: int, *, ahead: bool
) -> Generator[list[bytes], None, None]:
    """With `ahead`, many are loaded at once: from a bucket, each is a round trip."""
    if not ahead:
        yield from map(load, range(count))
        return
    pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE, "fastload-unpack")
    try:
        waiting = deque[Future[list[bytes]]]()
        for sample in range(count):
            waiting.append(pool.submit(load, sample))
            if len(waiting) > 2 * _REQUESTS_AT_ONCE:
                yield waiting.popleft().result()
        yield from (each.result() for each in waiting)
    finally:
        pool.shutdown(cancel_futures=True)


def _safe(part: str) -> str:
    part = _UNSAFE.sub("_", decode_name(encode_name(part)[-_LONGEST_PART:]))
    return "_" + part if part.lower() in _OWN_NAMES else part


def _suffixes(data: bytes) -> tuple[str, ...]:
    """The endings that fit an image file, the usual one first."""
    if data.startswith(b"\xff\xd8"):
        return _SUFFIXES["JPEG"]
    try:
        kind = str(Image.open(io.BytesIO(data)).format)
    except Image.DecompressionBombError:
        return (".png",)  # Pillow goes by the contents, so any image's ending will do.
    return _SUFFIXES.get(kind, (f".{kind.lower()}",))


def _png(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()
