"""A dataset and its transforms in compiled form: what the decoding engines work from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._engines.native.collate import seeded
from fastload._epoch.seeds import EpochSeed
from fastload._errors import naming
from fastload._recipe.compiler import Compiled
from fastload._recipe.recipe import Recipe
from fastload._sources import Node, Share, Source
from fastload._storage.records import Records

Result = TypeVar("Result")


@dataclass(frozen=True)
class Pipeline:
    root: Node
    compiled: dict[Source, Compiled]
    # About what fraction of the samples only Pillow decodes.
    foreign_share: float

    @property
    def recipes(self) -> list[Recipe]:
        return [each.recipe for each in self.compiled.values()]


def targets_of(shares: list[Share], key: int, position: int) -> list[Any]:
    """A batch's labels, in its order. A `target_transform` draws from generators of its own."""
    if all(share.source.dataset.target_transform is None for share in shares):
        return _in_order(shares)
    with seeded(EpochSeed(~key, position).key()):
        return _in_order(shares)


def _in_order(shares: list[Share]) -> list[Any]:
    if len(shares) == 1:
        return shares[0].source.targets(shares[0].indices)
    by_place: dict[int, Any] = {}
    for source, indices, places in shares:
        by_place.update(zip(places.tolist(), source.targets(indices), strict=True))
    return [by_place[place] for place in range(len(by_place))]


def sample_at(shares: list[Share], place: int) -> tuple[Source, int]:
    """The source and the index behind one place in a batch."""
    share = next(share for share in shares if place in share.places)
    return share.source, int(share.indices[share.places == place][0])


def with_sample(
    source: Source, index: int, work: Callable[[Records | NDArray[np.uint8]], Result]
) -> Result:
    """Call `work` on a sample's record, or on Pillow's pixels if the core refuses that.

    Any error names the sample's file.
    """
    try:
        return work(source.locate(np.array([index], np.int64)))
    except _core.Refusal:
        pass
    try:
        return work(np.atleast_3d(np.asarray(source.load_image(index))))
    except _core.Refusal as refusal:
        raise ValueError(f"{source.describe(index)!r}: {refusal}") from None
    except Exception as error:
        raise naming(source.describe(index), error)  # noqa: B904 (`naming` sets the cause)
