"""A loader's place in its run: opens each epoch, afresh or from a loaded state."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from torch.utils.data import DataLoader, IterableDataset

from fastload._epoch.generators import Dice, as_snapshot
from fastload._epoch.index_stream import IndexStream, Ledger
from fastload._epoch.seeds import EpochSeed, current_rank
from fastload._epoch.state import Habits, State, facts_of
from fastload._torch_private import index_sampler


class Place(NamedTuple):
    """The parts of a state that change from batch to batch."""

    loaded: State | None
    readings: dict[str, Any]
    ledger: Ledger | None


class Progress:
    """A loaded state stays in force until a batch is asked for: frameworks call iter() to spare."""

    def __init__(self) -> None:
        self._ledger: Ledger | None = None
        self._loaded: State | None = None
        # Once loaded they hold for good, so that later epochs do not depend on `num_workers`.
        self._habits: Habits | None = None
        self._epochs_before: dict[str, int] = {}
        self._epochs_after: dict[str, int] | None = None

    @property
    def is_resuming(self) -> bool:
        return self._loaded is not None

    def stage(self) -> object:
        """Changes when a sampler starts or ends, which is when it may take a new generator."""
        ledger = self._ledger
        return ledger and (ledger.seed, ledger.taken > 0, ledger.delivered > 1, ledger.exhausted)

    def place(self, dice: Dice) -> Place:
        return Place(self._loaded, dice.read(), self._ledger and Ledger(**vars(self._ledger)))

    def save(self, loader: DataLoader[Any], place: Place | None = None) -> dict[str, Any]:
        dice = dice_of(loader)
        loaded, readings, ledger = place or self.place(dice)
        if loaded is not None:
            return loaded.to_dict()
        facts, habits = facts_of(loader, dice), self._habits_of(loader)
        return State(facts, current_rank(), habits, as_snapshot(readings), ledger).to_dict()

    def load(self, loader: DataLoader[Any], saved: Mapping[str, Any]) -> None:
        state, dice = State.from_dict(saved), dice_of(loader)
        state.check_fits(facts_of(loader, dice))
        if isinstance(loader.dataset, IterableDataset):
            warnings.warn(
                "An IterableDataset has no indices to skip, so it starts from its beginning.",
                stacklevel=3,
            )
            return
        epochs = dice.epochs(state.now)
        if self._ledger is None:  # On an unused loader, a later epoch is the caller's choice.
            epochs = {name: max(epoch, dice.epochs()[name]) for name, epoch in epochs.items()}
        dice.set_epochs(epochs)
        self._loaded, self._habits, self._epochs_after = state, state.habits, None

    @contextmanager
    def opening(self, loader: DataLoader[Any]) -> Iterator[IndexStream | None]:
        """Start an epoch, whose engine is opened within the block."""
        if isinstance(loader.dataset, IterableDataset):
            yield None
            return
        dice, state = dice_of(loader), self._loaded
        if state is None:
            feed = self._fresh(loader, dice, self._ledger)
        else:
            feed = self._resumed(loader, dice, state)
        self._ledger = feed.ledger
        yield feed
        self._epochs_after = dice.epochs()

    def deliver(self, feed: IndexStream) -> None:
        """Count a batch. The place follows the iterator that last gave one, so it outlasts a peek.

        It must make no call, so that Ctrl-C cannot come between the count and the batch's return.
        """
        self._ledger = feed.ledger
        feed.ledger.delivered += 1

    def epoch_was_set_late(self, feed: IndexStream | None) -> bool:
        return self.is_resuming and feed is not None and feed.dice.epochs() != self._epochs_after

    def end_resume(self) -> None:
        self._loaded = None

    def _habits_of(self, loader: DataLoader[Any]) -> Habits:
        return self._habits or Habits(bool(loader.num_workers), bool(loader.persistent_workers))

    def _fresh(self, loader: DataLoader[Any], dice: Dice, previous: Ledger | None) -> IndexStream:
        habits = self._habits_of(loader)
        if not habits.persistent or previous is None:
            return _start(loader, dice, None, habits.has_workers)
        seed = EpochSeed(previous.seed.base, previous.seed.passes_since_drawn + 1)
        feed = _start(loader, dice, seed, False)
        feed.seed_source.manual_seed(seed.key())  # New workers must not repeat earlier draws.
        return feed

    def _resumed(self, loader: DataLoader[Any], dice: Dice, state: State) -> IndexStream:
        if dice.epochs() == self._epochs_after:  # Undo what an unused iter() did to them.
            dice.set_epochs(self._epochs_before)
        own, self._epochs_before = dice.snapshot(), dice.epochs()
        try:
            feed = _rest_of_epoch(loader, dice, _for_this_rank(loader, dice, state))
        except BaseException:
            dice.restore(own)
            raise
        if feed is not None:
            return feed
        saved = dice.epochs(state.now)
        dice.set_epochs(
            {name: n for name, n in self._epochs_before.items() if n != saved.get(name)}
        )
        return self._fresh(loader, dice, state.ledger)


def dice_of(loader: DataLoader[Any]) -> Dice:
    return Dice(index_sampler(loader), loader.generator)


def _start(loader: DataLoader[Any], dice: Dice, seed: EpochSeed | None, twice: bool) -> IndexStream:
    sampler, batched = index_sampler(loader), loader.batch_sampler is not None
    return IndexStream(
        sampler, loader.generator, dice, batched=batched, kept_seed=seed, starts_twice=twice
    )


def _restart(loader: DataLoader[Any], dice: Dice, ledger: Ledger) -> IndexStream:
    """The saved epoch, just before its first batch."""
    dice.restore(ledger.opening)
    kept_seed = ledger.seed if ledger.seed.passes_since_drawn else None
    feed = _start(loader, dice, kept_seed, ledger.starts_twice)
    feed.ledger.seed = ledger.seed
    dice.restore(ledger.changes or {})
    return feed


def _rest_of_epoch(loader: DataLoader[Any], dice: Dice, state: State) -> IndexStream | None:
    """Replay the saved epoch, unless it is over. Either way the generators end as at the save."""
    ledger, epochs = state.ledger, dice.epochs()
    if state.is_mid_epoch:
        is_over = any(epochs[name] > saved for name, saved in dice.epochs(state.now).items())
    else:
        # A sampler that has not yet been asked beyond its last batch may still draw.
        is_over = not ledger or ledger.exhausted or not state.has_order_of(facts_of(loader, dice))
    if ledger is None or is_over:
        dice.restore(state.now)
        return None
    feed = _restart(loader, dice, ledger)
    feed.skip(ledger.delivered)
    for _ in range(ledger.taken - ledger.delivered + ledger.exhausted):
        feed.hold()
    if state.is_mid_epoch and state.rank == current_rank():
        _check_replay(ledger, feed.ledger)
    dice.restore(state.now)
    if feed.ledger.taken == ledger.delivered > 0 and not feed.hold():
        return None
    if ledger.delivered or ledger.seed.passes_since_drawn:  # Or new workers would repeat draws.
        feed.seed_source.manual_seed(ledger.seed.key() ^ ledger.delivered)
    return feed


def _check_replay(saved: Ledger, replayed: Ledger) -> None:
    if (saved.taken, saved.checksum) != (replayed.taken, replayed.checksum):
        raise RuntimeError(
            f"Cannot resume: the sampler gave {saved.taken} batches with checksum "
            f"{saved.checksum:08x} before the save, and now gives {replayed.taken} with checksum "
            f"{replayed.checksum:08x}. Its order must depend only on its `epoch`, its `seed`, "
            "generators among its attributes, and global ones drawn from when it starts. Change "
            "that, or leave the loader's state out to begin a new epoch."
        )


def _for_this_rank(loader: DataLoader[Any], dice: Dice, state: State) -> State:
    """Drop another rank's generators if they would give this rank the same samples as that one."""
    if state.rank == current_rank() or not dice.shuffles:
        return state
    ledger = state.ledger
    if ledger is None or ledger.taken == 0:
        return replace(state, now=dice.only_epochs(state.now), ledger=None)
    own = dice.snapshot()
    probe = _restart(loader, dice, ledger)
    probe.hold()
    dice.restore(own)
    if probe.ledger.first_checksum != ledger.first_checksum:
        return state
    warnings.warn(
        f"The state is rank {state.rank}'s, and only generators tell the ranks' samplers apart, so "
        f"rank {current_rank()} goes on in a new order. Save a state on each rank to avoid that.",
        stacklevel=2,
    )
    opening = dice.only_epochs(ledger.opening)
    return replace(
        state, now=dice.only_epochs(state.now), ledger=replace(ledger, opening=opening, changes={})
    )
