"""One rank of test_torchrun.py's job. It writes down what it saw."""

import itertools
import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DistributedSampler, Subset, WeightedRandomSampler
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from fastload import BlockShuffleSampler, EvalSampler, FastLoader, PackedDataset


def seen(batches):
    return [[labels.tolist(), images.sum().item()] for images, labels in batches]


def block_shuffled(pack, checkpoint):
    """Three batches and a save by rank 0, or the rest of the epoch if there is a checkpoint."""
    dataset = PackedDataset(pack, v1.ToTensor())
    sampler = BlockShuffleSampler(dataset, block_size=4, window=8)
    loader, resumes = FastLoader(dataset, 4, sampler=sampler), checkpoint.exists()
    if resumes:
        loader.load_state_dict(torch.load(checkpoint, weights_only=True))
    sampler.set_epoch(2)
    batches = list(itertools.islice(loader, None if resumes else 3))
    dist.barrier()
    if dist.get_rank() == 0:
        torch.save(loader.state_dict(), checkpoint)
    return [label for _, labels in batches for label in labels.tolist()]


def main(folder, pack, results):
    dist.init_process_group("gloo")
    images = ImageFolder(folder, v1.Compose([v1.RandomResizedCrop(16), v1.ToTensor()]))
    images.samples = [(path, number) for number, (path, _) in enumerate(images.samples)]
    dataset = Subset(images, range(29))

    def loader(sampler, seed=0, workers=2):
        torch.manual_seed(seed)
        return FastLoader(dataset, 4, sampler=sampler, num_workers=workers, engine="native")

    unbroken = loader(DistributedSampler(dataset))
    unbroken.sampler.set_epoch(5)
    batches = iter(unbroken)
    first = seen(itertools.islice(batches, 1))
    states = [unbroken.state_dict()]
    dist.broadcast_object_list(states)  # Rank 0's, on every rank.
    rest = seen(itertools.chain(batches, unbroken))
    resumed = loader(DistributedSampler(dataset), seed=1, workers=0)
    resumed.load_state_dict(states[0])
    report = {
        "blocks": block_shuffled(pack, Path(results, "checkpoint.pt")),
        "first": first,
        "rest": rest,
        "resumed": seen(resumed) + seen(resumed),
        "same_image": seen(loader([0] * 4)),
        "weighted": seen(loader(WeightedRandomSampler([0, 0, 1], 5))),
        "evaluated": seen(loader(EvalSampler(dataset))),
        "threads": loader(None, workers="auto").num_workers,
    }
    Path(results, f"{dist.get_rank()}.json").write_text(json.dumps(report))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
