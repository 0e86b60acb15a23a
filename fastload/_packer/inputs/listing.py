"""What every reader of a source gives the packer: classes, and each split's samples in order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fastload._pack import format as fmt
from fastload._pack.report import Finding
from fastload._platform.paths import is_allowed_name

MAX_FILE_BYTES = 1 << 30
MAX_FIELDS = 1024

# A field's stored bytes, or a function that loads its value when its sample is converted.
Value = bytes | Callable[[], Any]


class Store(Protocol):
    """Holds the images of a split that is not one file a sample."""

    def load(self, position: int) -> Any:
        """An image file's bytes, RGB pixels or a finished record. Raises if it is unreadable."""

    def file_of(self, position: int) -> str:
        """The file whose change means that the sample may have changed, if there is one."""


@dataclass(frozen=True)
class SourceSplit:
    """A split's samples in order. Each is the file `root + name`, unless a `store` holds it."""

    name: str
    root: str
    files: list[str]
    labels: NDArray[np.int32]
    labelled: bool
    for_evaluation: bool
    store: Store | None = None
    fields: Sequence[str] = ()
    values: Callable[[int], Sequence[Value]] = lambda position: ()  # One for each field.
    # A hash of whatever a change of the files' sizes and times would not show.
    digest: str = ""
    is_converted: bool = False  # Whether `store` gives finished records, fields and all.
    # For an append: the label and checksums of each sample whose path the pack already has.
    packed: dict[int, tuple[int, ...]] = field(default_factory=dict)

    def path(self, position: int) -> str:
        """A sample's path."""
        return self.root + self.files[position]

    def file_of(self, position: int) -> str:
        """The file that holds a sample."""
        return self.store.file_of(position) if self.store else self.path(position)


@dataclass(frozen=True)
class SourceListing:
    """Everything that a pack will hold. `reading` says, in sentences, how it was understood."""

    classes: list[str]
    splits: list[SourceSplit]
    findings: list[Finding]
    reading: list[str] = field(default_factory=list)
    # Whether the source has only numbers for its classes, which are then named "0", "1" and so on.
    is_numbered: bool = False


def check_split_name(name: str) -> str:
    """Refuse a name from a user's file that could not be a folder beside the pack's own files."""
    is_ours = name in (fmt.MANIFEST, fmt.REPORT) or fmt.LATER_REPORT.fullmatch(name)
    is_allowed = fmt.can_name_a_split(name) and is_allowed_name(name) and "\\" not in name
    if is_ours or not is_allowed or len(name) > 60:
        raise ValueError(f"{name[:80]!r} cannot name a split, which becomes a folder. Rename it.")
    return name


def unique_names(names: list[str], taken: Sequence[str] = ()) -> list[str]:
    """The names, with #2, #3 and so on after each that is `taken` or came earlier."""
    counts, unique = dict.fromkeys(taken, 1), []
    for name in names:
        chosen = name
        while chosen in counts:
            counts[name] += 1
            chosen = f"{name}#{counts[name]}"
        counts[chosen] = 1
        unique.append(chosen)
    return unique
