"""Engines turn a sampler's indices into batches. They share `base/`, and none imports another.

This is the only module that chooses an engine by its name.
"""

from collections.abc import Callable
from functools import cache, partial

from fastload._engines.base.contract import Engine


@cache
def import_engines() -> dict[str, Callable[[], Engine]]:
    """The engines, by the name that `engine=` takes and `explain()` shows.

    They import torchvision, which a spawned worker must be able to do without.
    """
    from fastload._engines.gpu.checks import DECODERS
    from fastload._engines.gpu.engine import GpuEngine
    from fastload._engines.native.engine import NativeEngine
    from fastload._engines.python.inline import InlineEngine
    from fastload._engines.python.workers import WorkersEngine, as_written

    return {
        "native": partial(NativeEngine, as_written),
        "workers": WorkersEngine,
        "inline": InlineEngine,
        **{name: partial(GpuEngine, name) for name in DECODERS},
    }


# Fastest first. A GPU decoder takes memory and time from training, so none is chosen unasked.
_AUTOMATIC = ("native", "workers", "inline")
# These leave every random draw to the user's own code.
_EXACT = ("workers", "inline")


class Engines(dict[str, Engine]):
    """One loader's engines, each made at its first use. A pickled loader starts with none."""

    def __missing__(self, name: str) -> Engine:
        self[name] = import_engines()[name]()
        return self[name]

    def __reduce__(self) -> tuple[type["Engines"], tuple[()]]:
        return Engines, ()


def candidates(engine: str, decode: str, exact: bool) -> tuple[str, ...]:
    """The engines that the loader's keywords allow, in the order in which to try them."""
    if exact not in (True, False):
        raise ValueError(f"exact must be True or False, not {exact!r}")
    names = _allowed(engine, decode)
    if exact and not (names := tuple(name for name in names if name in _EXACT)):
        asked = f"engine={engine!r}" if decode == "cpu" else f"decode={decode!r}"
        raise ValueError(
            f"{asked} makes its own random draws, so it cannot give DataLoader's very bytes. "
            f"Leave out either {asked} or exact=True"
        )
    return names


def _allowed(engine: str, decode: str) -> tuple[str, ...]:
    engines = import_engines()
    decoders = [name for name in engines if decodes_on_gpu(name)]
    if decode not in ("cpu", *decoders):
        raise ValueError(f"decode={decode!r} is unknown: use one of cpu, {', '.join(decoders)}")
    if decode != "cpu":
        if engine not in ("auto", decode):
            raise ValueError(
                f"decode={decode!r} is an engine of its own: leave out engine={engine!r}"
            )
        return (decode,)
    if engine not in ("auto", *engines):
        raise ValueError(f"engine={engine!r} is unknown: use one of auto, {', '.join(engines)}")
    return _AUTOMATIC if engine == "auto" else (engine,)


def decodes_on_gpu(name: str) -> bool:
    from fastload._engines.gpu.checks import DECODERS

    return name in DECODERS
