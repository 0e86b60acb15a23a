"""The saved state: its format, which is promised for good, and the check that it fits a loader."""

import base64
import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import DataLoader

from fastload._epoch.generators import Dice, Snapshot
from fastload._epoch.index_stream import Ledger
from fastload._epoch.seeds import EpochSeed
from fastload._sources import recognise
from fastload._torch_private import index_sampler

VERSION = 1

_SAMPLES_IN_FINGERPRINT = 64
_DATA_FACTS = ("dataset_length", "batch_size", "dataset_fingerprint")
# These may change between epochs, as they do when a job goes on with more GPUs.
_ORDER_FACTS = ("samplers", "generators", "batches_per_epoch")


class Habits(NamedTuple):
    """The settings that decide how often DataLoader draws when an epoch opens."""

    has_workers: bool
    persistent: bool


@dataclass(frozen=True)
class State:
    facts: dict[str, Any]
    rank: int
    habits: Habits
    now: Snapshot
    # The latest epoch, if there has been one.
    ledger: Ledger | None

    @property
    def is_mid_epoch(self) -> bool:
        ledger = self.ledger
        if ledger is None or (ledger.exhausted and ledger.delivered == ledger.taken):
            return False
        return bool(ledger.delivered != self.facts["batches_per_epoch"])

    def to_dict(self) -> dict[str, Any]:
        """Always the same keys, and no tensor that a checkpointer might shard or move."""
        ledger = self.ledger and asdict(self.ledger)
        replay = json.dumps({"habits": self.habits, "now": self.now, "ledger": ledger})
        return {
            "version": VERSION,
            **self.facts,
            "rank": self.rank,
            "batches_delivered": self.ledger.delivered if self.ledger else 0,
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
            ledger = replay["ledger"]
            return cls(
                {name: saved[name] for name in (*_DATA_FACTS, *_ORDER_FACTS)},
                saved["rank"],
                Habits(*replay["habits"]),
                replay["now"],
                ledger and Ledger(**{**ledger, "seed": EpochSeed(**ledger["seed"])}),
            )
        except (KeyError, TypeError, ValueError, zlib.error) as error:
            raise ValueError(
                f"The loader's state is damaged ({error!r}). Load an earlier checkpoint."
            ) from None

    def has_order_of(self, facts: dict[str, Any]) -> bool:
        return all(self.facts[name] == facts[name] for name in _ORDER_FACTS)

    def check_fits(self, facts: dict[str, Any]) -> None:
        for name in (*_DATA_FACTS, *(_ORDER_FACTS if self.is_mid_epoch else ())):
            saved, own = self.facts[name], facts[name]
            if saved != own and None not in (saved, own):
                raise ValueError(
                    f"The state was saved with {name}={saved!r}, but this loader has "
                    f"{name}={own!r}. Build the loader as it was, or leave its state out to begin "
                    "a new epoch."
                )


def facts_of(loader: DataLoader[Any], dice: Dice) -> dict[str, Any]:
    """What a state must agree with. A fact that cannot be found is None."""
    sampler = index_sampler(loader)
    batch_size = getattr(sampler, "batch_size", loader.batch_size)
    return {
        "dataset_length": _length(loader.dataset),
        "batch_size": batch_size if type(batch_size) is int else None,
        "dataset_fingerprint": _fingerprint(loader.dataset),
        "samplers": " of ".join(dice.kinds),
        "generators": ", ".join(dice.names),
        "batches_per_epoch": _length(sampler),
    }


def _length(items: Any) -> int | None:
    try:
        return len(items)
    except Exception:
        return None


def _fingerprint(dataset: Any) -> str | None:
    """A checksum over a spread of samples, from the listing alone."""
    try:
        count = len(dataset)
        spread = np.linspace(0, count - 1, min(count, _SAMPLES_IN_FINGERPRINT)).astype(np.int64)
        marks = [
            share.source.identify(share.indices) for share in recognise(dataset).shares(spread)
        ]
    except Exception:  # Any other dataset could only be told by loading from it.
        return None
    return f"{zlib.crc32(ascii(marks).encode()):08x}"
