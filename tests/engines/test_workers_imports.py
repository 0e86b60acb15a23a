"""A spawned worker imports torchvision only where it serves, and then draws as before."""

import subprocess
import sys

SCRIPT = """
import random, sys
import numpy as np, torch
from fastload import FastLoader


def heavy():
    return [name for name in ("PIL", "torchvision", "torch._dynamo") if name in sys.modules]


def draws():
    return random.random(), np.random.rand(), torch.rand(()).item()


class Reporting(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        if index == 0:
            return heavy(), draws()
        from fastload._engines.python import libraries
        from PIL import Image

        if index == 2:
            libraries._SECONDS_WITHOUT_DEFERRAL = 0
        scope = sys.modules.get("fastload._lazy.scope")
        return bool(scope and scope.this_thread.scope), draws()


def first(samples):
    return samples[0]


if __name__ == "__main__":
    def epoch(kind, context, **options):
        options |= {"collate_fn": first, "multiprocessing_context": context, "num_workers": 1}
        return zip(*kind(Reporting(), generator=torch.Generator().manual_seed(0), **options))

    found, ours = epoch(FastLoader, "spawn", on_error="skip")
    _, theirs = epoch(torch.utils.data.DataLoader, None)
    print(found, ours == theirs)
"""


def test_torchvision_waits_until_pillow_has_been_busy(tmp_path):
    (script := tmp_path / "train.py").write_text(SCRIPT)
    printed = subprocess.check_output([sys.executable, script], text=True)
    assert printed.strip() == "([], False, False, True) True"
