"""Turn the receipts of finished jobs into the index, the report and, last, the manifest."""

import os
from dataclasses import asdict
from itertools import compress
from pathlib import Path

import numpy as np

from fastload import _core
from fastload._pack import format as fmt
from fastload._pack.report import Finding, encode_report
from fastload._packer.inputs.splits import SourceListing, SourceSplit
from fastload._packer.jobs import ShardJob, keeps_originals
from fastload._packer.settings import PackSettings
from fastload._packer.workspace import Workspace


def assemble(
    workspace: Workspace, source: SourceListing, jobs: list[ShardJob], settings: PackSettings
) -> None:
    """Finish the pack. Readers take it for whole once the manifest exists."""
    _require_a_record(workspace, jobs)
    findings = list(source.findings)
    splits = []
    for split in source.splits:
        own_jobs = [job for job in jobs if job.split is split]
        entry, found = _write_split(workspace, split, own_jobs, source.classes, settings)
        splits.append(entry)
        findings += found
    report = _write(workspace, workspace.root / fmt.REPORT, encode_report(findings))
    manifest = fmt.Manifest(asdict(settings), source.classes, splits, report)
    workspace.write(workspace.root / fmt.MANIFEST, fmt.encode_manifest(manifest))


def _require_a_record(workspace: Workspace, jobs: list[ShardJob]) -> None:
    if any(workspace.load_receipt(job).shards for job in jobs):
        return
    split = jobs[0].split
    position, reason = min(workspace.load_receipt(jobs[0]).skipped.items())
    for job in jobs:
        workspace.drop_receipt(job)
    raise ValueError(
        f"No image can be read. For example, {split.root}{split.files[position]}: {reason}"
    )


def _write_split(
    workspace: Workspace,
    split: SourceSplit,
    jobs: list[ShardJob],
    classes: list[str],
    settings: PackSettings,
) -> tuple[fmt.Split, list[Finding]]:
    rows = np.zeros(len(split.files), fmt.INDEX_ROW)
    stored = np.ones(len(split.files), bool)
    shards: list[fmt.Shard] = []
    skipped: dict[int, str] = {}
    remarks: dict[int, tuple[str, str]] = {}
    for job in jobs:
        receipt = workspace.load_receipt(job)
        stored[list(receipt.skipped)] = False
        positions = job.positions[stored[job.positions]]
        rows[positions] = receipt.rows
        rows["shard"][positions] += len(shards)
        shards += receipt.shards
        skipped |= receipt.skipped
        remarks |= receipt.remarks
    if skipped:
        rows = rows[stored]
    paths = bytearray()
    for name in compress(split.files, stored):
        paths += os.fsencode(name) + b"\0"

    remarks |= {position: ("skipped", reason) for position, reason in skipped.items()}
    findings = [Finding(kind, split.path(i), why) for i, (kind, why) in sorted(remarks.items())]
    if skipped and split.labelled:
        for label in np.setdiff1d(split.labels[~stored], np.append(rows["label"], fmt.NO_LABEL)):
            reason = "no readable images; the class keeps its label"
            findings.append(Finding("note", split.root + classes[label], reason))
    directory = workspace.root / split.name
    entry = fmt.Split(
        name=split.name,
        source=split.root,
        samples=len(rows),
        skipped=len(skipped),
        labelled=split.labelled,
        originals=keeps_originals(split, settings),
        index=_write(workspace, directory / fmt.INDEX, rows.view(np.uint8).data),
        paths=_write(workspace, directory / fmt.PATHS, memoryview(paths)),
        shards=shards,
    )
    return entry, findings


def _write(workspace: Workspace, path: Path, data: bytes | memoryview) -> fmt.FileCheck:
    workspace.write(path, data)
    return fmt.FileCheck(len(data), _core.crc32c(data))
