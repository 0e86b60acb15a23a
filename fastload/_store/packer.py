"""`pack`: from a folder of images to a pack."""

import os
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from fastload._cores import usable_cores
from fastload._store import format as fmt
from fastload._store.layout import read_source
from fastload._store.packing.assemble import assemble
from fastload._store.packing.jobs import plan_jobs
from fastload._store.packing.runner import run_jobs, strict_error
from fastload._store.packing.settings import Settings, check_range
from fastload._store.packing.workspace import check_destination, claim
from fastload._store.scan import Finding


@dataclass(frozen=True)
class SplitSummary:
    """One split of a new pack. `name` is None if the source had no splits."""

    name: str | None
    samples: int
    shards: int
    bytes: int
    originals: bool


@dataclass(frozen=True)
class PackSummary:
    """What `pack` wrote. `skipped` and `notes` hold (path, reason) pairs."""

    path: str
    samples: int
    classes: int
    bytes: int
    seconds: float
    resumed: int
    splits: list[SplitSummary]
    skipped: list[tuple[str, str]] = field(repr=False)
    notes: list[tuple[str, str]] = field(repr=False)


def pack(
    src: str | os.PathLike[str],
    dst: str | os.PathLike[str],
    *,
    size: int | None = 256,
    quality: int = 90,
    subsampling: str = "444",
    raw: bool = False,
    keep_eval: bool = True,
    shard_size: int = 1 << 30,
    shuffle: bool = True,
    splits: bool | None = None,
    unlabelled: bool = False,
    strict: bool = False,
    threads: int | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> PackSummary:
    """Pack an ImageFolder, or a folder of splits that each are one, for `PackedDataset`.

    Args:
        src: The folder of images. It is only read.
        dst: The pack's directory. It must be new or empty, or this pack left unfinished.
        size: Shrink each image's short side to this. None keeps every file's own bytes.
        quality: The JPEG quality of shrunk images.
        subsampling: Their chroma subsampling: "444", "422" or "420".
        raw: Store RGB pixels in place of JPEG.
        keep_eval: Keep the original bytes in validation and test splits.
        shard_size: The most bytes in a shard.
        shuffle: Lay records on disk in a fixed shuffled order. Sample numbers do not change.
        splits: Whether the folders in `src` are splits or classes. None decides by their names.
        unlabelled: Accept images with no class folders, and give them the label -1.
        strict: Stop at an unreadable file, rather than skip and report it.
        threads: How many files to convert at once. None uses every core.
        progress: Called with the number of files done and the total.
    """
    started = time.perf_counter()
    settings = Settings(
        size, quality, subsampling, bool(raw), bool(keep_eval), shard_size, bool(shuffle)
    )
    threads = usable_cores() if threads is None else threads
    check_range("number of threads", threads, 1, 4096)
    # Not a Path: samples keep the spelling that ImageFolder would give them.
    source_path = os.path.expanduser(src)  # noqa: PTH111
    destination = Path(dst).expanduser()
    _check_paths(source_path, destination)
    source = read_source(source_path, splits=splits, unlabelled=unlabelled)
    if strict and (unreadable := _of_kind("skipped", source.findings)):
        raise strict_error(*unreadable[0])

    jobs = [job for split in source.splits for job in plan_jobs(split, settings)]
    total = sum(len(job.positions) for job in jobs)
    report = progress or (lambda done, total: None)
    with claim(destination, source, settings) as workspace, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")  # They name no file.
        left = workspace.jobs_left(jobs, redo_skipped=strict)
        resumed = total - sum(len(job.positions) for job in left)
        report(resumed, total)
        done = count(resumed + 1)
        run_jobs(left, workspace, threads, strict, lambda: report(next(done), total))
        manifest, findings = assemble(workspace, source, jobs, settings)

    summaries = [_summarise(split) for split in manifest.splits]
    return PackSummary(
        path=str(destination),
        samples=sum(split.samples for split in summaries),
        classes=len(manifest.classes),
        bytes=sum(split.bytes for split in summaries),
        seconds=time.perf_counter() - started,
        resumed=resumed,
        splits=summaries,
        skipped=_of_kind("skipped", findings),
        notes=_of_kind("note", findings),
    )


def _check_paths(src: str, dst: Path) -> None:
    source = Path(src)
    if not src or not source.exists():
        raise FileNotFoundError(f"The source folder {src} does not exist.")
    if not source.is_dir():
        raise NotADirectoryError(f"{src} is a file. The source must be a folder of images.")
    if (source / fmt.MANIFEST).exists() and (source / fmt.REPORT).exists():
        raise ValueError(f"{src} is already a pack. The folder of images comes first: SRC DST.")
    check_destination(dst)
    if Path(os.path.realpath(dst)).is_relative_to(source.resolve()):
        raise ValueError(
            f"{dst} is inside {src}, where it would be taken for a class or a split. "
            "Choose a destination outside it."
        )


def _summarise(split: fmt.Split) -> SplitSummary:
    size = split.index.bytes + split.paths.bytes + sum(shard.bytes for shard in split.shards)
    return SplitSummary(split.name or None, split.samples, len(split.shards), size, split.originals)


def _of_kind(kind: str, findings: list[Finding]) -> list[tuple[str, str]]:
    return [(finding.path, finding.reason) for finding in findings if finding.kind == kind]
