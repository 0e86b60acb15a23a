"""What `FastLoader.stats()` returns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from fastload._errors import printable
from fastload._stats.blame import Site

STAGES = ("read", "decode", "transform", "copy")

# A loader for which the loop waits less than this share of its time keeps up.
_NEGLIGIBLE_WAIT = 0.05
_NOT_NUMBERS = ("engine", "python_time", "early_pixels")
_LINES_PRINTED = 6


class PythonTime(NamedTuple):
    """A line that takes time, and the call on it that does, if that is known."""

    function: str
    file: str
    line: int
    call: str
    share: float
    seconds_per_batch: float

    def __str__(self) -> str:
        return (
            f"{self.share:.0%} ({self.seconds_per_batch * 1e3:,.1f} ms a batch) {Site(*self[:4])}"
        )


class EarlyPixels(NamedTuple):
    """A line whose call needed real pixels while they were still deferred."""

    function: str
    file: str
    line: int
    call: str
    images_per_batch: float

    def __str__(self) -> str:
        return f"{round(self.images_per_batch, 1):g} images a batch for {Site(*self[:4])}"


@dataclass(frozen=True, eq=False)
class Stats(Mapping[str, float]):
    """As a mapping it holds the fields that are numbers, ready for a logger."""

    engine: str | None
    workers: int
    batches: int
    samples: int
    seconds: float
    samples_per_second: float
    wait_seconds: float
    wait_fraction: float
    read_seconds: float
    decode_seconds: float
    transform_seconds: float
    copy_seconds: float
    bytes_read: int
    ring_bytes: int
    ring_bytes_in_use: int
    skipped: int
    bytes_fetched: int = 0
    cache_hits: int = 0
    cache_misses: int = 0
    network_wait_seconds: float = 0.0
    # From the batches that were sampled, the largest first.
    python_time: tuple[PythonTime, ...] = ()
    early_pixels: tuple[EarlyPixels, ...] = ()

    @property
    def verdict(self) -> str | None:
        """What limits the loop: "model", "network" or one of `STAGES`. None before any batch."""
        if not self.batches:
            return None
        if self.wait_fraction < _NEGLIGIBLE_WAIT:
            return "model"
        if self.network_wait_seconds > self.wait_seconds / 2:
            return "network"
        seconds = {stage: self[f"{stage}_seconds"] for stage in STAGES}
        return max(seconds, key=seconds.__getitem__)

    def __iter__(self) -> Iterator[str]:
        return (field.name for field in fields(self) if field.name not in _NOT_NUMBERS)

    def __len__(self) -> int:
        return len(fields(self)) - len(_NOT_NUMBERS)

    def __getitem__(self, name: str) -> Any:
        if name not in list(self):
            raise KeyError(name)
        return getattr(self, name)

    def __str__(self) -> str:
        if self.engine is None:
            return "no batches yet"
        rows = {
            "engine": f"{self.engine}, {self.workers} at work" if self.workers else self.engine,
            "speed": f"{self.samples_per_second:,.0f} samples/s ({self.samples:,} samples in "
            f"{self.batches:,} batches, {self.seconds:,.2f} s)",
            "waiting": f"{self.wait_fraction:.1%} of the loop's time ({self.wait_seconds:,.2f} s)",
            "stages": ", ".join(f"{each} {self[f'{each}_seconds']:,.2f} s" for each in STAGES),
            "read": f"{self.bytes_read / 1e6:,.1f} MB",
            "ring": f"{self.ring_bytes_in_use / 1e6:,.1f} of {self.ring_bytes / 1e6:,.1f} MB used",
            "skipped": f"{self.skipped:,}",
        }
        if self.bytes_fetched or self.cache_hits or self.cache_misses:
            rows["network"] = (
                f"{self.bytes_fetched / 1e6:,.1f} MB fetched, {self.cache_hits:,} cache hits, "
                f"{self.cache_misses:,} misses, {self.network_wait_seconds:,.2f} s of waiting"
            )
        if self.verdict == "model":
            rows["verdict"] = "the loader keeps up"
        elif self.verdict is not None:
            limit = "network" if self.verdict == "network" else f"{self.verdict} stage"
            rows["verdict"] = f"the {limit} limits the speed"
        for name, found in ("python", self.python_time), ("early", self.early_pixels):
            if found:
                lines = (printable(str(each)) for each in found[:_LINES_PRINTED])
                rows[name] = f"\n{'':9}".join(lines)
        return "\n".join(f"{name + ':':9}{text}" for name, text in rows.items())
