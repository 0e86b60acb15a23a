import shutil
import subprocess
import sys
from pathlib import Path

import pytest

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
