"""Samples are written where the batch will need them, and a wrong prediction is harmless."""

import gc
import tracemalloc

import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

from fastload import FastLoader
from support.deferring import Custom, assert_as_dataloader, files_of

both_engines = pytest.mark.parametrize("num_workers", [0, 1])


def view(side):
    return v1.Compose([v1.RandomResizedCrop(side), v1.ToTensor()])


LARGE, SMALL = view(96), view(64)


def rgb(path):
    return Image.open(path).convert("RGB")


@pytest.fixture
def files(photo_folder):
    return files_of(photo_folder, 30) * 2


@both_engines
def test_views_are_written_into_their_stacks(files, num_workers):
    def get(path):
        views = [transform(rgb(path)) for transform in (LARGE, SMALL, SMALL)]
        return views, [each.data_ptr() for each in views]

    # A worker's addresses mean nothing here, but their steps do.
    *_, (stacks, addresses) = FastLoader(Custom(get, files), 6, num_workers=num_workers)
    for stack, column in zip(stacks, addresses, strict=True):
        assert column.diff().tolist() == [stack[0].nbytes] * 5
        assert num_workers or column[0] == stack.data_ptr()


def keeping_from(first):
    """Late in the epoch it begins to keep samples, to change them, and to give them again."""
    kept = []

    def get(item):
        number, path = item
        if len(kept) > 9:
            return kept[number % 9].add_(1).clone()
        sample = LARGE(rgb(path))
        if number >= first and number % 2:
            kept.append(sample)
        return sample

    return get


def twice(path):
    sample = LARGE(rgb(path))
    return sample, sample


def varying(path):
    views = [LARGE(rgb(path)) for _ in range(torch.randint(2, 4, ()))]
    return views[torch.randint(2, ())]


def changed_afterwards(path):
    return LARGE(rgb(path)).mul_(3)


def channels_last(dtype):
    steps = [v2.RandomResizedCrop((90, 101)), v2.RandomHorizontalFlip(), v2.ToImage()]
    transform = v2.Compose([*steps, v2.ToDtype(dtype, scale=True)])
    return lambda path: transform(rgb(path))


SAMPLES = {
    "twice": twice,
    "varying": varying,
    "changed afterwards": changed_afterwards,
    "transposed": lambda path: LARGE(rgb(path)).transpose(1, 2),
    "reinterpreted": lambda path: LARGE(rgb(path)).view(torch.int32).view(9, -1),
    **{
        f"channels last, {t}": channels_last(t)
        for t in (torch.uint8, torch.half, torch.float, torch.double)
    },
}


@both_engines
@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_that_does_not_end_up_as_predicted(files, name, num_workers):
    assert_as_dataloader(Custom(SAMPLES[name], files[:27]), 6, num_workers=num_workers)


@both_engines
def test_one_tensor_in_two_fields_gives_two_stacks(files, num_workers):
    for first, second in FastLoader(Custom(twice, files), 6, num_workers=num_workers):
        first.zero_()
        assert second.any()


@both_engines
@pytest.mark.parametrize("collate_fn", [None, tuple])
def test_a_kept_sample_and_its_batch_never_change_each_other(files, num_workers, collate_fn):
    def dataset():
        return Custom(keeping_from(20), enumerate(files))

    def seen(engine):
        torch.manual_seed(0)
        copies, options = [], {"num_workers": num_workers, "collate_fn": collate_fn}
        for batch in FastLoader(dataset(), 6, engine=engine, **options):
            copies.append(torch.stack(list(batch)))
            for sample in batch:
                sample.fill_(-1)
        return torch.stack(copies)

    # Not DataLoader, whose workers share an unstacked tensor with the batch, and so race.
    assert torch.equal(seen("auto"), seen("workers" if num_workers else "inline"))
    if collate_fn is None:
        assert_as_dataloader(dataset, 6, num_workers=num_workers)


@both_engines
def test_samples_of_different_sizes(files, num_workers):
    transform = v1.Compose([v1.Resize(100), v1.ToTensor()])
    dataset = Custom(lambda path: transform(rgb(path)), files)
    assert_as_dataloader(dataset, 2, num_workers=num_workers, collate_fn=tuple)


def test_memory_stays_flat_over_20_epochs(files):
    loader = FastLoader(Custom(lambda path: (LARGE(rgb(path)), SMALL(rgb(path))), files[:12]), 4)
    tracemalloc.start()
    try:
        sizes = []
        for _ in range(20):
            list(loader)
            gc.collect(1)
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[-1] - sizes[3] < 96 * 96 * 3 * 4
