"""Write a split's fields: one pair of files for each, from the values that its jobs left."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fastload._pack import format as fmt
from fastload._pack.report import Finding
from fastload._pack.values import NULL, SPATIAL
from fastload._packer.field_values import FieldKinds
from fastload._packer.inputs.doubts import note_unscaled_field
from fastload._packer.inputs.listing import SourceSplit
from fastload._packer.jobs import VALUE_ROW, ShardJob
from fastload._packer.workspace import Workspace


def write_columns(
    workspace: Workspace,
    split: SourceSplit,
    jobs: list[ShardJob],
    stored: NDArray[np.bool_],
    findings: list[Finding],
) -> dict[fmt.Field, fmt.ColumnFiles]:
    """Values lie in the records' order, so that a block of samples is one read here too."""
    if not split.fields:
        return {}
    old, folder = workspace.old_split(split.name), workspace.folder(split.name)
    names = [field.name for field in old.fields] if old else split.fields
    positions = np.concatenate([job.positions[stored[job.positions]] for job in jobs])
    tables = [workspace.load_receipt(job).values.reshape(-1, len(names)) for job in jobs]
    columns = {}
    for number, name in enumerate(names):
        at = list(split.fields).index(name)
        found = np.concatenate([np.empty(0, VALUE_ROW), *(table[:, at] for table in tables)])
        kinds = FieldKinds([name])
        for first in np.sort(np.unique(found["tag"], return_index=True)[1]):
            kinds.add([found["tag"][first]], partial(split.path, positions[first]))
        (field,) = kinds.fields()
        rows = np.empty(len(found), fmt.FIELD_ROW)
        rows["length"], rows["checksum"] = found["length"], found["checksum"]
        rows["offset"] = np.cumsum(found["length"], dtype=np.uint64) - found["length"]
        nulls: list[int] = []
        rows_name, values_name = fmt.column_files(number)
        size = int(found["length"].sum())
        check = workspace.write(folder + rows_name, rows[np.argsort(positions)].tobytes())
        values = partial(_values, workspace, jobs, tables, at, nulls)
        workspace.write_pieces(folder + values_name, values, size)
        columns[field] = fmt.ColumnFiles(check, size)
        if nulls:
            reason = f"{name!r} is None here, which cannot be collated ({len(nulls):,} in all)"
            findings.append(Finding("note", split.path(positions[nulls].min()), reason))
        if field.kind not in (*SPATIAL, "str") and jobs[0].settings.size is not None:
            findings += note_unscaled_field(split.root, name)
    return columns


def _values(
    workspace: Workspace,
    jobs: list[ShardJob],
    tables: list[NDArray[np.void]],
    at: int,
    nulls: list[int],
) -> Iterator[bytes]:
    count = 0
    nulls.clear()
    for job, table in zip(jobs, tables, strict=True):
        for value in workspace.field_values(job, table, at) if len(table) else ():
            if value == NULL:
                nulls.append(count)
            count += 1
            yield value
