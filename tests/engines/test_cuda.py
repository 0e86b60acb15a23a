"""decode="cuda" gives the CPU engine's bytes: on a GPU, and with its kernels run on the host."""

import functools
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, default_collate
from torchvision import transforms as v1
from torchvision.datasets import CIFAR10, ImageFolder
from torchvision.io import decode_image
from torchvision.transforms import InterpolationMode, v2

from fastload import PackedDataset, pack
from fastload._engines.gpu import cuda
from fastload._engines.gpu.output import allocation_stream
from support import awkward
from support.gpu_decoding import seeded
from support.pictures import MEAN, STD, encode, photo, write_folder

BILINEAR, BICUBIC = InterpolationMode.BILINEAR, InterpolationMode.BICUBIC


def floats(*steps, last=()):
    return v1.Compose([*steps, v1.ToTensor(), v1.Normalize(MEAN, STD), *last])


def timm_recipe(side, **options):
    create_transform = pytest.importorskip("timm.data").create_transform
    return create_transform(side, is_training=True, re_mode="pixel", **options)


def tensors(*steps):
    return v2.Compose([v2.ToImage(), *steps, v2.ToDtype(torch.float32, scale=True)])


RECIPES = {
    "train": lambda side: floats(v1.RandomResizedCrop(side), v1.RandomHorizontalFlip()),
    "eval": lambda side: floats(v1.Resize(side + 9, BICUBIC), v1.CenterCrop(side)),
    "trivial": lambda side: floats(
        v1.RandomResizedCrop((side - 1, side + 1), interpolation=InterpolationMode.LANCZOS),
        v1.RandomVerticalFlip(),
        v1.TrivialAugmentWide(interpolation=BILINEAR),
        last=[v1.RandomErasing(0.7, value="random"), v1.RandomHorizontalFlip()],
    ),
    "simclr": lambda side: floats(
        v1.RandomResizedCrop(side),
        v1.RandomHorizontalFlip(),
        v1.RandomApply([v1.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8),
        v1.RandomGrayscale(0.2),
        v1.RandomApply([v1.GaussianBlur(9)]),
    ),
    "augment first": lambda side: floats(
        v1.RandomHorizontalFlip(),
        v1.RandAugment(),
        v1.RandomCrop(side + 8, 4, pad_if_needed=True, padding_mode="reflect"),
        v1.Resize(side + 3),
        v1.Resize(side, InterpolationMode.NEAREST),
    ),
    "grey": lambda side: v1.Compose(
        [v1.RandomResizedCrop(side), v1.Grayscale(), v1.AutoAugment(), v1.PILToTensor()]
    ),
    "v2 tensors": lambda side: tensors(
        v2.RandomResizedCrop(side), v2.RandAugment(interpolation=BILINEAR), v2.RandomErasing()
    ),
    "float resize": lambda side: v1.Compose(
        [v1.ToTensor(), v1.RandomResizedCrop(side), v1.RandomHorizontalFlip()]
    ),
    "timm": lambda side: timm_recipe(
        side, auto_augment="rand-m9-mstd0.5-inc1", interpolation="bicubic", re_prob=0.5, re_count=3
    ),
    "timm 3a": lambda side: timm_recipe(side, auto_augment="3a", interpolation="random"),
}
TRAIN = RECIPES["train"](32)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)], ids=["host", "gpu"])
def device(request, monkeypatch):
    if request.param == "cpu":
        monkeypatch.setattr("fastload._engines.gpu.engine.check_machine", lambda *_: None)
    return request.param


@pytest.fixture
def on_kernels(device):
    return functools.partial(seeded, decode="cuda", device=device)


@pytest.fixture
def redone(monkeypatch):
    """The samples that the kernels have left to the CPU."""
    from fastload._engines.base import repair

    places, redo = [], repair.redo
    monkeypatch.setattr(repair, "redo", lambda *it: (places.extend(it[1]), redo(*it)))
    return places


@pytest.fixture
def jpegs(monkeypatch):
    """For each batch, how many files the kernels were given to decode."""
    counts, poll = [], cuda._poll

    def counting(pool, job, *rest):
        if (outcome := poll(pool, job, *rest)) is not None:
            counts.append(job.jpegs)
        return outcome

    monkeypatch.setattr(cuda, "_poll", counting)
    return counts


def assert_same_bytes(ours, theirs):
    ours, theirs = list(ours), list(theirs)
    assert len(ours) == len(theirs) > 0
    for our_batch, their_batch in zip(ours, theirs, strict=True):
        assert type(our_batch) is type(their_batch)
        torch.testing.assert_close(
            our_batch, their_batch, rtol=0, atol=0, check_device=False, check_stride=True
        )


@pytest.fixture
def check(on_kernels):
    def check(dataset, batch_size=8, **options):
        ours = on_kernels(dataset, batch_size, **options)
        assert ours.explain().engine == "cuda"
        assert_same_bytes(ours, seeded(dataset, batch_size, engine="native", **options))

    return check


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_runs_wholly_on_the_kernels(photo_folder, check, redone, jpegs, name):
    dataset = ImageFolder(photo_folder, RECIPES[name](40))
    dataset.samples *= 4
    check(dataset, 16)
    assert sum(jpegs) == len(dataset)
    assert not redone


@pytest.mark.parametrize("name", RECIPES)
def test_real_images(real_images, device, on_kernels, redone, jpegs, name):
    dataset = ImageFolder(real_images, RECIPES[name](224))
    if device == "cpu" and name != "train":  # One host thread stands in for all of a GPU's.
        dataset.samples = dataset.samples[list(RECIPES).index(name) :: 25]
    assert_same_bytes(on_kernels(dataset, 125), seeded(dataset, 125))
    assert sum(jpegs) >= 0.9 * len(dataset)  # A few are progressive.
    assert not redone


@pytest.fixture(scope="module")
def awkward_folder(tmp_path_factory):
    files = awkward.good_files() | awkward.broken_files()
    return awkward.write_tree(tmp_path_factory.mktemp("awkward"), files)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", RECIPES)
def test_the_awkward_folder(awkward_folder, check, name):
    check(ImageFolder(awkward_folder, RECIPES[name](24), allow_empty=True), 16, on_error="skip")


@pytest.mark.parametrize("memory_format", [None, torch.channels_last])
@pytest.mark.parametrize("dtype", [None, torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("name", ["train", "trivial", "grey", "float resize"])
def test_any_dtype_and_memory_format(photo_folder, device, on_kernels, name, dtype, memory_format):
    dataset = ImageFolder(photo_folder, RECIPES[name](20))
    form = {"dtype": dtype, "memory_format": memory_format}
    ours = list(on_kernels(dataset, **form))
    assert ours[0][0].device.type == ours[0][1].device.type == device
    for place in {None, device}:  # The CPU engine leaves the conversion to a GPU, if it has one.
        assert_same_bytes(ours, seeded(dataset, device=place, **form))


def test_packs_arrays_and_folders_share_a_batch(photo_folder, tmp_path, check, redone):
    pack(photo_folder, tmp_path / "raw", raw=True)
    pack(photo_folder, tmp_path / "jpeg", size=48)
    cifar = CIFAR10.__new__(CIFAR10)
    cifar.data = np.random.default_rng(0).integers(0, 256, (20, 32, 32, 3), np.uint8)
    cifar.targets, cifar.target_transform = list(range(20)), None
    cifar.transform = v1.Compose([v1.RandomCrop(32, 4), v1.RandomHorizontalFlip(), v1.ToTensor()])
    packs = [PackedDataset(tmp_path / name, TRAIN) for name in ("raw", "jpeg")]
    check(ConcatDataset([ImageFolder(photo_folder, RECIPES["simclr"](32)), *packs, cifar]))
    assert not redone


@pytest.mark.parametrize("name", RECIPES)
def test_the_cpus_share_changes_no_byte(photo_folder, check, jpegs, monkeypatch, name):
    monkeypatch.setattr(cuda, "cpu_shares", lambda _: (share for share in (0, 0, 0.5, 1)))
    check(ImageFolder(photo_folder, RECIPES[name](24)), 10)
    assert jpegs == [10, 5, 0]


def test_fields_come_with_their_images(tmp_path, on_kernels):
    samples = [{"image": photo(n), "caption": f"photo {n}", "score": n / 4} for n in range(10)]
    pack(samples, tmp_path / "pack")
    dataset = PackedDataset(tmp_path / "pack", TRAIN, fields=["caption", "score"])
    for (images, fields), theirs in zip(on_kernels(dataset, 4), seeded(dataset, 4), strict=True):
        assert fields.pop("caption") == theirs[1].pop("caption")
        assert_same_bytes([[images, fields]], [theirs])


def test_images_that_keep_their_size(tmp_path, check, on_kernels):
    dataset = ImageFolder(write_folder(tmp_path, 6, (33, 21)), v1.ToTensor())
    check(dataset, 4)
    photo(0, 34, 21).save(dataset.samples[3][0])
    with pytest.raises(RuntimeError, match="stack expects each tensor to be equal size"):
        list(on_kernels(dataset, 6))


def test_torchvisions_loader_draws_alike_whichever_decoder_refuses_a_file(tmp_path, check):
    transform = v2.Compose([v2.RandomCrop((58, 32)), v2.ToDtype(torch.float32, scale=True)])
    dataset = ImageFolder(write_folder(tmp_path, 12), transform, loader=decode_image)
    photo(0).save(dataset.samples[3][0], "PNG")
    # Libjpeg warns of the extra bytes, so the CPU's decoder may refuse what the GPU's serves.
    for path, _ in dataset.samples[4:]:
        Path(path).write_bytes(Path(path).read_bytes()[:-2] + bytes(9) + b"\xff\xd9")
    check(dataset, 4, dtype=torch.float16)


def test_a_garbled_scan_gives_the_cpu_engines_pixels(tmp_path, check, redone):
    dataset = ImageFolder(write_folder(tmp_path, 4), floats(v1.Resize((20, 20))))
    data = encode(photo(0))
    Path(dataset.samples[1][0]).write_bytes(data[:-600].rstrip(b"\xff") + b"\xff\xd9")
    check(dataset, 4, memory_format=torch.channels_last)
    assert len(redone) == 2  # By each engine.


@pytest.mark.parametrize("kilobytes", [20, 100, 400])
def test_a_batch_or_an_image_larger_than_the_workspace(
    photo_folder, check, redone, monkeypatch, kilobytes
):
    monkeypatch.setattr(cuda, "_MOST_WORKSPACE", kilobytes << 10)
    check(ImageFolder(photo_folder, RECIPES["simclr"](32)), 30)
    assert not redone


@pytest.mark.parametrize("first", [[], [v1.RandomVerticalFlip(1)]], ids=["resize", "edit"])
def test_large_images(tmp_path, check, redone, jpegs, first):
    image = photo(0, 300, 200).resize((2400, 1600), Image.Resampling.NEAREST)
    kinds = [{}, {"restart_marker_rows": 1}, {"restart_marker_blocks": 3}, {"progressive": True}]
    files = {f"a/{number}.jpg": encode(image, **kind) for number, kind in enumerate(kinds)}
    check(ImageFolder(awkward.write_tree(tmp_path, files), v1.Compose([*first, TRAIN])), 4)
    assert jpegs == [3]
    assert not redone


def test_a_run_resumes_under_the_other_decoder(photo_folder, on_kernels):
    dataset = ImageFolder(photo_folder, RECIPES["trivial"](24))
    expected = list(seeded(dataset, 4))
    for first, second in ((seeded, on_kernels), (on_kernels, seeded)):
        before, after = first(dataset, 4), second(dataset, 4)
        batches = iter(before)
        taken = [next(batches) for _ in range(3)]
        after.load_state_dict(before.state_dict())
        assert_same_bytes([*taken, *after], expected)


@pytest.mark.parametrize("mixer", [v2.MixUp, v2.CutMix])
def test_a_collate_fn_runs_on_the_finished_images(photo_folder, device, on_kernels, mixer):
    mix, seen = mixer(num_classes=3), set()

    def collate(samples):
        seen.add((samples[0][0].device.type, samples[0][0].dtype))
        return mix(*default_collate(samples))

    dataset, options = ImageFolder(photo_folder, TRAIN), {"dtype": torch.bfloat16}
    ours = list(on_kernels(dataset, collate_fn=collate, **options))
    assert seen == {(device, torch.float32)}
    assert [each.device.type for each in ours[0]] == [device] * 2
    assert_same_bytes(ours, seeded(dataset, collate_fn=collate, **options))


@pytest.mark.gpu
def test_a_collate_fns_draws_on_the_gpu_repeat_and_leave_the_models_alone(photo_folder):
    def noisy(samples):
        images, labels = default_collate(samples)
        return [torch.randn_like(images), labels]

    dataset, state = ImageFolder(photo_folder, TRAIN), torch.cuda.get_rng_state()
    first = list(seeded(dataset, decode="cuda", collate_fn=noisy))
    assert torch.equal(torch.cuda.get_rng_state(), state)
    assert not torch.equal(first[0][0], first[1][0])
    torch.randn(9, device="cuda")
    assert_same_bytes(seeded(dataset, decode="cuda", collate_fn=noisy), first)


@pytest.mark.gpu
@pytest.mark.parametrize("decode", ["cuda", "nvjpeg"])
def test_a_batch_is_written_after_torch_has_filled_its_memory(photo_folder, decode):
    dataset = ImageFolder(photo_folder, TRAIN)
    expected = list(seeded(dataset, decode=decode))
    with torch.cuda.stream(allocation_stream(expected[0][0].device)):
        torch.cuda._sleep(1_000_000_000)  # Holds the fills back.
    torch.use_deterministic_algorithms(True)
    try:
        ours = list(seeded(dataset, decode=decode))
    finally:
        torch.use_deterministic_algorithms(False)
    torch.cuda.synchronize()
    assert_same_bytes(ours, expected)


@pytest.mark.gpu
def test_gpu_memory_is_bounded_and_flat(photo_folder):
    dataset = ImageFolder(photo_folder, RECIPES["train"](224))
    dataset.samples *= 60
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    loader, before, held = seeded(dataset, 256, decode="cuda"), torch.cuda.memory_allocated(), []
    for _ in range(5):
        batch_bytes = max(images.nbytes for images, _ in loader)
        held.append(torch.cuda.memory_allocated() - before)
    assert held == [0] * 5
    batches = (cuda.CudaDecoder.batches_in_flight + 2) * batch_bytes
    assert torch.cuda.max_memory_allocated() - before < batches + 10**9


@pytest.mark.gpu
def test_running_out_of_gpu_memory_is_torchs_error_and_can_be_survived(photo_folder):
    dataset = ImageFolder(photo_folder, TRAIN)
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + (8 << 20)
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(torch.OutOfMemoryError), pytest.MonkeyPatch.context() as patch:
            patch.setattr(cuda, "_FEWEST_SAMPLES", 1000)
            list(seeded(dataset, decode="cuda"))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert_same_bytes(seeded(dataset, decode="cuda"), seeded(dataset))
