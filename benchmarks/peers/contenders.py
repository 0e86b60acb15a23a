"""The loaders to compare, called contenders, and the process in which each one runs."""

import json
import os
import pickle
import select
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from benchmarks.common.decode_floor import build_floor, run_floor
from benchmarks.peers.check import check_batch
from benchmarks.peers.job import Job

_PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Contender:
    """`loader` names a function of loaders.py, and `package` the distribution that it needs."""

    title: str
    loader: str = ""
    package: str = ""
    reads_raw: bool = False


CONTENDERS = {
    "fastload": Contender("FastLoader", "fastloader", reads_raw=True),
    "stock": Contender("DataLoader, Pillow", "stock", "pillow"),
    "pillow-simd": Contender("DataLoader, Pillow-SIMD", "stock", "pillow-simd"),
    "decode-jpeg": Contender("DataLoader, decode_jpeg", "stock_v2", "torchvision"),
    "dali": Contender("DALI on the CPU", "dali", "nvidia-dali-cuda130"),
    "ffcv": Contender("FFCV", "ffcv", "ffcv", reads_raw=True),
    "turboloader": Contender("TurboLoader", "turboloader", "turboloader"),
    "spdl": Contender("SPDL", "spdl", "spdl"),
    "floor": Contender("libjpeg-turbo, decode only"),
}


class ContenderError(Exception):
    """One contender cannot go on. The others can."""


def is_installed(name: str, folders: Path) -> bool:
    """In its own folder, or else in the active environment."""
    package = CONTENDERS[name].package
    return (
        not package or (folders / name / "installed").exists() or any(distributions(name=package))
    )


def _environment(folder: Path) -> dict[str, str]:
    additions = {"PYTHONPATH": [Path(__file__).parents[2]]}
    if (folder / "installed").exists():
        additions["PYTHONPATH"].insert(0, folder / "python")
        if (libraries := folder / "native" / "lib").exists():
            additions["LD_LIBRARY_PATH"] = [libraries]
    environment = dict(os.environ)
    for name, paths in additions.items():
        environment[name] = os.pathsep.join(map(str, filter(None, [*paths, os.getenv(name)])))
    return environment


class LoaderProcess:
    """A loader in a process group that is frozen between turns, so it cannot prefetch or spin."""

    def __init__(self, name: str, job: Job, folders: Path) -> None:
        self._job = job
        contender = CONTENDERS[name]
        (job.scratch / "job.pickle").write_bytes(pickle.dumps(job))
        arguments = [job.scratch, contender.loader, contender.package]
        with (job.scratch / "log").open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.peers.serve", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                env=_environment(folders / name),
                # A new group but not a new session: if we are killed, the kernel sends it SIGHUP.
                preexec_fn=os.setpgrp,
            )

    def ready(self) -> dict[str, Any]:
        facts = self._reply()
        try:
            return facts | {"check": check_batch(self._job)}
        except ValueError as error:
            raise ContenderError(f"wrong batch: {error}") from error

    def take_turn(self, seconds: float) -> dict[str, Any]:
        self._signal(signal.SIGCONT)
        with suppress(BrokenPipeError):  # If it has died, _reply() prints its log.
            self._process.stdin.write(f"{seconds}\n".encode())
        return self._reply()

    def close(self) -> None:
        if self._process.returncode is None:
            self._signal(signal.SIGKILL)
            self._process.wait()

    def _reply(self) -> dict[str, Any]:
        if not select.select([self._process.stdout], [], [], _PATIENCE_SECONDS)[0]:
            raise ContenderError("no answer")
        if not (line := self._process.stdout.readline()):
            print((self._job.scratch / "log").read_text(errors="replace")[-2000:], file=sys.stderr)
            raise ContenderError("its process failed")
        self._signal(signal.SIGSTOP)
        return json.loads(line)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)


class FloorProcess:
    """libjpeg-turbo's decoding alone. It starts in milliseconds, so each turn is a new process."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def ready(self) -> dict[str, Any]:
        try:
            self._program = build_floor(self._job.scratch)
        except (OSError, subprocess.CalledProcessError) as error:
            raise ContenderError("it needs a C++ compiler and libjpeg-turbo's headers") from error
        trial = self.take_turn(0.3)
        return {"version": trial["version"], "check": {"mean_area": trial["mean_area"]}}

    def take_turn(self, seconds: float) -> dict[str, Any]:
        return run_floor(self._program, self._job.files, self._job.cores, seconds)

    def close(self) -> None:
        """Nothing outlives a turn."""
