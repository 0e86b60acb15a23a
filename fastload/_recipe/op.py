"""The description of a native op. csrc/ops_*.cpp say what each name does."""

from dataclasses import dataclass, field

Argument = float | str | tuple[float, ...]


@dataclass(frozen=True)
class Op:
    """Plain data, so that it compares, and pickles for worker processes."""

    name: str
    arguments: dict[str, Argument] = field(default_factory=dict)
    children: tuple["Op", ...] = ()
