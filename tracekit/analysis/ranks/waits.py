"""Divides each matched collective into waiting for the last rank, and transfer."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tracekit.analysis.ranks.collectives import Collectives
from tracekit.analysis.ranks.job import Job
from tracekit.analysis.ranks.kinds import FIRST_ROOTED
from tracekit.analysis.ranks.matching import Party
from tracekit.events import Ints, Mask

_NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Waits:
    """For each of one rank's collectives; 0 for those that were not matched."""

    matched: Mask
    wait_ns: Ints  # from this rank's arrival to the last one's
    late_ns: Ints  # from the median rank's arrival to this one's


def find_waits(job: Job, ranks: Mapping[int, Collectives]) -> dict[int, Waits]:
    waits = {
        rank: Waits(*(np.zeros(len(collectives), dtype=t) for t in (bool, np.int64, np.int64)))
        for rank, collectives in ranks.items()
    }
    for party in job.parties:
        _fill(waits, party, job)
    return waits


def _fill(waits: Mapping[int, Waits], party: Party, job: Job) -> None:
    sides = {party.first: (np.arange(len(party.series)), party.series)} | {
        rank: (np.searchsorted(party.series.position, pairs.ours.position), pairs.theirs)
        for rank, pairs in party.others.items()
    }
    arrivals = np.full((len(party.series), len(sides)), _NEVER)
    for column, (rank, (which, series)) in enumerate(sides.items()):
        arrivals[which, column] = series.start + job.clocks[rank].offset_ns
    arrivals.sort(axis=1)
    present = (arrivals != _NEVER).sum(axis=1)
    each = np.arange(len(arrivals))
    last, usual = arrivals[each, present - 1], arrivals[each, (present - 1) // 2]

    for rank, (which, series) in sides.items():
        start, length = series.start + job.clocks[rank].offset_ns, series.end - series.start
        wait = last[which] - start
        # A root that was done before the last receiver came did not wait for it.
        wait[(wait > length) & (series.kind >= FIRST_ROOTED)] = 0
        waits[rank].matched[series.position] = present[which] > 1
        waits[rank].wait_ns[series.position] = np.minimum(wait, length)
        waits[rank].late_ns[series.position] = np.maximum(start - usual[which], 0)
