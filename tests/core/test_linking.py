import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fastload import _core
from support.native_runs import IS_SANITIZED

SHOW_LIBRARIES = """
import ctypes, sys
for decoy in sys.argv[1:]:
    ctypes.CDLL(decoy)
import fastload._core
print(*{line.split(None, 5)[5].strip() for line in open("/proc/self/maps") if "/libjpeg" in line},
      sep="\\n")
"""


def jpeg_libraries(*loaded_first):
    command = [sys.executable, "-c", SHOW_LIBRARIES, *loaded_first]
    return set(subprocess.check_output(command, text=True).strip().splitlines())


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_another_libjpeg_of_the_same_name_does_not_replace_ours(tmp_path):
    """torchvision bundles one, and is usually imported first."""
    (ours,) = jpeg_libraries()
    if Path(ours).parent.name == "fastload.libs":
        pytest.skip("a wheel's copy has a name of its own")
    decoy = str(shutil.copy(ours, tmp_path))
    assert jpeg_libraries(decoy) == {decoy, ours}


ROUND_TRIP = """
import ctypes, sys, zlib
for other in sys.argv[1:]:
    ctypes.CDLL(other, ctypes.RTLD_GLOBAL)
import numpy as np
from fastload import _core

data = _core.encode_jpeg(np.arange(9000).astype(np.uint8).reshape(50, 60, 3), 90, "420")
print(zlib.crc32(data), _core.check_jpeg(data), _core.inspect_jpeg(data) is not None)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.skipif(not shutil.which("cc") or not shutil.which("nm"), reason="needs cc and nm")
def test_a_libjpeg_in_the_global_scope_gets_no_call(tmp_path):
    """Neither from the core nor from our library, which also calls itself by name."""
    (ours,) = jpeg_libraries()
    if IS_SANITIZED:
        pytest.skip("sanitized builds link their libjpeg")
    assert not [name for name in symbols("--undefined-only", _core.__file__) if name[:5] == "jpeg_"]
    # In a wheel, scripts/repair_wheel.py has renamed them.
    defined = (name.removeprefix("fastload_") for name in symbols("--defined-only", ours))
    names = {name for name in defined if name.startswith("j")}
    assert "jpeg_read_header" in names
    source = "".join(f"void {name}(void) {{ __builtin_trap(); }}\n" for name in names)
    if subprocess.check_output(["uname", "-m"], text=True).strip() != platform.machine():
        pytest.skip("cc builds for another CPU than the emulated one")
    other = tmp_path / "libother.so"
    subprocess.run(["cc", "-shared", "-o", other, "-xc", "-"], input=source, text=True, check=True)
    alone, beside = (
        subprocess.check_output([sys.executable, "-c", ROUND_TRIP, *first], text=True)
        for first in ([], [other])
    )
    assert beside == alone
    assert alone.split()[1:] == ["None", "True"]


def symbols(kind, library):
    lines = subprocess.check_output(["nm", "-D", kind, library], text=True).splitlines()
    return [line.split()[-1].partition("@")[0] for line in lines]
