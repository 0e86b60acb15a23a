"""Examines the machine for whatever starves a GPU or makes two machines differ."""

from pathlib import Path

from fastload._diagnose.doctor import gpu, host, storage
from fastload._diagnose.doctor.finding import Finding


def examine(path: Path | None) -> list[Finding]:
    """With a folder or a pack, its size and storage are examined too. Nothing is written."""
    data = None if path is None else storage.survey(path)
    return [
        host.cores(),
        host.memory(None if data is None else data.size),
        host.shared_memory(),
        host.lock_limit(),
        *storage.findings(data),
        host.simd(),
        host.pillow(),
        *gpu.findings(),
    ]
