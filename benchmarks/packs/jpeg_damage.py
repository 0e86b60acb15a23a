"""How many padded JPEGs the packer keeps, and how many garbled ones it catches.

    python -m benchmarks.packs.jpeg_damage images/ --json results.json

Each JPEG in the folder is altered once in each way, at a seeded random place.
"""

import random
from collections import Counter, defaultdict
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.common.reporting import ResultsFile, print_and_save
from fastload import _core
from fastload._packer.jpeg_damage import find_damage


def alterations(data: bytes, rng: random.Random) -> dict[str, bytes]:
    end = data.rindex(b"\xff\xd9")
    at = rng.randrange((data.rindex(b"\xff\xda") + end) // 2, end - 64)

    def junk(length: int) -> bytes:
        return bytes(rng.randrange(255) for _ in range(length))  # No 255, which begins a marker.

    return {
        "sound: unchanged": data,
        "sound: 1 to 4,096 zeros before the end": data[:end]
        + bytes(rng.randint(1, 4096))
        + data[end:],
        "sound: 1 to 32 random bytes before the end": data[:end]
        + junk(rng.randint(1, 32))
        + data[end:],
        "sound: 33 to 4,096 random bytes before the end": data[:end]
        + junk(rng.randint(33, 4096))
        + data[end:],
        "damaged: cut": data[:at],
        "damaged: 4,096 bytes zeroed": data[:at]
        + bytes(min(4096, end - at))
        + data[min(at + 4096, end) :],
        "damaged: 64 random bytes": data[:at] + junk(64) + data[at + 64 :],
        "damaged: one flipped bit": data[:at]
        + bytes([data[at] ^ 1 << rng.randrange(8)])
        + data[at + 1 :],
    }


def main(
    folder: Annotated[Path, typer.Argument(help="A folder of sound JPEGs.")],
    results: ResultsFile = None,
) -> None:
    """Count, for each alteration, libjpeg's complaints and the packer's refusals."""
    rng = random.Random(0)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() in (".jpg", ".jpeg"):
            for name, data in alterations(path.read_bytes(), rng).items():
                complains, doubted = bool(_core.check_jpeg(data)), bool(find_damage(data))
                refused = bool(find_damage(data, any_junk=True))
                counts[name].update(files=1, libjpeg_complains=+complains, refused=+refused)
                counts[name].update(kept_with_a_note=+(doubted and not refused))
    print_and_save(counts, results)


if __name__ == "__main__":
    typer.run(main)
