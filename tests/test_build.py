"""What a source build says when it cannot go on."""

import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
def test_a_build_without_libjpeg_names_the_command_that_installs_it(tmp_path):
    # CMake looks for headers only under this empty root.
    hide = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    command = ["cmake", "-S", Path(__file__).parents[1], "-B", tmp_path / "build", *hide]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode != 0
    assert "sudo apt-get install libjpeg-dev" in result.stderr
