"""How many cores this process may use, which is often fewer than it can see."""

import math
import os
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def usable_cores() -> int:
    """The cores that the affinity mask and any cgroup quota allow."""
    return max(1, math.ceil(min(_allowed_cores(), _cgroup_quota())))


def core_share() -> int:
    """This process's fair share of the cores, when several ranks run on the machine."""
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    local_ranks = max(1, int(ranks)) if ranks.isdecimal() else 1
    allowed = _allowed_cores()
    # A launcher that binds each rank to cores of its own has shared them out already.
    is_bound = allowed < _launcher_cores()
    own_cores = allowed if is_bound else allowed / local_ranks
    return max(1, math.floor(min(own_cores, usable_cores(), _cgroup_quota() / local_ranks)))


def _allowed_cores(pid: int = 0) -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(pid))
    return os.cpu_count() or 1


def _launcher_cores() -> int:
    try:
        return _allowed_cores(os.getppid())
    except OSError:
        return _allowed_cores()


def _cgroup_quota() -> float:
    """The tightest CPU quota, in cores, on this process's cgroup or any above it."""
    try:
        memberships = [line.split(":", 2) for line in _OWN_CGROUPS.read_text().splitlines()]
    except OSError:
        return math.inf
    quotas = [math.inf]
    for _, controllers, path in memberships:
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            if not controllers:
                quotas.append(_read_quota(_CGROUP_ROOT / level, "cpu.max"))
            elif "cpu" in controllers.split(","):
                folder = _CGROUP_ROOT / "cpu" / level
                quotas.append(_read_quota(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us"))
    return min(quotas)


def _read_quota(folder: Path, *names: str) -> float:
    try:
        quota, period = " ".join((folder / name).read_text() for name in names).split()
        cores = int(quota) / int(period)
    except (OSError, ValueError):  # No such controller here, or the quota is "max".
        return math.inf
    return cores if cores > 0 else math.inf
