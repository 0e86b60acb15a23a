"""Writes fastload/_core.pyi from the built extension. Run it after changing csrc/bindings/."""

import re
import subprocess
import sys
from pathlib import Path

from nanobind.stubgen import StubGen

from fastload import _core

STUB = Path(__file__).parents[1] / "fastload" / "_core.pyi"
PARTS = "Sequence[tuple[Program, Records, NDArray[int64]]]"
HEADER = f'''"""Types of the C++ extension. scripts/generate_stub.py writes this file."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from numpy import int64, uint8
from numpy.typing import NDArray

from fastload._recipe.op import Op
from fastload._storage.records import Records

# For each dataset in a batch: its program, its records, and each record's place in the batch.
_Parts: TypeAlias = {PARTS}
'''


class Generator(StubGen):
    def simplify_types(self, s: str) -> str:
        """Spell types as HEADER imports them. nanobind's own spelling changes between versions."""
        s = re.sub(r"ndarray\[dtype=(\w+)[^]]*]", r"NDArray[\1]", s)
        return re.sub(r"(\w+\.)+", "", s).replace(PARTS, "_Parts")


def generate() -> str:
    """The stub, not yet formatted."""
    generator = Generator(_core)
    generator.put(_core)
    # Shorter forms: a one-line docstring on one line, and a class with no members on one too.
    body = re.sub(r'(?m)^( +""")\n +(.+)\n +"""$', r'\1\2"""', generator.get())
    body = re.sub(r":\n +pass\b", ": ...", body)
    # ruff keeps blank lines between definitions, but adds those that it needs.
    return HEADER + re.sub(r"\n+", "\n", body)


if __name__ == "__main__":
    STUB.write_text(generate())
    subprocess.run([sys.executable, "-m", "ruff", "format", STUB], check=True)
