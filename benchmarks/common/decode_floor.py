"""Builds and runs decode_floor.cpp, which times libjpeg-turbo's decoding alone.

That time is the floor: no loader that leaves its decoding to the library can take less.
"""

import json
import os
import shlex
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def build_floor(folder: Path) -> Path:
    program, source = folder / "decode_floor", Path(__file__).with_suffix(".cpp")
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    flags = ["-std=c++17", "-O2", "-pthread"]
    subprocess.run([*compiler, *flags, source, "-ljpeg", "-o", program], check=True)
    return program


def run_floor(program: Path, files: Iterable[Path], threads: int, seconds: float) -> dict[str, Any]:
    listing = b"\n".join(map(os.fsencode, files))
    return json.loads(subprocess.check_output([program, str(threads), str(seconds)], input=listing))
