"""Which fast paths are off in this process, and why. `explain()` and `fastload doctor` print it.

Each function gives a sentence for each path that is off. None of them changes anything.
"""

import inspect

import PIL
import torch
import torchvision
from torch.utils.data import DataLoader

from fastload import _core
from fastload._engines.base.mixing import mixers_that_differ
from fastload._lazy import targets, trials
from fastload._memory.ring import why_no_fence
from fastload._platform.shared_memory import CAN_MAKE_PRIVATE, why_no_arena
from fastload._storage.formats import formats_off
from fastload._torch_private import requirements


def in_kernels() -> list[str]:
    if not (why := _core.why_no_simd()):
        return []
    off = [f"the AVX2 kernels and our JPEG decoder are off, since {why}"]
    if not _core.has_own_huffman():
        off.append(f"our Huffman decoder is off, since it does not know {_core.libjpeg_version()}")
    return off


def in_formats() -> list[str]:
    return [f"native {name} is off, since {why}" for name, why in formats_off().items()]


def in_workers(*, pins: bool) -> list[str]:
    if missing := requirements.first_missing(requirements.WORKERS):
        return [f"our own workers are off, since this torch has no {missing}"]
    if why := why_no_arena():
        return [f"the shared ring is off, since {why}; batches go through torch's shared memory"]
    if pins and (why := why_no_fence()):
        return [f"page-locked slots are off, since {why}; a thread copies each batch to pin it"]
    return []


def in_slots() -> list[str]:
    if CAN_MAKE_PRIVATE:
        return []
    return [
        "deferring straight into shared memory is off, since Windows cannot part a sample from it "
        "again; workers copy each batch once"
    ]


def in_mixing() -> list[str]:
    why = f"torchvision {torchvision.__version__} computes it in another way"
    return [f"the fused {name} is off, since {why}" for name in mixers_that_differ()]


def in_inline_engine() -> list[str]:
    if missing := requirements.first_missing(requirements.INLINE):
        return [f"the inline engine is a plain DataLoader, since this torch has no {missing}"]
    return []


def in_order_of_batches() -> list[str]:
    if "in_order" in inspect.signature(DataLoader).parameters:
        return []
    return [f"batches out of order are off, since torch {torch.__version__} has no in_order"]


def in_deferral() -> list[str]:
    functions = targets.functions()
    if replaced := targets.image_access().replaced() + functions.replaced():
        return [f"deferred pixels are off, since {replaced[0]} has been replaced"]
    off = [f"deferring {name} is off, since it is missing" for name in functions.missing()]
    if setting := trials.setting_against_tensors():
        off.append(f"deferring is off for steps on tensors, since {setting}")
    versions = {"Pillow": PIL.__version__, "torchvision": torchvision.__version__}
    for library, steps in trials.steps_off().items():
        if steps:
            why = f"{library} {versions[library]} works in another way than the core"
            off.append(f"deferring is off for {', '.join(steps)}, since {why}")
    return off
