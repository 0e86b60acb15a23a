"""The saved state: its format, which is promised for good, and the check that it fits a loader."""

import base64
import json
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import DataLoader

from fastload._epoch.generators import Generators, States
from fastload._epoch.seeds import EpochSeed
from fastload._old_names import RenamedAttributes
from fastload._torch_private import index_sampler

VERSION = 1

_FROM_OLDER_RELEASE = (
    " This state is from a release that did not record the ranks: resume it on as many as before, "
    "and save again after a batch."
)
_SAMPLES_IN_FINGERPRINT = 64
_DATA_FACTS = ("dataset_length", "batch_size", "dataset_fingerprint")
# These may change between epochs, as they do when a job goes on with more GPUs.
_ORDER_FACTS = ("samplers", "generators", "batches_per_epoch")

# How an epoch was split among the ranks, by the names of the settings (stages.py).
Stage = dict[str, int]
_STAGE_FIELDS = ("stage", "earlier", "length")


class WorkerSettings(NamedTuple):
    """The settings that decide how often DataLoader draws when an epoch opens."""

    has_workers: bool
    persistent: bool


@dataclass
class EpochRecord:
    """How an epoch began, and how far it has come."""

    seed: EpochSeed
    # With workers DataLoader starts its sampler twice, and some samplers draw when started.
    starts_twice: bool
    opening: States
    # What the caller changed between iter() and the sampler's first batch. None before that batch.
    changes: States | None = None
    # Batches taken from the sampler; the engine holds those that are not yet delivered.
    taken: int = 0
    delivered: int = 0
    exhausted: bool = False
    first_checksum: int = 0
    checksum: int = 0
    # Older states lack these. After `earlier` stages, `length` is the batches in the present one.
    stage: Stage | None = None
    earlier: Sequence[Stage] = ()
    length: int | None = None

    @property
    def consumed_earlier(self) -> int:
        """The samples that each rank delivered before the present stage."""
        return sum(stage["consumed"] for stage in self.earlier)


@dataclass(frozen=True)
class State(RenamedAttributes):
    facts: dict[str, Any]
    rank: int
    workers: WorkerSettings
    # The generators at the save.
    now: States
    # The latest epoch, if there has been one.
    record: EpochRecord | None
    # How the generators were seeded when the run's first epoch began. Older states lack it.
    first_seeds: dict[str, int] | None = None

    @property
    def at_first_batch(self) -> States:
        return self.record.opening | (self.record.changes or {}) if self.record else {}

    @property
    def is_mid_epoch(self) -> bool:
        record = self.record
        if record is None or (record.exhausted and record.delivered == record.taken):
            return False
        length = record.length if record.earlier else self.facts["batches_per_epoch"]
        return bool(record.delivered != length)

    def to_dict(self) -> dict[str, Any]:
        """Always the same keys, and no tensor that a checkpointer might shard or move."""
        record = self.record and asdict(self.record)
        # Beside the record, where earlier releases pass over them.
        stages = record and {name: record.pop(name) for name in _STAGE_FIELDS}
        parts = {"habits": self.workers, "now": self.now, "ledger": record, "stages": stages}
        replay = json.dumps(parts | {"first_seeds": self.first_seeds})
        return {
            "version": VERSION,
            **self.facts,
            "rank": self.rank,
            "batches_delivered": self.record.delivered if self.record else 0,
            "replay": base64.b64encode(zlib.compress(replay.encode(), 1)).decode(),
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "State":
        if not isinstance(saved, Mapping) or not isinstance(saved.get("version"), int):
            raise ValueError("This is not a loader's state: pass what state_dict() returned.")
        if saved["version"] > VERSION:
            raise ValueError(
                f"The state has version {saved['version']}, and this fastload reads up to version "
                f"{VERSION}. Upgrade fastload."
            )
        try:
            replay = json.loads(zlib.decompress(base64.b64decode(saved["replay"])))
            record = replay["ledger"] and replay["ledger"] | (replay.get("stages") or {})
            return cls(
                {name: saved[name] for name in (*_DATA_FACTS, *_ORDER_FACTS)},
                saved["rank"],
                WorkerSettings(*replay["habits"]),
                replay["now"],
                record and EpochRecord(**{**record, "seed": EpochSeed(**record["seed"])}),
                replay.get("first_seeds"),
            )
        except (KeyError, TypeError, ValueError, zlib.error) as error:
            raise ValueError(
                f"The loader's state is damaged ({error!r}). Load an earlier checkpoint."
            ) from None

    def without(self, names: Collection[str]) -> "State":
        """A state that leaves these generators as it finds them."""

        def rest(states: States | None) -> States:
            return {name: text for name, text in (states or {}).items() if name not in names}

        record = self.record and replace(
            self.record, opening=rest(self.record.opening), changes=rest(self.record.changes)
        )
        return replace(self, now=rest(self.now), record=record)

    def has_samplers_of(self, generators: Generators) -> bool:
        """A custom sampler may not yet have made the one that it wraps."""
        saved, own = self.facts["samplers"].split(" of "), _kinds(generators)
        is_start = all(one == other for one, other in zip(saved, own, strict=False))
        return saved == own or (is_start and bool(generators.custom))

    def has_order_of(self, loader: DataLoader[Any], generators: Generators) -> bool:
        facts = self._comparable(loader, generators)
        return all(self.facts[name] == facts[name] for name in _ORDER_FACTS)

    def _comparable(self, loader: DataLoader[Any], generators: Generators) -> dict[str, Any]:
        """The loader's facts, without differences that are only a matter of what is made yet."""
        facts = facts_of(loader, generators)
        given = [f"{path}.generator" for path in generators.samplers.keys() - generators.custom]
        saved = self.facts["generators"].split(", ")
        if all((name in saved) == (name in generators.found) for name in ("generator", *given)):
            facts["generators"] = self.facts["generators"]
        if self.has_samplers_of(generators):
            facts["samplers"] = self.facts["samplers"]
        return facts

    def check_fits(self, loader: DataLoader[Any], generators: Generators) -> None:
        facts = self._comparable(loader, generators)
        for name in (*_DATA_FACTS, *(_ORDER_FACTS if self.is_mid_epoch else ())):
            saved, own = self.facts[name], facts[name]
            if saved != own and None not in (saved, own):
                raise self.misfit(name, saved, own)

    def misfit(self, name: str, saved: object, own: object) -> ValueError:
        """The error for a setting that differs from the saved one."""
        message = (
            f"The state was saved with {name}={saved!r}, but this loader has {name}={own!r}. "
            "Build the loader as it was, or leave its state out to begin a new epoch."
        )
        if name in ("batches_per_epoch", "num_replicas"):
            message += (
                " Within an epoch the number of ranks can change only if the state was saved "
                "with fastload.BlockShuffleSampler as the loader's own `sampler`."
            )
            if "BlockShuffleSampler" in self.facts["samplers"] and self.record:
                message += "" if self.record.stage else _FROM_OLDER_RELEASE
        return ValueError(message)


def facts_of(loader: DataLoader[Any], generators: Generators) -> dict[str, Any]:
    """What a state must agree with. A fact that cannot be found is None."""
    sampler = index_sampler(loader)
    batch_size = getattr(sampler, "batch_size", loader.batch_size)
    return {
        "dataset_length": _length(loader.dataset),
        "batch_size": batch_size if type(batch_size) is int else None,
        "dataset_fingerprint": _fingerprint(loader.dataset),
        "samplers": " of ".join(_kinds(generators)),
        "generators": ", ".join(sorted([*generators.numbers, *generators.found])),
        "batches_per_epoch": _length(sampler),
    }


def _kinds(generators: Generators) -> list[str]:
    return [type(each).__name__ for each in generators.samplers.values()]


def _length(items: Any) -> int | None:
    try:
        return len(items)
    except Exception:
        return None


def _fingerprint(dataset: Any) -> str | None:
    """A checksum over a spread of samples, from the listing alone."""
    # Imported here: it needs torchvision, and spawned workers import this module.
    from fastload._sources import recognise

    try:
        count = len(dataset)
        spread = np.linspace(0, count - 1, min(count, _SAMPLES_IN_FINGERPRINT)).astype(np.int64)
        marks = [
            share.source.identify(share.indices) for share in recognise(dataset).shares(spread)
        ]
    except Exception:  # Any other dataset could only be told by loading from it.
        return None
    return f"{zlib.crc32(ascii(marks).encode()):08x}"
