"""On a machine with many cores and a GPU: scaling, packing, training and memory, within 150 s.

    python -m benchmarks.gpu.many_cores imagenet/ --json results.json

Each section of many_cores_sections.py has a process of its own, so that one's crash or hang costs
only its own figures. They all import torch at once, then wait, idle, for their turn. This process
never imports torch: it would take a share of the pages that the memory sections count.
"""

import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks.common.data import link_originals, pack_and_unpack
from benchmarks.common.decode_floor import build_floor
from fastload._diagnose.measure.scratch import scratch_folder

# In running order, with the share of the time that is kept for each. FastLoader's memory comes
# last, so that no waiting process shares the cost of its libraries.
SECTIONS = {
    "scaling": 0.08,
    "pack": 0.3,
    "training": 0.24,
    "memory_stock": 0.08,
    "memory_fastload": 0.04,
}


class Section:
    """The process that runs one section. It starts at once, and measures when told to."""

    def __init__(self, name: str, scratch: Path, tiny: bool) -> None:
        self.name = name
        self._results_file = scratch / f"{name}.json"
        module = "benchmarks.gpu.many_cores_sections"
        self._process = subprocess.Popen(
            [sys.executable, "-m", module, name, scratch, "tiny" if tiny else "full"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )

    def await_imports(self, deadline: float) -> None:
        select.select([self._process.stdout], [], [], max(deadline - time.monotonic(), 0))

    def run(self, deadline: float) -> dict[str, Any]:
        """Whatever the section had measured when it ended, failed or ran out of time."""
        with suppress(BrokenPipeError):
            self._process.stdin.write(b"go\n")
        try:
            status = self._process.wait(max(deadline - time.monotonic(), 0))
            trouble = {"failed": f"exit status {status}"} if status else {}
        except subprocess.TimeoutExpired:
            trouble = {"failed": "out of time"}
        self.close()
        if trouble:
            print(f"  failed: {trouble['failed']}", flush=True)
        saved = self._results_file.exists()
        return (json.loads(self._results_file.read_text()) if saved else {}) | trouble

    def close(self) -> None:
        if not self._process.stdin.closed:
            self._process.stdin.close()
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):  # Freeing GPU memory can delay the exit.
                self._process.wait(1)


def prepare(path: Path, scratch: Path, links: int) -> None:
    """Make what the sections read: a pack, its records as files, and a large folder of links."""
    originals = link_originals(path, 1000, scratch / "originals")
    pack_and_unpack(scratch / "originals", scratch / "pack.lmdb", scratch / "records", raw=False)
    targets = [file.readlink() for file in originals]
    for number in range(links):
        folder = scratch / "many" / str(number // 500)
        if number % 500 == 0:
            folder.mkdir(parents=True)
        (folder / f"{number}.jpg").symlink_to(targets[number % len(targets)])
    try:
        build_floor(scratch)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"libjpeg-turbo alone will not be timed: {error}", flush=True)


def main(
    path: Annotated[Path, typer.Argument(help="An ImageFolder of JPEGs.")],
    results_file: Annotated[Path, typer.Option("--json")],
    section: Annotated[list[str] | None, typer.Option(help=", ".join(SECTIONS))] = None,
    limit: Annotated[float, typer.Option(help="Seconds for the whole run.")] = 145,
    tiny: Annotated[bool, typer.Option(help="Only try the code, on any machine.")] = False,
) -> None:
    """Run each section, or those named, and save the results after each."""
    if unknown := set(section or []) - set(SECTIONS):
        raise typer.BadParameter(f"{min(unknown)} is not one of {', '.join(SECTIONS)}")
    began, results = time.monotonic(), {}
    results_file.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder() as scratch, ExitStack() as running:
        waiting = [Section(name, scratch, tiny) for name in SECTIONS if name in (section or [name])]
        for each in waiting:
            running.callback(each.close)
        prepare(path, scratch, 100 if tiny else 100_000)
        for each in waiting:
            each.await_imports(began + 0.27 * limit)
        while waiting:
            current = waiting.pop(0)
            print(f"{current.name}, at {time.monotonic() - began:.0f} s", flush=True)
            kept = sum(SECTIONS[each.name] for each in waiting)
            found = current.run(began + limit * (1 - kept))
            results |= found.pop("setting", {}) | {current.name: found}
            results_file.write_text(json.dumps(results, indent=1) + "\n")
    print(f"done at {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    typer.run(main)
