"""Compares random draws."""

import numpy as np


def assert_same_distribution(ours, theirs):
    """A two-sample Kolmogorov-Smirnov test of each column, at a significance of 1 in 10,000."""
    ours, theirs = (np.asarray(draws).reshape(len(draws), -1) for draws in (ours, theirs))
    limit = 2.23 * np.sqrt(1 / len(ours) + 1 / len(theirs))
    for column in range(ours.shape[1]):
        first, second = np.sort(ours[:, column]), np.sort(theirs[:, column])
        points = np.concatenate([first, second])
        below_first = np.searchsorted(first, points, side="right") / len(first)
        below_second = np.searchsorted(second, points, side="right") / len(second)
        assert np.abs(below_first - below_second).max() < limit, f"column {column} differs"
