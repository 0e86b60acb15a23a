"""Copies the image libraries into a Linux wheel, where no other copy can stand in for them.

    python scripts/repair_wheel.py WHEEL LIBRARY_FOLDER OUTPUT_FOLDER

auditwheel gives each library a file name of its own, but Linux binds calls by the function's name,
and prefers a library that was loaded globally. So the functions are renamed too. It needs the
packages auditwheel, patchelf and wheel.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

PREFIX = "fastload_"
# RHEL 8 has glibc 2.28.
NEWEST_GLIBC = 28


def run(*command: str | Path, **variables: str) -> None:
    subprocess.run(command, check=True, env=os.environ | variables, stdout=sys.stderr)


def defined_names(library: Path) -> set[str]:
    with library.open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
        # The absolute ones are the names of symbol versions.
        return {each.name for each in symbols if each["st_shndx"] not in ("SHN_UNDEF", "SHN_ABS")}


def rename_symbols(tree: Path, table: Path) -> None:
    libraries = list(tree.glob("fastload.libs/*"))
    names = {name for each in libraries for name in defined_names(each)} - {""}
    table.write_text("".join(f"{name} {PREFIX}{name}\n" for name in sorted(names)))
    for file in *libraries, *tree.glob("fastload/_core*.so"):
        run("patchelf", "--rename-dynamic-symbols", table, file)


def repair(wheel: Path, libraries: Path, output: Path) -> None:
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        # "auto", since auditwheel accepts no policy by name for another CPU than its own.
        arguments = "repair", "--plat", "auto", "--wheel-dir", work, wheel
        run("auditwheel", *arguments, LD_LIBRARY_PATH=str(libraries.resolve()))
        (repaired,) = work.glob("*.whl")
        glibcs = map(int, re.findall(r"manylinux_2_(\d+)", repaired.name))
        if min(glibcs, default=99) > NEWEST_GLIBC:
            sys.exit(f"{repaired.name} needs a newer system than manylinux_2_{NEWEST_GLIBC}")
        run("wheel", "unpack", "--dest", work / "tree", repaired)
        (tree,) = (work / "tree").iterdir()
        rename_symbols(tree, work / "names")
        run("wheel", "pack", "--dest-dir", output, tree)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    repair(*map(Path, sys.argv[1:]))
