"""Sources that give their samples one after another, such as a Python iterable."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fastload._pack.report import Finding


class Sample(NamedTuple):
    """`name` may be empty, and `label` None."""

    split: str
    name: str
    image: Any
    label: Any
    fields: dict[str, Any]


@dataclass(frozen=True)
class Stream:
    """Samples in order. Whole numbers among their labels are positions in `classes`, if given."""

    samples: Iterator[Sample]
    root: str
    reading: str
    classes: list[str] | None = None
    total: int | None = None
    findings: list[Finding] = field(default_factory=list)


def read_dataset(dataset: Any) -> Stream:
    """An iterable, or anything with `__len__` and `__getitem__`."""
    kind = type(dataset)
    if isinstance(dataset, Mapping | bytes) or not (
        hasattr(kind, "__iter__") or hasattr(kind, "__getitem__")
    ):
        raise TypeError(
            f"Cannot pack a {kind.__name__}. Give a path, or a dataset or iterable of samples. Of "
            "a dict of splits, pack one, and append each other to 'out.lmdb/NAME'."
        )
    classes, total = _class_names(dataset), None
    items = dataset
    # Python's own iteration would wait for an IndexError, which many datasets never raise.
    if not hasattr(kind, "__iter__") and hasattr(kind, "__len__"):
        items = map(dataset.__getitem__, range(total := len(dataset)))
    samples = (_sample(number, item) for number, item in enumerate(items))
    return Stream(samples, "", f"The source is a Python {kind.__name__}.", classes, total)


def _class_names(dataset: Any) -> list[str] | None:
    """Those of a torchvision or Hugging Face dataset."""
    if hasattr(dataset, "indices") and hasattr(dataset, "dataset"):  # A Subset.
        return _class_names(dataset.dataset)
    features = getattr(dataset, "features", None)
    names = getattr(features.get("label"), "names", None) if isinstance(features, dict) else None
    if names is None and getattr(dataset, "target_transform", None) is None:
        names = getattr(dataset, "classes", None)
    is_usable = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return list(names) if is_usable and names else None


def _sample(number: int, item: Any) -> Sample:
    if isinstance(item, tuple) and hasattr(item, "_fields") and "image" in item._fields:
        item = dict(zip(item._fields, item, strict=True))
    if isinstance(item, tuple | list) and len(item) == 2:
        target = item[1] if isinstance(item[1], Mapping) else {"label": item[1]}
        if "image" in target:
            raise ValueError(f"The target of sample {number} has a field 'image'. Rename it.")
        item = {**target, "image": item[0]}
    if not isinstance(item, Mapping):
        raise ValueError(
            f"Sample {number} is a {type(item).__name__}. A sample is a dict with an 'image', or "
            "an (image, label) pair."
        )
    if "image" not in item:
        raise ValueError(f"Sample {number} has no field 'image', only {list(item)}.")
    fields = dict(item)
    image, label = fields.pop("image"), fields.pop("label", None)
    if isinstance(image, Mapping) and image.keys() == {"bytes", "path"}:  # Hugging Face's.
        image = image["bytes"] or image["path"]
    name = os.fsdecode(image) if isinstance(image, str | os.PathLike) else ""
    return Sample("", name, image, label, fields)
