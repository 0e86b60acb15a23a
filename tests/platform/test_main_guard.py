import subprocess
import sys

# As on Windows: any worker would run the script again, and stop with multiprocessing's error.
UNGUARDED = """
import multiprocessing, sys
from torchvision import transforms as v1
from fastload import FastLoader, PackedDataset, pack

multiprocessing.set_start_method("spawn")
steps = v1.Compose([v1.RandomResizedCrop(32), v1.RandomHorizontalFlip(), v1.ToTensor()])
dataset = PackedDataset(pack(*sys.argv[1:]).path, steps, lambda label: label + 1)
loader = FastLoader(dataset, 5, shuffle=True, num_workers=2, persistent_workers=True)
print(loader.explain().engine, [sum(int(labels.sum()) for _, labels in loader) for _ in range(2)])
"""


def test_the_native_engine_needs_no_main_guard(plain_tree, tmp_path):
    (script := tmp_path / "train.py").write_text(UNGUARDED)
    command = [sys.executable, script, plain_tree, tmp_path / "out"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "native [48, 48]\n"), result.stderr
