"""When timings are not to be trusted. Every reading here is made up, so nothing is timed."""

from types import SimpleNamespace

import pytest

from fastload._diagnose.bench import run
from fastload._diagnose.bench.noise import judge_noise
from fastload._diagnose.bench.race import Result, Spread
from fastload._diagnose.bench.verdict import choose
from fastload._diagnose.measure import gpu_load, load
from fastload._diagnose.measure.doubts import gpu_doubts, load_doubts
from fastload._diagnose.measure.load import Load, LoadMeter
from fastload._diagnose.measure.timing import Turn
from fastload._platform.load import Counters

BUSY, THROTTLED = ["The machine is busy"], ["The CPU is throttled"]


def result(label, speeds):
    turns = [Turn(speed, 1, 1) for speed in speeds]
    return Result(Spread.of(speeds), Spread.of([1]), turns, None, None, label)


@pytest.mark.parametrize(
    ("own", "passed", "machine", "shares", "expected"),
    [
        # Over ten seconds. Our workers may take everything, and the two counts may differ a bit.
        (20, Counters(19.8), (2, 2, None), {}, []),
        (18, Counters(19), (2, 2, None), {"others": 0.05}, []),
        (10, Counters(20), (2, 2, None), {"others": 0.5}, BUSY),
        (0, Counters(10), (2, 2, None), {"others": 0.5}, BUSY),
        (14, Counters(14, stolen=6), (2, 2, None), {"stolen": 0.3}, BUSY),
        (16, Counters(18, stolen=2), (2, 2, None), {"others": 0.1, "stolen": 0.1}, BUSY),
        # Four cores of a host's 64. Neighbours matter once they fill it, or share our quota.
        (40, Counters(500, group_worked=40), (4, 64, 4), {}, []),
        (20, Counters(640, group_worked=20), (4, 64, 4), {"others": 0.5}, BUSY),
        (20, Counters(40, group_worked=40), (4, 64, 4), {"others": 0.5}, BUSY),
        (40, Counters(475, stolen=25), (4, 64, None), {"stolen": 0.05}, []),
        (36, Counters(36, 0, 0, 36, 4), (4, 64, 4), {"throttled": 0.1}, []),
        (5, Counters(5, 0, 0, 5, 5), (1, 64, 0.5), {"throttled": 0.5}, THROTTLED),
        (20, Counters(20, overheated=4), (2, 2, None), {"overheated": 0.2}, THROTTLED),
        # A sandbox may show no counters at all.
        (20, Counters(), (2, 2, None), {}, []),
    ],
)
def test_what_the_counters_mean(own, passed, machine, shares, expected):
    cores, counted, quota = machine
    seen = Load.of(10, own, passed, cores=cores, counted=counted, quota=quota)
    assert vars(seen) == pytest.approx(vars(Load(10, cores, quota=quota, **shares)))
    assert [doubt.summary for doubt in load_doubts(seen)] == expected


def test_the_meter_counts_only_its_spells(monkeypatch):
    # The clock, our own work and everyone's. Between the spells, others have had both cores.
    readings = [(0, 0, 0), (5, 10, 10), (50, 10, 100), (55, 15, 110)]
    counters = ((clock, own, *Counters(worked)) for clock, own, worked in readings)
    monkeypatch.setattr(load, "_read", lambda: next(counters))
    for name, value in {"usable_cores": 2, "counted_cores": 2, "cpu_quotas": {}}.items():
        monkeypatch.setattr(load, name, lambda value=value: value)
    meter = LoadMeter()
    for _ in range(2):
        with meter.running():
            pass
    assert meter.load() == Load(10, 2, others=0.25)


@pytest.mark.parametrize(
    ("stage", "seen", "kinds"),
    [
        ("sweep", {"others": 0.5}, ["busy"]),
        ("training", {"stolen": 0.5}, ["busy"]),
        ("training", {"throttled": 0.5}, ["throttled"]),
        ("sweep", {"throttled": 0.5}, []),
    ],
)
def test_trouble_in_one_stage_of_a_run(stage, seen, kinds):
    loads = {"loading": Load(1, 2), stage: Load(1, 2, quota=2, **seen)}
    report = run._with_doubts(run.Report(*[None] * 11, load=loads))
    assert [doubt.kind for doubt in report.doubts] == kinds


@pytest.mark.parametrize(
    ("stock", "fast", "changes", "is_withheld", "words"),
    [
        ([100, 120, 90], [400, 330, 420], True, False, None),
        ([100, 100, 100], [300, 150, 320], True, True, '"fast" gave from 150 to 320 img/s'),
        ([100, 50, 100], [140, 140, 140], True, True, '"stock" gave from 50 to 100 img/s'),
        ([100, 50, 100], [800, 700, 800], True, False, "At worst the gain is 7.0 times"),
        ([100] * 5, [300, 150, 320, 310, 290], True, False, None),
        ([100, 100, 100], [115, 95, 112], True, True, "0.95 to 1.15 times"),
        ([100, 100, 100], [105, 95, 102], False, False, None),
        ([100, 100, 100], [130, 95, 102], False, True, "0.95 to 1.30 times"),
        ([100], [400], True, False, "timed once"),
    ],
)
def test_noise_counts_where_it_could_change_the_verdict(stock, fast, changes, is_withheld, words):
    results = {
        "stock_folder": result("stock", stock),
        "fastload_folder": result("fast", fast),
        "workers_folder": result("beside the point", [1, 100, 10000]),
    }
    best = "fastload_folder" if changes else "stock_folder"
    verdict = SimpleNamespace(current="stock_folder", best=best, change=["..."] * changes)
    doubts, caveat = judge_noise(results, verdict)
    assert len(doubts) == is_withheld
    said = doubts[0].evidence if doubts else caveat
    assert words in said if words else said is None


@pytest.mark.parametrize("name", ["fastload_pack", "cuda_folder"])
@pytest.mark.parametrize(("speeds", "is_withheld"), [([90, 100, 300], True), ([9, 50, 90], False)])
def test_no_change_rests_on_every_fastloader(name, speeds, is_withheld):
    steady = {each: result(each, [100] * 3) for each in ("stock_folder", "fastload_folder")}
    verdict = SimpleNamespace(current="stock_folder", best="stock_folder", change=[])
    doubts, _ = judge_noise(steady | {name: result(name, speeds)}, verdict)
    assert [name in doubt.evidence for doubt in doubts] == [True] * is_withheld


@pytest.mark.parametrize("decoder", ["cuda", "dali", "nvjpeg"])
@pytest.mark.parametrize(
    ("cpu", "gpu", "is_advised"),
    [
        ([1000, 1000, 1000], [1090, 1090, 1090], False),
        ([1000, 1000, 1000], [1150, 1120, 1160], True),
        ([1000, 1250, 950], [1200, 1300, 1200], False),
        ([1000, 1000, 1000], [1400, 980, 1400], False),
        ([1000, 1300, 1000, 990, 1010], [1400, 980, 1400, 1390, 1410], True),
        ([1000], [1300], False),
        ([1000], [2000], True),
    ],
)
def test_a_gpu_decoder_is_advised_only_for_a_clear_lead(decoder, cpu, gpu, is_advised):
    speeds = {"stock_pack": [200] * len(cpu), "fastload_pack": cpu, f"{decoder}_pack": gpu}
    best, remarks = choose({name: result(name, each) for name, each in speeds.items()})
    assert best == (f"{decoder}_pack" if is_advised else "fastload_pack")
    assert [decoder in remark for remark in remarks] == [True] * (not is_advised)


@pytest.mark.parametrize(
    ("speeds", "expected"),
    [
        ((100, 500, 540, 520, 545), "fastload_folder"),
        ((100, 500, 900, 900, 950), "cuda_folder"),
        ((100, 500, 700, 900, 980), "fastload_pack"),
        ((100, 500, 700, 900, 2000), "cuda_pack"),
    ],
)
def test_a_gpu_decoder_must_lead_every_smaller_change(speeds, expected):
    names = ("stock_folder", "fastload_folder", "cuda_folder", "fastload_pack", "cuda_pack")
    results = {name: result(name, [speed] * 3) for name, speed in zip(names, speeds, strict=True)}
    assert choose(results)[0] == expected


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("3, Not Active, Not Active\n", []),
        ("97, Not Active, [N/A]\n", ["The GPU is busy"]),
        ("0, Not Active, Active\n", ["The GPU is throttled"]),
        ("[N/A], [N/A], [N/A]\n", []),
    ],
)
def test_what_the_gpus_driver_says(answer, expected):
    assert [doubt.summary for doubt in gpu_doubts(gpu_load.parse(answer))] == expected
