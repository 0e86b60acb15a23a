"""How many cores and how much memory this process may use: often less than it can see."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
# Set by torchrun, Open MPI, and MPICH or Intel MPI.
_LOCAL_RANK_COUNTS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")


def usable_cores() -> int:
    """The cores that the affinity mask and any cgroup quota allow."""
    return max(1, math.ceil(min(_allowed_cores(), _cgroup_quota())))


def core_share() -> int:
    """This process's fair share of the cores, when several ranks run on the machine."""
    ranks = _number_in(*_LOCAL_RANK_COUNTS)
    if ranks is None and (per_task := _number_in("SLURM_CPUS_PER_TASK")) and _is_slurm_rank():
        return min(per_task, usable_cores())
    ranks = ranks or _guess_local_ranks()
    # A launcher may have bound each rank, or each group of ranks, to some of its own cores.
    machine = max(_allowed_cores(), _launcher_cores())
    return max(1, math.floor(min(usable_cores(), machine / ranks, _cgroup_quota() / ranks)))


def cgroup_memory_limits() -> Iterator[int]:
    """The limits, in bytes, on this process's cgroups and those above them."""
    for _, group in _cgroups():
        for file in (group / "memory.max", "memory" / group / "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # No such controller here, or the limit is "max".
                yield int((_CGROUP_ROOT / file).read_text())


def _number_in(*variables: str) -> int | None:
    values = (os.environ.get(name, "") for name in variables)
    return next((int(value) for value in values if value.isdecimal() and int(value)), None)


def _is_slurm_rank() -> bool:
    """Whether srun started the ranks, and not one task that then started them itself."""
    return (_number_in("SLURM_NTASKS") or 1) > 1


def _guess_local_ranks() -> int:
    """Assume one rank a GPU: Lightning and `torch.multiprocessing.spawn` set no variable."""
    torch = sys.modules.get("torch")
    if not (torch and torch.distributed.is_available() and torch.distributed.is_initialized()):
        return 1
    ranks: int = torch.distributed.get_world_size()
    return min(ranks, torch.cuda.device_count() or ranks)


def _allowed_cores(pid: int = 0) -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(pid))
    return os.cpu_count() or 1


def _launcher_cores() -> int:
    try:
        return _allowed_cores(os.getppid())
    except OSError:
        return _allowed_cores()


def _cgroups() -> Iterator[tuple[str, Path]]:
    """This process's cgroups and those above them, each with its controllers (none in v2)."""
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            yield from ((controllers, level) for level in (group, *group.parents))


def _cgroup_quota() -> float:
    """The tightest CPU quota, in cores, on this process's cgroup or any above it."""
    quotas = [math.inf]
    for controllers, group in _cgroups():
        if not controllers:
            quotas.append(_read_quota(_CGROUP_ROOT / group, "cpu.max"))
        elif "cpu" in controllers.split(","):
            folder = _CGROUP_ROOT / "cpu" / group
            quotas.append(_read_quota(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us"))
    return min(quotas)


def _read_quota(folder: Path, *names: str) -> float:
    try:
        quota, period = " ".join((folder / name).read_text() for name in names).split()
        cores = int(quota) / int(period)
    except (OSError, ValueError):  # No such controller here, or the quota is "max".
        return math.inf
    return cores if cores > 0 else math.inf
