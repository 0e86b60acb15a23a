"""Notices what `set_epoch` does to the samplers around a load, so that resuming does not undo it.

The call itself cannot be seen, so the samplers' states are compared before and after the caller
has had its turn.
"""

from fastload._epoch.encoding import is_newly_seeded, seed_of
from fastload._epoch.generators import OTHER, Generators, States, epochs_in
from fastload._epoch.state import State


class CallerChanges:
    def __init__(self, generators: Generators) -> None:
        self.states: States = {}
        # Whether a new order was drawn from what was there before. Each call of such a `set_epoch`
        # gives another order, so a change does not show that another epoch is meant.
        self.is_cumulative = False
        self.start(generators)

    def __getstate__(self) -> dict[str, object]:
        """Without the samplers' attributes, some of which they may leave out of a pickle."""
        return vars(self) | {"_objects": {}}

    def start(self, generators: Generators) -> None:
        """What changes from now on is the caller's doing."""
        self._before, self._objects = generators.states(), generators.attributes

    def collect(self, generators: Generators, state: State) -> bool:
        """Add the changes since `start` to `states`. Returns whether there were any."""
        before, objects = self._before, self._objects
        self.start(generators)
        changed = dict(self._before.items() - before.items())
        if not generators.has_custom_set_epoch:
            changed = {name: changed[name] for name in epochs_in(changed)}
        kept = {name for name, old in objects.items() if self._objects.get(name) is old}
        others = {name[1:]: text for name, text in changed.items() if name.startswith(OTHER)}
        lists = {name for name, text in others.items() if text.startswith("[")}
        for name in changed.keys() & generators.found.keys():
            text, is_shared = changed[name], "." not in name
            has_new_seed = text.startswith('"') and seed_of(text) != seed_of(before.get(name, ""))
            if (is_shared or name in kept) and not (has_new_seed or is_newly_seeded(text)):
                self.is_cumulative |= bool(lists)
            # Anything may draw from a shared generator, so only a reseeding counts.
            if is_shared and not (is_newly_seeded(text) and may_be_reseeded(name, state)):
                del changed[name]
        self.is_cumulative |= bool(lists & kept)
        self.states |= changed
        return bool(changed)

    def differences(self, state: State) -> list[bool]:
        """For each change, whether the saved epoch began otherwise. Empty if that says nothing."""
        if epochs_in(state.now) or self.is_cumulative or not state.is_mid_epoch:
            return []
        start, changed = state.at_first_batch, self.states.items() - state.now.items()
        return [text != start[name] for name, text in changed if name in start]


def may_be_reseeded(name: str, state: State) -> bool:
    """Whether the saved epoch began with this generator newly seeded, and then drew from it."""
    text = state.at_first_batch.get(name)
    return text is None or (is_newly_seeded(text) and text != state.now.get(name))
