"""Finds the factor by which the rows that did not change have moved together."""

from dataclasses import dataclass

import numpy as np

from tracekit.analysis.diff.noise import Floats, weighted_quantile

_SMALLEST_VOTER = 0.02  # of an average row; below it, a time is mostly the profiler's own
_LARGEST_VOTE = 0.75  # a quantile of the rows' times, so that one heavy row cannot outvote all
_SMALLEST_GROUP = 0.25  # of the votes
_NARROWEST_GROUP = 0.02
_GROUP_DEVIATIONS = 3
# Measured on the nearest third of the votes, a spread holds even when most rows have changed.
_NEAREST, _NEAREST_TO_DEVIATION = 1 / 3, 1 / 0.4307


@dataclass(frozen=True)
class Shift:
    factor: float
    scatter: float  # of one unchanged row about the factor, as a fraction of its time
    error: float  # the standard error of the factor, likewise
    rows: int  # that agree on it


NO_SHIFT = Shift(1.0, 0.0, 0.0, 0)


def common_shift(before: Floats, after: Floats) -> Shift:
    """Where the rows fall into two groups, the one that moved less is taken as unchanged."""
    smaller = np.minimum(before, after)
    voters = smaller > _SMALLEST_VOTER * smaller.sum() / max(np.count_nonzero(smaller), 1)
    if voters.sum() < 2:
        return NO_SHIFT
    moved = np.log(after[voters] / before[voters])
    votes = np.minimum(smaller[voters], np.quantile(smaller[voters], _LARGEST_VOTE, method="lower"))
    votes /= votes.sum()

    centre = weighted_quantile(moved, votes, 0.5)
    reach = max(_GROUP_DEVIATIONS * _scatter(moved - centre, votes), _NARROWEST_GROUP)
    if (others := np.abs(moved - centre) > reach).any():
        second = weighted_quantile(moved[others], votes[others], 0.5)
        support = votes[others & (np.abs(moved - second) <= reach)].sum()
        if support >= _SMALLEST_GROUP and abs(second) < abs(centre) / 2:
            centre = second
    group = np.abs(moved - centre) <= reach
    weights = votes[group] / votes[group].sum()
    centre = float(weights @ moved[group])
    scatter = float(np.sqrt(weights @ (moved[group] - centre) ** 2))
    error = scatter * float(np.sqrt(weights @ weights))
    return Shift(float(np.exp(centre)), scatter, error, int(group.sum()))


def speeds(samples: Floats) -> Floats:
    """How slow the machine was in each sample, against the samples' mean."""
    typical = np.median(samples, axis=0)
    factors: Floats = np.array([common_shift(typical, sample).factor for sample in samples])
    return factors / float(factors.mean())


def _scatter(residuals: Floats, votes: Floats) -> float:
    return _NEAREST_TO_DEVIATION * weighted_quantile(np.abs(residuals), votes, _NEAREST)
