import pytest

from fastload._platform import cores


@pytest.mark.parametrize(
    ("membership", "files", "own", "launcher", "ranks", "usable", "share"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 16, 16, "", 16, 16),
        ("0::/", {}, 16, 16, "4", 16, 4),
        ("0::/", {}, 2, 2, "8", 2, 1),
        ("0::/", {}, 8, 32, "4", 8, 8),
        ("0::/", {}, 32, 64, "8", 32, 8),
        ("0::/a/b", {"a/cpu.max": "650000 100000", "a/b/cpu.max": "max 1"}, 64, 64, "2", 7, 3),
        ("3:cpu,x:/", {"cpu/cpu.cfs_quota_us": "4", "cpu/cpu.cfs_period_us": "2"}, 9, 9, "", 2, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "2"}, 9, 9, "", 9, 9),
    ],
)
def test_affinity_quota_and_ranks(
    tmp_path, monkeypatch, membership, files, own, launcher, ranks, usable, share
):
    for name, text in {"own": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cores, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cores, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(cores, "_allowed_cores", lambda pid=0: launcher if pid else own)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
    assert (cores.usable_cores(), cores.core_share()) == (usable, share)


@pytest.mark.parametrize(
    ("variables", "share"),
    [
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, 8),
        ({"SLURM_NTASKS": "8", "SLURM_CPUS_PER_TASK": "6"}, 6),
        ({"SLURM_NTASKS": "2", "SLURM_CPUS_PER_TASK": "32", "LOCAL_WORLD_SIZE": "8"}, 4),
    ],
)
def test_other_launchers(monkeypatch, variables, share):
    monkeypatch.setattr(cores, "_cgroup_quota", lambda: float("inf"))
    monkeypatch.setattr(cores, "_allowed_cores", lambda pid=0: 32)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert cores.core_share() == share
