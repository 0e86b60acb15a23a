"""The seed from which the core makes an epoch's random draws."""

import hashlib
import os
from dataclasses import dataclass

import torch
import torch.distributed as dist


@dataclass(frozen=True)
class EpochSeed:
    """What the random ops of an epoch depend on."""

    base: int
    # Persistent workers keep their base seed, so their later epochs are told apart by this count.
    passes_since_drawn: int = 0

    @classmethod
    def draw(cls, generator: torch.Generator | None) -> "EpochSeed":
        """As DataLoader draws its workers' base seed."""
        return cls(int(torch.empty((), dtype=torch.int64).random_(generator=generator)))

    def key(self) -> int:
        """The core's key. Ranks differ even when they were seeded alike."""
        text = f"{self.base} {self.passes_since_drawn} {current_rank()}"
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def current_rank() -> int:
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank()
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() else 0
