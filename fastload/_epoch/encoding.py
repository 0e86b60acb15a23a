"""Reads and sets one random generator or number of any kind, and writes its state as text."""

import base64
import json
import random
import zlib
from typing import Any

import numpy as np
import torch

_CLASSES = (torch.Generator, np.random.RandomState, np.random.Generator)
_TWISTER_WORDS = 624  # A Mersenne Twister's position is this when it has just been seeded.


def is_generator(value: Any) -> bool:
    is_global = value is random or value is np.random
    return is_global or type(value) is random.Random or isinstance(value, _CLASSES)


def get_state(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return generator.get_state()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    is_python = hasattr(generator, "getstate")
    return generator.getstate() if is_python else generator.get_state(legacy=False)


def set_state(generator: Any, text: str) -> Any:
    """Returns the generator. If it is None, one of the kind that `text` describes is made."""
    state = json.loads(text)
    if isinstance(state, str):
        generator = generator or torch.Generator()
        generator.set_state(torch.frombuffer(bytearray(base64.b64decode(state)), dtype=torch.uint8))
    elif isinstance(state, list):
        generator = generator or random.Random()
        generator.setstate((state[0], tuple(state[1]), state[2]))
    elif "has_gauss" in state:
        generator = generator or np.random.RandomState(getattr(np.random, state["bit_generator"])())
        generator.set_state(state)
    else:
        generator = generator or np.random.Generator(getattr(np.random, state["bit_generator"])())
        generator.bit_generator.state = state
    return generator


def as_text(state: Any) -> str:
    return json.dumps(state, default=_as_json)


def _as_json(state: torch.Tensor | np.ndarray[Any, Any]) -> Any:
    if isinstance(state, torch.Tensor):
        return base64.b64encode(state.numpy().tobytes()).decode()
    return state.tolist()


def as_number(value: Any) -> int | float | None:
    """The number in a Python or NumPy scalar, a tensor or a multiprocessing.Value."""
    try:
        value = value.item() if hasattr(value, "item") else getattr(value, "value", value)
    except Exception:  # It may be any attribute of a user's sampler.
        return None
    return value if isinstance(value, int | float) else None


def seed_of(text: str) -> int:
    """A torch generator's seed. Other kinds do not keep theirs, so a checksum of the state."""
    if text.startswith('"'):
        return int.from_bytes(base64.b64decode(text[1:13])[:8], "little")
    return zlib.crc32(text.encode())


def is_newly_seeded(text: str) -> bool:
    """Whether a Mersenne Twister, as all the global generators are, has yet to be drawn from."""
    state = json.loads(text)
    if isinstance(state, str):
        return text == as_text(torch.Generator().manual_seed(seed_of(text)).get_state())
    position = state[1][-1] if isinstance(state, list) else state["state"].get("pos")
    return bool(position == _TWISTER_WORDS)
