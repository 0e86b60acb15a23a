"""Checks that all the code which the compiled route stands in for is still the libraries' own."""

from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any

import torch
from PIL import Image, JpegImagePlugin, PngImagePlugin
from torch.utils.data import default_collate
from torchvision.transforms import v2

from fastload._errors import Altered
from fastload._patches import settings
from fastload._patches.library_code import OPENED, Entry, inspect_code
from fastload._patches.own_code import is_library_own
from fastload._patches.snapshot import Snapshot
from fastload._patches.state import QUICK, State
from fastload._recipe.compiler import helpers_of, is_known
from fastload._sources import Node
from fastload._torch_private import collate_functions

_ON_ANY_OBJECT = ("__getattribute__", "__getattr__")
_ON_A_DATASET = ("__getitem__", "__getitems__", *_ON_ANY_OBJECT)
_ON_A_STEP = ("__call__", "__iter__", *_ON_ANY_OBJECT)
# What Pillow, NumPy and `with` call without naming it.
_ON_AN_IMAGE = ("__init__", "__enter__", "__exit__", "__array_interface__", *_ON_ANY_OBJECT)
_PNG_CHUNKS = "IHDR PLTE IDAT IEND tRNS gAMA cHRM sRGB iCCP pHYs eXIf tEXt zTXt iTXt"
_ON_A_PNG = ("call", "read", "push", "crc", *(f"chunk_{name}" for name in _PNG_CHUNKS.split()))


def audit(root: Node) -> Snapshot:
    """Raise Altered if anything is patched or hooked. Else note all that must stay as it is."""
    snapshot, parts, sources = Snapshot(), list(root.parts()), root.sources()
    transforms = State(snapshot, QUICK, follows_users=False)
    transforms.note(*(source.dataset.transform for source in sources))
    steps = [each for each in transforms.objects if is_known(type(each))]
    opens_files = any(source.size is None for source in sources)
    entries = [
        *_entries([type(owner) for owner, _ in parts], _ON_A_DATASET),
        *(entry for source in sources for entry in source.loading_code()),
        *library_entries(transforms.objects, opens_files=opens_files),
    ]
    findings = inspect_code(entries)
    snapshot.include(findings.snapshot)
    if findings.replaced:
        raise Altered(f"{findings.replaced} has been replaced")
    State(snapshot, QUICK, follows_users=False).note_parts(parts)
    for owner, _ in parts:
        methods = _methods_of(type(owner)) & findings.names
        snapshot.note_names(owner, {*methods, *_ON_A_DATASET, "transform", "target_transform"})
        if replaced := methods & vars(owner).keys():
            raise Altered(f"{type(owner).__name__} has its own {min(replaced)}")
    changed = [*settings.for_any_pipeline(snapshot)]
    changed += settings.for_collating(collate_functions(warns=False) or {}, snapshot)
    if any(isinstance(step, torch.nn.Module) for step in steps):
        changed += settings.for_modules(snapshot)
    if any(type(step) is v2.ToImage for step in steps):
        changed += settings.for_tv_tensors(snapshot)
    if opens_files:
        changed += settings.for_files(snapshot)
    if changed:
        raise Altered(changed[0])
    return snapshot


def library_entries(objects: Iterable[Any], *, opens_files: bool = True) -> Iterator[Entry]:
    """Where these objects, and images and collating in general, enter the libraries' code."""
    yield None, default_collate
    # It finds this function in a table, so that no name leads there.
    if stack := (collate_functions(warns=False) or {}).get(torch.Tensor):
        yield from [(None, stack)] if is_library_own(stack) else ()
    if opens_files:
        yield from [(Image, "open"), (JpegImagePlugin, "jpeg_factory")]
        # It finds the method for each chunk by building its name.
        yield from _entries([PngImagePlugin.PngStream], _ON_A_PNG)
    yield from _entries(OPENED, _ON_AN_IMAGE)
    for each in objects:
        if is_known(kind := type(each)):
            yield from _entries([kind, *helpers_of(kind)], _ON_A_STEP)
        elif kind is FunctionType and is_library_own(each):  # Such as timm's `aug_fn`.
            yield None, each


def _entries(kinds: Iterable[type], names: tuple[str, ...]) -> list[Entry]:
    return [(kind, name) for kind in kinds for name in names]


def _methods_of(kind: type) -> set[str]:
    members = (member for each in kind.__mro__ for member in vars(each).items())
    return {name for name, value in members if type(value) is FunctionType}
