"""Finds which of one rank's collectives are which of another's, though their clocks differ.

Traces carry no common id. Ranks issue a group's collectives in one order, but a trace may begin
elsewhere or have lost some, so order is trusted only where the times bear it out.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tracekit.analysis.arrays import groups
from tracekit.analysis.ranks.kinds import FIRST_ROOTED
from tracekit.analysis.ranks.roster import LARGEST_SKEW_NS
from tracekit.events import Ints, Mask

_BORNE_OUT = 0.8  # the share of pairs in order that must overlap in time
_LEAST_SHARE = 1 / 3  # of the shorter series; fewer pairs could be chance
_STEP_BITS = 48


@dataclass(frozen=True)
class Series:
    """One rank's collectives in one group, in order of their start."""

    position: Ints  # among all of the rank's collectives
    kind: Ints
    step: Ints
    start: Ints
    end: Ints

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, index: Ints | Mask) -> Series:
        columns = (self.position, self.kind, self.step, self.start, self.end)
        return Series(*(column[index] for column in columns))


@dataclass(frozen=True)
class Pairs:
    """The same collectives on two ranks, entry by entry."""

    ours: Series
    theirs: Series

    def __len__(self) -> int:
        return len(self.ours)

    def __getitem__(self, index: Ints | Mask) -> Pairs:
        return Pairs(self.ours[index], self.theirs[index])

    def end_gaps(self) -> Ints:
        """How far their clock is behind ours, by each pair that ends on both ranks at once."""
        return (self.ours.end - self.theirs.end)[self.ours.kind < FIRST_ROOTED]

    def shift(self) -> int:
        """What to add to their clock to get ours."""
        return median(self.end_gaps())

    def scatter(self) -> int:
        return median(np.abs(self.end_gaps() - self.shift()))

    def possible(self, shift: int) -> Mask:
        """No rank can leave a collective before the other has entered it, unless it has a root."""
        ours, theirs = self.ours, self.theirs
        overlap = (theirs.start + shift <= ours.end) & (ours.start <= theirs.end + shift)
        return overlap | (ours.kind >= FIRST_ROOTED)


def median(values: Ints) -> int:
    """Exact for times from the epoch, which `np.median` would round. Of nothing, 0."""
    if not len(values):
        return 0
    ordered = np.sort(values)
    return (int(ordered[len(values) // 2]) + int(ordered[(len(values) - 1) // 2])) // 2


def pair(ours: Series, theirs: Series) -> Pairs | None:
    """None if the two do not seem to be the same collectives."""
    by_step = bool(np.isin(ours.step[ours.step >= 0], theirs.step).any())
    least = _LEAST_SHARE * min(len(ours), len(theirs))
    in_order = Pairs(
        *(s[i] for s, i in zip((ours, theirs), _by_order(ours, theirs, by_step), strict=True))
    )
    shift = in_order.shift()
    found = in_order[in_order.possible(shift)]
    if len(found) < max(least, _BORNE_OUT * len(in_order)) or abs(shift) > LARGEST_SKEW_NS:
        found = found[np.zeros(0, dtype=int)]
    elif len(found) < min(len(ours), len(theirs)):
        left = ours[~np.isin(ours.position, found.ours.position)]
        right = theirs[~np.isin(theirs.position, found.theirs.position)]
        found = _together(ours, theirs, found, _by_time(left, right, shift, by_step))
    elif by_step:
        return found

    # In a regular job, pairs that are all off by one also overlap, at a shift of one period.
    rough = _by_nearest_end(ours, theirs, 0, by_step).shift()
    near = _by_time(ours, theirs, rough, by_step)
    if len(near) < max(least, 2):
        return found if len(found) else None
    is_closer = (
        len(near) >= _BORNE_OUT * len(found.end_gaps()) and 2 * near.scatter() < found.scatter()
    )
    return near if is_closer or not len(found) else found


def _by_order(ours: Series, theirs: Series, by_step: bool) -> tuple[Ints, Ints]:
    """The nth with the nth, for each kind and step of which both have as many."""

    def keys(series: Series) -> tuple[Ints, Ints]:
        key = (series.kind << _STEP_BITS) + (series.step % (1 << _STEP_BITS)) * by_step
        order = np.argsort(key, kind="stable")
        return key[order], order

    def as_many(key: Ints, other: Ints) -> Mask:
        here, there = (
            np.searchsorted(k, key, "right") - np.searchsorted(k, key) for k in (key, other)
        )
        same: Mask = here == there
        return same

    (our_key, our_order), (their_key, their_order) = keys(ours), keys(theirs)
    return our_order[as_many(our_key, their_key)], their_order[as_many(their_key, our_key)]


def _by_time(ours: Series, theirs: Series, shift: int, by_step: bool) -> Pairs:
    pairs = _by_nearest_end(ours, theirs, shift, by_step)
    longer = np.maximum(pairs.ours.end - pairs.ours.start, pairs.theirs.end - pairs.theirs.start)
    return pairs[pairs.possible(shift) & (2 * np.abs(pairs.end_gaps() - shift) <= longer)]


def _by_nearest_end(ours: Series, theirs: Series, shift: int, by_step: bool) -> Pairs:
    """Those of one kind that each end nearer to the other than to any third."""
    left, right = [np.zeros(0, dtype=int)], [np.zeros(0, dtype=int)]
    for kind, here in groups(ours.kind):
        there = np.flatnonzero(theirs.kind == kind)
        if kind < FIRST_ROOTED and len(there):
            our_end, their_end = ours.end[here], theirs.end[there] + shift
            chosen = _nearest(their_end, our_end)
            mutual = _nearest(our_end, their_end)[chosen] == np.arange(len(here))
            mutual &= np.abs(their_end[chosen] - our_end) <= LARGEST_SKEW_NS
            left.append(here[mutual])
            right.append(there[chosen[mutual]])
    pairs = Pairs(ours[np.concatenate(left)], theirs[np.concatenate(right)])
    our_step, their_step = pairs.ours.step, pairs.theirs.step
    return pairs[(our_step == their_step) | (our_step < 0) | (their_step < 0)] if by_step else pairs


def _nearest(times: Ints, wanted: Ints) -> Ints:
    order = np.argsort(times, kind="stable")
    ordered = times[order]
    midpoints = ordered[:-1] + np.diff(ordered) // 2
    return order[np.searchsorted(midpoints, wanted)]


def _together(ours: Series, theirs: Series, *parts: Pairs) -> Pairs:
    left = np.concatenate([part.ours.position for part in parts])
    right = np.concatenate([part.theirs.position for part in parts])
    return Pairs(
        ours[np.searchsorted(ours.position, left)], theirs[np.searchsorted(theirs.position, right)]
    )
