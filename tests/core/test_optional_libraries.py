"""libdeflate and libwebp: a build may lack them, and one that has them uses its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fastload import _core
from support.formats import needs
from support.native_runs import IS_SANITIZED

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(not os.environ.get("CI"), reason="elsewhere they are optional")
def test_ci_has_every_format():
    """Or their tests would be skipped without anyone noticing."""
    assert _core.formats() == ["JPEG", "PNG", "WEBP"]


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
@pytest.mark.parametrize(("setting", "succeeds"), [("AUTO", True), ("ON", False)])
def test_a_missing_library_stops_only_a_build_that_insists(tmp_path, setting, succeeds):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\nproject(bare NONE)\n"
        f'include("{ROOT.as_posix()}/cmake/formats.cmake")\n'
    )
    # CMake looks for headers only under this root, which has none.
    hide = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    command = ["cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DFASTLOAD_WEBP={setting}"]
    result = subprocess.run([*command, *hide], capture_output=True, text=True)
    assert (result.returncode == 0) is succeeds
    assert "libdeflate-dev" in result.stderr
    assert "libwebp-dev" in result.stderr


@needs("WEBP")
@pytest.mark.skipif(IS_SANITIZED, reason="it loads the core into a child process")
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_another_libwebp_of_the_same_name_does_not_replace_ours(tmp_path):
    """torchvision bundles one, and is usually imported first."""

    def libraries(*loaded_first):
        script = (
            "import ctypes, sys; [*map(ctypes.CDLL, sys.argv[1:])]; "
            "print(open('/proc/self/maps').read())"
        )
        command = [sys.executable, "-c", script, *loaded_first]
        return {w for w in subprocess.check_output(command, text=True).split() if "/libwebp." in w}

    core = _core.__file__
    if not (ours := libraries(core)):
        pytest.skip("a wheel's copy has a name of its own")
    decoy = str(shutil.copy(*ours, tmp_path))
    assert libraries(decoy, core) == {decoy, *ours}
