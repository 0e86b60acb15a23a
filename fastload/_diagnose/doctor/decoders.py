"""Checks which image formats the core decodes."""

from fastload import _core
from fastload._diagnose.doctor.result import CheckResult
from fastload._storage.formats import LIBRARIES, PILLOW_FAULTS, formats_off


def formats() -> CheckResult:
    found = f"{', '.join(_core.formats())} natively, with {_core.libjpeg_version()}"
    if not (off := formats_off()):
        return CheckResult("Formats", found)
    # A note and not a problem: the batches are the same, and most datasets hold only JPEGs.
    notes = [f"{name} is left to Pillow, since {why}." for name, why in off.items()]
    if packages := [f"{LIBRARIES[name]}-dev" for name in off if name not in PILLOW_FAULTS]:
        notes.append(f"Install {' and '.join(packages)}, or the like, and build fastload again.")
    return CheckResult("Formats", found, " ".join(notes))
