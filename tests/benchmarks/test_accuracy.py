"""The sums of benchmarks/training/accuracy.py."""

import math

import pytest
import torch

from benchmarks.training import accuracy


def test_agreement_and_divergence_from_the_reference():
    reference = torch.tensor([[0.8, 0.2], [0.1, 0.9]]).log()
    logits = torch.tensor([[0.4, 0.6], [0.1, 0.9]]).log()
    divergence = (0.8 * math.log(0.8 / 0.4) + 0.2 * math.log(0.2 / 0.6)) / 2
    expected = {"agree": 1, "correct": 2, "mean_kl": pytest.approx(divergence), "identical": False}
    assert accuracy.compare(logits, reference, torch.tensor([1, 1])) == expected


def test_only_identical_batches_skip_the_model(tmp_path):
    calls = []
    score = accuracy.Scorer(lambda images: calls.append(1) or images.flatten(1), tmp_path)
    first, second = torch.zeros(2, 1, 1, 2, 2)
    second[0, 0, 1, 1] = 1
    logits = score([(first, None), (second, None), (first.clone(), None)])
    assert (logits[:, 3].tolist(), len(calls)) == ([0, 1, 0], 2)
