import re

import pytest
import torch

from fastload._diagnose.bench.race import Settings
from fastload._diagnose.bench.run import Diagnosis, run_bench
from fastload._diagnose.doctor import examine

pytestmark = pytest.mark.gpu


def test_the_doctor_measures_the_gpu():
    findings = {finding.topic: finding for finding in examine(None)}
    assert torch.cuda.get_device_name() in findings["GPU"].found
    assert (torch.version.hip or torch.version.cuda) in findings["Driver"].found
    pinned, pageable = map(float, re.findall(r"([\d.]+) GB/s", findings["Copies"].found))
    assert min(pinned, pageable) > 0
    assert [findings[topic].fix for topic in ("GPU", "Driver", "Decoders")] == [None] * 3


def test_every_usable_decoder_trains(photo_folder):
    settings = Settings(workers=1, batch_size=4, turns=1, seconds=0, device="cuda")
    asked = Diagnosis(model="resnet18", timeline=True)
    report = run_bench(photo_folder, settings, max_images=8, diagnosis=asked)
    for decoder in ("cuda", "dali", "nvjpeg"):
        if decoder not in report.left_out:
            assert report.training[f"{decoder}_pack"].engine == decoder
    assert report.training["fastload_pack"].timeline
    assert any("copy to the GPU" in line for line in report.verdict.now.evidence)
