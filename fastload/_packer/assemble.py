"""Turn the receipts of finished jobs into the index, the report and, last, the manifest."""

from dataclasses import asdict, replace
from itertools import compress

import numpy as np

from fastload._pack import format as fmt
from fastload._pack.report import Finding, encode_report
from fastload._pack.values import SPATIAL
from fastload._packer.columns import write_columns
from fastload._packer.field_values import joined_kind
from fastload._packer.inputs.listing import SourceListing, SourceSplit, unique_names
from fastload._packer.jobs import ALREADY_PACKED, ShardJob, keeps_originals
from fastload._packer.settings import PackSettings
from fastload._packer.workspace import Workspace
from fastload._platform.paths import encode_name, with_slashes


def assemble(
    workspace: Workspace, source: SourceListing, jobs: list[ShardJob], settings: PackSettings
) -> None:
    """Finish the pack. Readers take it for whole once the manifest exists."""
    _require_a_record(workspace, jobs)
    findings, old = list(source.findings), workspace.old and workspace.old.manifest
    splits = {split.name: split for split in old.splits} if old else {}
    for split in source.splits:
        own_jobs = [job for job in jobs if job.split is split]
        entry = _write_split(workspace, split, own_jobs, source.classes, settings, findings)
        splits[split.name] = _joined(splits[split.name], entry) if split.name in splits else entry
    report = workspace.write(fmt.report_name(workspace.number), encode_report(findings))
    manifest = fmt.Manifest(asdict(settings), source.classes, list(splits.values()), report)
    if old:
        manifest = replace(
            old, classes=source.classes, splits=manifest.splits, appends=(*old.appends, report)
        )
    workspace.write_manifest(manifest)


def adds_nothing(workspace: Workspace, jobs: list[ShardJob]) -> bool:
    """Whether every sample of an append is already in the pack, but for unreadable ones."""
    has_old_samples = False
    for receipt in map(workspace.load_receipt, jobs):
        if receipt.shards:
            return False
        has_old_samples |= ALREADY_PACKED in receipt.skipped.values()
    return has_old_samples


def _require_a_record(workspace: Workspace, jobs: list[ShardJob]) -> None:
    if any(workspace.load_receipt(job).shards for job in jobs) or adds_nothing(workspace, jobs):
        return
    split = jobs[0].split
    position, reason = min(workspace.load_receipt(jobs[0]).skipped.items())
    workspace.drop_state("*.receipt")
    raise ValueError(f"No image can be read. For example, {split.path(position)}: {reason}")


def _write_split(
    workspace: Workspace,
    split: SourceSplit,
    jobs: list[ShardJob],
    classes: list[str],
    settings: PackSettings,
    findings: list[Finding],
) -> fmt.Split:
    old, folder = workspace.old_split(split.name), fmt.append_folder(workspace.number)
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
        rows["shard"][positions] += len(shards) + len(old.shards if old else ())
        shards += [replace(s, name=f"{folder}/{s.name}") if folder else s for s in receipt.shards]
        skipped |= receipt.skipped
        remarks |= receipt.remarks
    if skipped:
        rows = rows[stored]
    names = list(compress(split.files, stored))
    if old and workspace.old:  # `samples` finds a sample by its path, so no two may share one.
        taken = map(with_slashes, workspace.old.reader(old).paths())
        names = unique_names(
            names, [p.removeprefix(split.root) for p in taken if p.startswith(split.root)]
        )
    paths = bytearray()
    for name in names:
        paths += encode_name(name) + b"\0"

    remarks |= {
        at: ("note" if why == ALREADY_PACKED else "skipped", why) for at, why in skipped.items()
    }
    findings += [Finding(kind, split.path(i), why) for i, (kind, why) in sorted(remarks.items())]
    if skipped and split.labelled and not old:
        for label in np.setdiff1d(split.labels[~stored], np.append(rows["label"], fmt.NO_LABEL)):
            reason = "no readable images; the class keeps its label"
            findings.append(Finding("note", split.root + classes[label], reason))
    index = workspace.write(workspace.folder(split.name) + fmt.INDEX, rows.view(np.uint8).data)
    paths_check = workspace.write(workspace.folder(split.name) + fmt.PATHS, memoryview(paths))
    columns = write_columns(workspace, split, jobs, stored, findings)
    part = fmt.Part(folder, split.root, len(rows), index, paths_check, list(columns.values()))
    return fmt.Split(
        name=split.name,
        source=split.root,
        samples=len(rows),
        skipped=sum(reason != ALREADY_PACKED for reason in skipped.values()),
        labelled=split.labelled,
        originals=keeps_originals(split, settings),
        index=index,
        paths=paths_check,
        shards=shards,
        fields=tuple(columns),
        parts=(part,) if folder or columns else (),
    )


def _joined(old: fmt.Split, new: fmt.Split) -> fmt.Split:
    fields = list(old.fields if old.samples else new.fields)
    for number, (ours, theirs) in enumerate(zip(old.fields, new.fields, strict=True)):
        if old.samples and new.samples and ours != theirs:
            if not {ours.kind, theirs.kind}.isdisjoint((*SPATIAL, "image")):
                raise ValueError(
                    f"The field {ours.name!r} is of the kind {ours.kind!r} in the pack, but "
                    f"{theirs.kind!r} in the new samples. Give them the pack's kind."
                )
            fields[number] = fmt.Field(ours.name, joined_kind({ours.kind, theirs.kind}))
    return replace(
        old,
        samples=old.samples + new.samples,
        skipped=old.skipped + new.skipped,
        labelled=old.labelled or new.labelled,
        shards=old.shards + new.shards,
        fields=tuple(fields),
        parts=(*old.all_parts, *new.parts),
    )
