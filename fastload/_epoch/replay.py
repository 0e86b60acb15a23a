"""Runs a sampler again from the start of a saved epoch up to the saved position."""

from dataclasses import replace
from typing import Any

from torch.utils.data import DataLoader

from fastload._epoch.generators import OTHER, Generators, States, epochs_in
from fastload._epoch.index_stream import IndexStream
from fastload._epoch.seeds import current_rank
from fastload._epoch.stages import resumed_batches
from fastload._epoch.state import EpochRecord, State


def restart(
    loader: DataLoader[Any], generators: Generators, state: State, record: EpochRecord
) -> IndexStream:
    """The saved epoch, just before its first batch."""
    generators.restore(record.opening)
    for name in state.now.keys() - record.opening.keys():  # The sampler made it in that epoch.
        was_none = OTHER + name in record.opening or state.first_seeds is None
        generators.unset(name, delete=not was_none)
    kept_seed = record.seed if record.seed.passes_since_drawn else None
    sampler = resumed_batches(loader, record)
    indices = IndexStream(
        loader, generators, kept_seed, starts_twice=record.starts_twice, sampler=sampler
    )
    indices.record.seed = record.seed
    if record.earlier:
        indices.record.earlier, indices.record.length = record.earlier, len(indices)
        indices.record.changes = record.changes or {}  # The sampler began in the first stage.
        indices.first_position = record.consumed_earlier  # Or the core would repeat its draws.
    generators.restore(record.changes or {})
    return indices


def rest_of_epoch(
    loader: DataLoader[Any],
    generators: Generators,
    state: State,
    changes: States,
    differs: list[bool],
) -> IndexStream | None:
    """None if the saved epoch is over. Either way the generators end as they stood at the save.

    `changes` are the caller's, and `differs` says which of them do not fit the saved epoch. If
    only some fit, the checksum decides whether the caller means that epoch.
    """
    record, asked, saved = state.record, epochs_in(changes), epochs_in(state.now)
    if state.is_mid_epoch:
        is_later = any(epoch > saved.get(name, epoch) for name, epoch in asked.items())
        is_over = is_later or (any(differs) and all(differs))
    else:
        # A sampler that has not yet been asked beyond its last batch may still draw.
        is_over = not record or record.exhausted or not state.has_order_of(loader, generators)
    if record is None or is_over:
        generators.restore(state.now)
        return None
    start = replace(record, opening=record.opening | changes) if any(differs) else record
    indices = restart(loader, generators, state, start)
    indices.skip(record.delivered)
    for _ in range(record.taken - record.delivered + record.exhausted):
        indices.hold()
    replayed, reached = indices.record, epochs_in(generators.states())
    generators.restore(state.now)
    if state.is_mid_epoch:
        # Some samplers count their own epochs, and had counted this one before the save.
        began = epochs_in(state.at_first_batch)
        if any(began[n] < reached.get(n, began[n]) <= asked[n] for n in asked.keys() & began):
            return None
        is_same = (record.taken, record.checksum) == (replayed.taken, replayed.checksum)
        # A BlockShuffleSampler of another rank has been checked already, by `check_order`.
        saved_rank, own_rank = ((each.stage or {}).get("rank") for each in (record, replayed))
        is_checked = None not in (saved_rank, own_rank) and saved_rank != own_rank
        if not (is_same or is_checked) and state.rank == current_rank():
            return None if any(differs) else indices.refused(_refusal(record, replayed))
    if replayed.taken == record.delivered > 0 and not indices.hold():
        return None
    # Past its stated length, a changed sampler would be giving another epoch's batches.
    return indices if state.is_mid_epoch or changes.items() <= state.now.items() else None


def _refusal(saved: EpochRecord, replayed: EpochRecord) -> str:
    return (
        f"Cannot resume: the sampler gave {saved.taken} batches with checksum "
        f"{saved.checksum:08x} before the save, and now gives {replayed.taken} with checksum "
        f"{replayed.checksum:08x}. If it has set_epoch(), call that after load_state_dict(). Its "
        "order must depend only on that call, its `epoch`, its `seed`, generators among its "
        "attributes, and global ones drawn from when it starts. Change that, or leave the "
        "loader's state out to begin a new epoch."
    )
