"""Turns both sides' samples into changes with intervals."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tracekit.analysis.diff.noise import (
    Confidence,
    Estimate,
    Floats,
    margin,
    normal_quantile,
    relative_error,
    weighted_quantile,
    without_stalls,
)
from tracekit.analysis.diff.shift import NO_SHIFT, Shift, common_shift, speeds
from tracekit.analysis.diff.side import Side
from tracekit.events import Mask

STEP_CONFIDENCE: Confidence = 95
ROW_CONFIDENCE: Confidence = 99  # among many rows, more would stand out by chance
_FINEST = 0.005  # no time repeats more closely than this, however steady its steps look
_MOST_UNMOVED = 0.1  # of a row's time
_UNEVEN = 0.1  # of a shift: rows follow the machine unequally, so this much may be left over
_SMALL_ROW = 0.05  # of all rows
_SMALLEST_ROW_CHANGE = 0.1  # of a typical row

# The samples of the same rows, before and after.
Pair = tuple[Floats, Floats]


@dataclass(frozen=True)
class Judged:
    delta: Floats
    margin: Floats  # half the width of the interval; NaN where noise cannot be judged
    significant: Mask

    @staticmethod
    def of(delta: Floats, margin: Floats) -> Judged:
        return Judged(delta, margin, np.abs(delta) > margin)

    def __getitem__(self, rows: slice) -> Judged:
        return Judged(self.delta[rows], self.margin[rows], self.significant[rows])

    def confirmed_by(self, other: Judged) -> Judged:
        agreed = self.significant & other.significant & (self.delta * other.delta > 0)
        return Judged(self.delta, self.margin, agreed)


class Judge:
    """Compares rows as measured or, given `voters`, without what these say of the machine."""

    def __init__(self, before: Side, after: Side, voters: Pair | None = None) -> None:
        self._sides = before, after
        self._by_run = len(before.runs) > 1 or len(after.runs) > 1
        self._speeds: Pair = np.ones((len(before.steps), 1)), np.ones((len(after.steps), 1))
        self.shift: Shift = NO_SHIFT
        if voters:
            self._speeds = speeds(voters[0])[:, None], speeds(voters[1])[:, None]
            old, new = self._steadied(voters)
            errors = (
                relative_error(v / speed) for v, speed in zip(voters, self._speeds, strict=True)
            )
            self.shift = common_shift(before.mean(old), after.mean(new), np.hypot(*errors))

    def shift_is_real(self) -> bool:
        """Whether the sides differ in speed by more than the runs of one side do."""
        before, after = self._estimates((self._speeds[0], self._speeds[1] * self.shift.factor))
        half = max(float(margin(before, after, STEP_CONFIDENCE)[0]), _FINEST)
        return self._by_run and abs(self.shift.factor - 1) > half

    def stalls(self, rows: Pair) -> tuple[float, float]:
        """What is left out of the rows' sum on each side."""
        before, after = (
            float(side.mean(measured - steady).sum())
            for side, measured, steady in zip(self._sides, rows, self._steadied(rows), strict=True)
        )
        return before, after

    def left_behind(self, parts: Pair) -> float:
        """The change that taking the shift off every row would have invented."""
        old, new = self._steadied(parts)
        plain = self._sides[1].mean(new) / self.shift.factor - self._sides[0].mean(old)
        return float((plain - self.rows(parts).delta).sum())

    def rows(self, rows: Pair) -> Judged:
        (old, new), factor = self._steadied(rows), self.shift.factor
        before, after = self._estimates((old, new / factor))
        # Two runs of one program differ in each row by more than their steps do.
        between_runs = max(self.shift.scatter, _FINEST) * np.minimum(before.mean, after.mean)
        half = np.hypot(
            margin(before, after, ROW_CONFIDENCE), normal_quantile(ROW_CONFIDENCE) * between_runs
        )
        delta, measured = after.mean - before.mean, after.mean * factor - before.mean
        # A row that moved less than the shift did, such as a wait or a layer that a smaller input
        # does not touch, may be the one that did not change. Taking the shift off would invent one.
        unmoved = np.maximum(
            np.minimum(half, _MOST_UNMOVED * np.abs(before.mean)),
            np.abs(before.mean * (1 / factor - 1)),
        )
        against = delta * (factor - 1) < 0
        invented = against & (np.abs(delta) > half) & (measured * np.sign(delta) <= unmoved)
        # A small row can feel a change of the machine twice as much as most do, or not at all.
        small = np.minimum(np.minimum(before.mean, after.mean), _SMALL_ROW * before.mean.sum())
        half = np.hypot(half, np.log(factor) * small)
        return Judged.of(
            np.where(invented, 0, delta), np.maximum(half, _smallest_change(before.mean))
        )

    def total(self, parts: Pair) -> Judged:
        """The change in the sum of some rows."""
        old, new = (steady.sum(axis=1, keepdims=True) for steady in self._steadied(parts))
        before, after = self._estimates((old, new / self.shift.factor))
        of_shift = np.hypot(
            normal_quantile(STEP_CONFIDENCE) * self.shift.error,
            _UNEVEN * np.log(self.shift.factor),
        )
        half = np.hypot(margin(before, after, STEP_CONFIDENCE), of_shift * before.mean)
        delta = self.rows(parts).delta.sum(keepdims=True)
        return Judged.of(delta, np.maximum(half, _FINEST * before.mean))

    def _steadied(self, rows: Pair) -> Pair:
        """Without stalls, and as if the machine had kept its mean speed on each side."""
        steady = []
        for side, samples, speed in zip(self._sides, rows, self._speeds, strict=True):
            level = samples / speed
            runs = (without_stalls(level[side.run == run]) for run in range(len(side.runs)))
            calm = np.concatenate(list(runs))
            # A row with no stall keeps exactly its measured mean.
            steady.append(calm + side.mean(calm * speed - calm))
        return steady[0], steady[1]

    def _estimates(self, rows: Pair) -> tuple[Estimate, Estimate]:
        before, after = (
            Estimate.of(values, side.steps, side.run if self._by_run else np.arange(len(values)))
            for side, values in zip(self._sides, rows, strict=True)
        )
        return before, after


def _smallest_change(times: Floats) -> float:
    """Less than this is of no use to know, however sure it is."""
    times = np.abs(times)
    typical = weighted_quantile(times, times, 0.5) if len(times) else 0
    return min(_SMALLEST_ROW_CHANGE * typical, _FINEST * float(times.sum()))
