"""Convert a stream's samples into the scratch file, from which they can be stored shuffled."""

import hashlib
import io
import operator
import os
from array import array
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from fastload._pack import format as fmt
from fastload._pack import values
from fastload._pack.report import Finding
from fastload._packer.convert import Record, convert_image
from fastload._packer.field_values import FieldKinds, encode_value, fit_to_image, unread_bytes
from fastload._packer.inputs.classes import Label, number_labels
from fastload._packer.inputs.listing import MAX_FIELDS, SourceListing, SourceSplit, unique_names
from fastload._packer.inputs.options import ReadOptions
from fastload._packer.inputs.scan import check_size, read_file
from fastload._packer.inputs.scratch import Scratch
from fastload._packer.inputs.split_names import is_for_evaluation
from fastload._packer.inputs.stream import Sample, Stream
from fastload._packer.runner import strict_error
from fastload._packer.settings import PackSettings

_SAMPLES_AHEAD_A_THREAD = 4
_NUMBERS = 6  # Kept for each sample: the record's offset, length, checksum, width, height, codec.


class Spooling(NamedTuple):
    """How to convert a stream. `settings` takes a split's name and whether it is for evaluation."""

    scratch: Scratch
    settings: Callable[[str, bool], PackSettings]
    threads: int
    strict: bool
    first_number: int  # Names the first sample that has no name.
    progress: Callable[[int, int], object]


def spool(stream: Stream, options: ReadOptions, how: Spooling) -> SourceListing:
    """Read a stream once. Only an index of its samples stays in memory."""
    splits: dict[str, _Spooled] = defaultdict(lambda: _Spooled(how.scratch))
    ahead: deque[tuple[_Spooled, str, Future[Record | str]]] = deque()

    def store_oldest() -> None:
        split, path, future = ahead.popleft()
        if isinstance(outcome := future.result(), str) and how.strict:
            raise strict_error(path, outcome)
        split.add(outcome)

    pool = ThreadPoolExecutor(how.threads, "fastload-pack")
    try:
        for number, sample in enumerate(stream.samples):
            split = splits[sample.split]
            name = sample.name.replace("\0", "_") or f"sample-{how.first_number + number:08d}"
            where = f"sample {number}" + (f" ({stream.root}{name})" if sample.name else "")
            if not split.names:
                split.settings = how.settings(
                    sample.split, is_for_evaluation(sample.split, stream.root)
                )
                split.begin(sample, options, where)
            split.names.append(name)
            # The dataset may reuse its buffers, so everything is copied before the next sample.
            load, encoded = _image_loader(sample.image, where), split.take(sample, where)
            ahead.append(
                (split, stream.root + name, pool.submit(split.convert, load, encoded, where))
            )
            if len(ahead) > how.threads * _SAMPLES_AHEAD_A_THREAD:
                store_oldest()
            if stream.total:
                how.progress(min(number + 1, stream.total), stream.total)
        while ahead:
            store_oldest()
    finally:
        pool.shutdown(cancel_futures=True)
    if not splits:
        raise ValueError("The source has no samples.")
    classes, labels, is_numbered = number_labels(
        {n: s.labels for n, s in splits.items()}, stream.classes
    )
    if is_numbered and stream.classes:
        reason = (
            f"its {len(stream.classes):,} class names, such as {stream.classes[0]!r}, are left "
            f"out, since the label {len(classes) - 1} has none; the classes are named by number. "
            "To keep the names, give one for each label from 0"
        )
        stream.findings.append(Finding("note", stream.root or "The source", reason))
    listed = [
        SourceSplit(
            *(name, stream.root, unique_names(split.names), labels[name]),
            labelled=bool((labels[name] != fmt.NO_LABEL).any()),
            for_evaluation=is_for_evaluation(name, stream.root),
            store=split,
            fields=split.fields,
            digest=split.digest.hexdigest(),
            is_converted=True,
        )
        for name, split in sorted(splits.items())
    ]
    return SourceListing(classes, listed, stream.findings, [stream.reading], is_numbered)


class _Spooled:
    """One split's records, each followed in the scratch file by its fields' values."""

    settings: PackSettings

    def __init__(self, scratch: Scratch) -> None:
        self.names: list[str] = []
        self.labels: list[Label] = []
        self.fields: list[str] = []
        self.digest = hashlib.sha256()
        self._scratch, self._numbers = scratch, array("q")
        self._skipped: dict[int, str] = {}
        self._remarks: dict[int, tuple[str, str]] = {}
        self._same_labels: dict[Label, Label] = {}  # One object for each class.

    def begin(self, first: Sample, options: ReadOptions, where: str) -> None:
        """The first sample says which fields there are."""
        if wrong := [name for name in first.fields if not (isinstance(name, str) and name)]:
            raise ValueError(f"{wrong[0]!r} cannot name a field of {where}. Use a string.")
        self.fields = options.choose_fields(list(first.fields), where)
        for name in self.fields:
            _refuse_halves(name, f"The name of the field {name!r} of {where}")
        if len(self.fields) > MAX_FIELDS:
            raise ValueError(
                f"There are {len(self.fields):,} fields in {where}, over the limit "
                f"of {MAX_FIELDS:,}. Put them in one array."
            )
        self._takes_all, self._has_labels = options.fields is None, first.label is not None
        self._first, self._kinds = where, FieldKinds(self.fields)

    def take(self, sample: Sample, where: str) -> list[bytes]:
        """Note a sample's label, and return its fields' bytes."""
        missing = [name for name in self.fields if name not in sample.fields]
        extra = list(sample.fields.keys() - self.fields) if self._takes_all else []
        if (sample.label is not None) != self._has_labels:
            (missing if self._has_labels else extra).append("label")
        if missing or extra:
            lacking, having = (where, self._first) if missing else (self._first, where)
            raise ValueError(
                f"The field {(missing or extra)[0]!r} is missing from {lacking}, though {having} "
                "has it. Give every sample the same keys."
            )
        label = _label(sample.label, where)
        self.labels.append(self._same_labels.setdefault(label, label))
        encoded = [encode_value(sample.fields[name], name, where) for name in self.fields]
        self._kinds.add([data[0] for data in encoded], lambda: where)
        return encoded

    def convert(self, load: Callable[[], Any], encoded: list[bytes], where: str) -> Record | str:
        outcome = convert_image(load, where, self.settings)
        if isinstance(outcome, str):
            return outcome
        return fit_to_image(outcome, self.fields, encoded, where)

    def add(self, outcome: Record | str) -> None:
        position = len(self._numbers) // (_NUMBERS + len(self.fields))
        if isinstance(outcome, str):
            self._skipped[position] = outcome
            self._numbers.extend([0] * (_NUMBERS + len(self.fields)))
            self.digest.update(b"skipped")
            return
        if outcome.remark:
            self._remarks[position] = outcome.remark
        offset = self._scratch.add((outcome.data, *outcome.values))
        self._numbers.extend((offset, len(outcome.data), *outcome[1:5], *map(len, outcome.values)))
        self.digest.update(repr(outcome.checksums()).encode())

    def load(self, position: int) -> Record:
        if position in self._skipped:
            raise ValueError(self._skipped[position])
        step = _NUMBERS + len(self.fields)
        offset, length, checksum, width, height, codec, *lengths = self._numbers[
            position * step : (position + 1) * step
        ]
        file = io.BytesIO(self._scratch.read(offset, length + sum(lengths)))
        data, *found = map(file.read, (length, *lengths))
        remark = self._remarks.get(position)
        return Record(data, checksum, width, height, fmt.Codec(codec), remark, tuple(found))

    def file_of(self, position: int) -> str:
        return ""  # The digest covers every byte.


def _refuse_halves(name: str, subject: str) -> None:
    """Names are kept in the manifest's JSON."""
    if values.SURROGATE_SEAM.search(name):
        raise ValueError(
            f"{subject} has two surrogate halves side by side, which JSON would join. Join them."
        )


def _label(label: Any, where: str) -> Label:
    if label is None or isinstance(label, str):
        _refuse_halves(label or "", f"The field 'label' of {where}")
        return label if label is None else str.__str__(label)
    try:
        number = operator.index(label.item() if getattr(label, "ndim", None) == 0 else label)
    except TypeError:
        number = None
    if number is None or not fmt.NO_LABEL <= number < fmt.MAX_CLASSES:
        raise ValueError(
            f"The field 'label' of {where} is {label!r:.60}, but a label is a name, or a whole "
            f"number from -1 to {fmt.MAX_CLASSES:,}. Give other targets another key, as in "
            "{'image': image, 'target': value}."
        )
    return number


def _image_loader(image: Any, where: str) -> Callable[[], Any]:
    """A function that gives the image's file or its RGB pixels, as they are now."""
    if isinstance(image, str | os.PathLike):
        return partial(read_file, os.path.abspath(image))  # noqa: PTH100
    if isinstance(image, bytes | bytearray | memoryview):
        check_size(len(image))
        return partial(bytes, bytes(image))
    if isinstance(image, Image.Image):
        if data := unread_bytes(image):
            return partial(bytes, data)
        try:
            return partial(lambda copy: copy, image.copy())
        except Exception as error:  # Pillow's decoders raise nearly every type.
            return partial(_raise, error)
    try:
        found = values.as_array(image)
    except ValueError:
        found = None
    pixels = found.data if found else None
    if found and pixels is not None and pixels.dtype == np.uint8 and pixels.size:
        if (
            pixels.ndim == 3
            and pixels.shape[0] in (1, 3, 4)
            and (found.kind == "tensor" or pixels.shape[2] not in (1, 3, 4))
        ):
            pixels = pixels.transpose(1, 2, 0)
        if pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4)):
            planes = np.atleast_3d(pixels)
            return partial(
                np.ascontiguousarray, planes[..., [0, 0, 0] if planes.shape[2] == 1 else [0, 1, 2]]
            )
    what = (
        type(image).__name__ if pixels is None else f"{pixels.dtype} array of shape {pixels.shape}"
    )
    raise ValueError(
        f"The field 'image' of {where} is a {what}. Give a PIL image, a path, a file's bytes, or "
        "a uint8 array of 1, 3 or 4 channels. Pack a dataset without its transform."
    )


def _raise(error: Exception) -> None:
    raise error
