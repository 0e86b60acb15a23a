from dataclasses import replace

import pytest

from fastload._diagnose.bench.bottleneck import Measurements, find_bottleneck

DECODING = Measurements(loading=3000, busy_cores=15, cores=16, read_share=0.02, copying=90_000)


@pytest.mark.parametrize(
    ("change", "bound"),
    [
        ({}, "decode"),
        ({"training": 2900, "ceiling": 12_000}, "decode"),
        ({"read_share": 0.9, "busy_cores": 2}, "disk"),
        ({"read_share": 0.9}, "decode"),  # Waiting costs nothing while every core is busy.
        ({"copying": 3100, "busy_cores": 2}, "transfer"),
        ({"copying": 3100, "training": 2400, "ceiling": 12_000}, "transfer"),
        ({"handover_share": 0.9}, "transfer"),
        ({"training": 2700, "ceiling": 2800}, "model"),
        ({"training": 300, "ceiling": 400}, "model"),
        ({"training": 395, "ceiling": 400, "copying": 3100, "read_share": 0.9}, "model"),
    ],
)
def test_the_bound(change, bound):
    assert find_bottleneck(replace(DECODING, **change)).bound == bound


def test_the_evidence_holds_the_measurements():
    text = " ".join(find_bottleneck(replace(DECODING, training=2400, ceiling=12_000)).evidence)
    for figure in ("2,400", "20% of", "12,000", "3,000", "15.0 of 16", "take 2%", "90,000"):
        assert figure in text


def test_idle_cores_are_pointed_out():
    def mentions_them(**change):
        return (
            "under half of the cores" in find_bottleneck(replace(DECODING, **change)).evidence[-1]
        )

    assert mentions_them(busy_cores=3)
    assert not mentions_them()
    assert not mentions_them(busy_cores=3, decodes_on_gpu=True)
