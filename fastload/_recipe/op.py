"""Describes an op, one operation of the core, as plain data. csrc/ops/ defines each name."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from fastload._errors import Unsupported

Argument = float | str | tuple[float, ...]


@dataclass(frozen=True)
class Op:
    """Holds no core object, so it can be compared, and pickled for worker processes."""

    name: str
    arguments: dict[str, Argument] = field(default_factory=dict)
    children: tuple["Op", ...] = ()


def sequence(*ops: Op) -> Op:
    return Op("sequence", children=ops)


NOTHING = sequence()


def sometimes(probability: float, *ops: Op) -> Op:
    if math.isnan(probability):
        raise Unsupported("has p=nan")
    return Op("sometimes", {"probability": float(probability)}, ops)


def choose(
    ops: Sequence[Op], weights: tuple[float, ...] = (), *, count: int = 1, repeats: bool = True
) -> Op:
    """Run `count` of the ops, drawn by weight. Without `repeats`, none is drawn twice."""
    if not ops or count > 1e8:
        raise Unsupported(f"draws {count} of {len(ops)} operations")
    odds = weights or (1.0,) * len(ops)
    return Op("choose", {"weights": odds, "count": count, "repeats": repeats}, tuple(ops))


def every_op(ops: Iterable[Op]) -> Iterator[Op]:
    """The ops and all their descendants."""
    for op in ops:
        yield op
        yield from every_op(op.children)
