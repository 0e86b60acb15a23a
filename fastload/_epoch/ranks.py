"""Adapts a state that another rank saved, so that ranks that were seeded apart stay apart.

The ranks exchange nothing. This one takes from the state the generators that it had seeded alike,
and those on which the ranks must agree to split one order. It keeps the rest of its own.
"""

import warnings
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from typing import Any

from torch.utils.data import BatchSampler, DataLoader

from fastload._epoch.encoding import seed_of
from fastload._epoch.generators import Generators, States, epochs_in
from fastload._epoch.index_stream import plain_key
from fastload._epoch.replay import restart
from fastload._epoch.seeds import current_rank
from fastload._epoch.state import State
from fastload._torch_private import index_sampler

_RANK_ATTRIBUTES = ("rank", "process_index", "shard_id", "num_replicas", "world_size")
_KEYS_IN_TRIAL = 256


def seeded_apart(own: States, state: State) -> set[str]:
    """The generators and seeds that cannot be shown to have been seeded as on the saving rank."""

    def is_alike(name: str) -> bool:
        saved = [seed_of(each[name]) for each in (state.now, state.at_first_batch) if name in each]
        return name in own and seed_of(own[name]) in (*saved, (state.first_seeds or {}).get(name))

    return {name for name in state.now.keys() - epochs_in(state.now).keys() if not is_alike(name)}


def for_this_rank(
    loader: DataLoader[Any], generators: Generators, state: State, reseeded: Collection[str]
) -> State:
    """The state, less what this rank keeps. `reseeded` names what `set_epoch` has just set."""
    apart = seeded_apart(generators.states(), state)
    if not generators.custom:  # Of torch's samplers, those that split an order use only `seed`.
        used, shared = apart if generators.has_random_sampler else set(), set(generators.numbers)
    else:
        used = _affecting_order(loader, generators, state, apart)
        shared = used if used and _must_agree(loader, generators, state, used) else set()
    rank, drawn = current_rank(), (used & generators.found.keys()) - {*reseeded}
    if "torch" in apart and (alike := sorted(drawn & shared & {"torch", "random", "numpy"})):
        warnings.warn(
            f"The ranks split an order drawn from the global generator of {' and '.join(alike)}, "
            f"so rank {rank} takes rank {state.rank}'s and now draws alike from it. Save a state "
            "on each rank, or give the sampler its own generator, to avoid that.",
            stacklevel=2,
        )
    if state.is_mid_epoch and state.record and state.record.delivered and drawn - shared:
        warnings.warn(
            f"The state is rank {state.rank}'s and lacks the generators of rank {rank}, which ends "
            "the epoch in a new order. Save a state on each rank to avoid that.",
            stacklevel=2,
        )
    return state.without(apart - shared)


def _affecting_order(
    loader: DataLoader[Any], generators: Generators, state: State, names: set[str]
) -> set[str]:
    """Seeds and generators not yet made always count: the sampler may use them only later."""
    tried = names & generators.found.keys()
    saved = _trial(loader, generators, state, _KEYS_IN_TRIAL) if tried else []
    return names - {
        name
        for name in tried
        if _trial(loader, generators, state.without({name}), _KEYS_IN_TRIAL) == saved
    }


def _must_agree(
    loader: DataLoader[Any], generators: Generators, state: State, names: set[str]
) -> bool:
    """Whether the ranks split one order, so that `names` decide which samples each of them gets."""
    if state.record and state.record.taken and state.has_order_of(loader, generators):
        with generators.preserved():
            indices = restart(loader, generators, state, state.record)
            indices.hold()
        if indices.record.first_checksum == state.record.first_checksum:
            return False  # With the saving rank's generators this one would get the same samples.
    elif not any(name.endswith(_RANK_ATTRIBUTES) for name in generators.attributes):
        return False
    count = state.facts["dataset_length"] or _KEYS_IN_TRIAL
    saved, own = (_trial(loader, generators, each, count) for each in (state, state.without(names)))
    return saved == own or sorted(saved) != sorted(own)  # Or each rank shuffles a fixed share.


def _trial(loader: DataLoader[Any], generators: Generators, state: State, count: int) -> list[str]:
    """The first keys that the sampler gives from the start of a state's epoch."""
    sampler = index_sampler(loader)
    sampler = sampler.sampler if type(sampler) is BatchSampler else sampler
    keys: list[str] = []
    # A sampler's error is raised when the epoch itself meets it.
    with generators.preserved(), suppress(Exception):
        generators.restore(state.at_first_batch or state.now)
        for item in map(plain_key, islice(sampler, count)):
            keys += map(ascii, item if isinstance(item, list) else [item])
    return keys
