"""The settings that decide a pack's contents, and their allowed values."""

from dataclasses import dataclass

SUBSAMPLINGS = ("444", "422", "420")
MIN_SHARD_SIZE = 1 << 16
MAX_SHARD_SIZE = 1 << 40


@dataclass(frozen=True)
class PackSettings:
    """The arguments of `pack` that the manifest records."""

    size: int | None
    quality: int
    subsampling: str
    raw: bool
    keep_eval: bool
    shard_size: int
    shuffle: bool
    apply_exif: bool

    def __post_init__(self) -> None:
        if self.size is not None:
            check_range("size", self.size, 1, 65500)
        check_range("quality", self.quality, 1, 100)
        check_range("shard size, in bytes,", self.shard_size, MIN_SHARD_SIZE, MAX_SHARD_SIZE)
        if self.subsampling not in SUBSAMPLINGS:
            raise ValueError(
                f"The subsampling must be one of {SUBSAMPLINGS}, not {self.subsampling!r}."
            )


def check_range(name: str, value: object, low: int, high: int) -> None:
    """Refuse anything but a whole number from `low` to `high`."""
    if type(value) is not int or not low <= value <= high:
        raise ValueError(f"The {name} must be a whole number from {low} to {high}, not {value!r}.")
