"""Has a new Python process replace DataLoader as soon as it has imported torch.

It goes by the environment, so it also reaches the processes that a script starts: spawned workers,
and the ranks of torchrun, accelerate or Lightning.
"""

import json
import os
from pathlib import Path

from fastload._startup.sitecustomize import VARIABLE


def variables(*, exact: bool, decode: str, on_error: str) -> dict[str, str]:
    """What to add to the environment. Raises ValueError for keywords that no loader could take."""
    if decode not in (decoders := ("cpu", "cuda", "dali", "nvjpeg")):
        raise ValueError(f"decode={decode!r} is unknown: use one of {', '.join(decoders)}")
    if on_error not in ("raise", "skip"):
        raise ValueError(f"on_error must be 'raise' or 'skip', not {on_error!r}")
    if exact and decode != "cpu":
        raise ValueError(
            f"decode={decode!r} makes its own random draws, so it cannot give DataLoader's very "
            "bytes. Leave out either decode or exact"
        )
    folder, path = str(Path(__file__).parent), os.environ.get("PYTHONPATH")
    others = [each for each in path.split(os.pathsep) if each != folder] if path else []
    return {
        "PYTHONPATH": os.pathsep.join([folder, *others]),
        VARIABLE: json.dumps({"exact": exact, "decode": decode, "on_error": on_error}),
    }
