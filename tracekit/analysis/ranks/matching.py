"""Gathers the ranks that took part in the same collectives."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from tracekit.analysis.arrays import groups
from tracekit.analysis.ranks.collectives import Collectives, Group
from tracekit.analysis.ranks.kinds import FIRST_POINT_TO_POINT, CollectiveKind
from tracekit.analysis.ranks.pairing import Pairs, Series, pair

_Channel = tuple[Group | None, bool]  # and whether it is on the device


@dataclass
class Party:
    """The ranks of one group, each paired with the first of them."""

    first: int
    series: Series
    others: dict[int, Pairs] = field(default_factory=dict)


def match(ranks: Mapping[int, Collectives]) -> list[Party]:
    parties: dict[_Channel, list[Party]] = {}
    for rank, collectives in ranks.items():
        for channel, series in _channels(collectives):
            known = parties.setdefault(channel, [])
            # Where a trace names no groups, a rank's peers are everyone or else its neighbours.
            for party in known[:1] + known[1:][-1:]:
                if pairs := pair(party.series, series):
                    party.others[rank] = pairs
                    break
            else:
                known.append(Party(rank, series))
    return [party for known in parties.values() for party in known if party.others]


def _channels(collectives: Collectives) -> Iterator[tuple[_Channel, Series]]:
    operations = collectives.operations
    channels = list(dict.fromkeys((each.group, each.on_device) for each in operations))
    numbers = {channel: number for number, channel in enumerate(channels)}
    channel = np.array([numbers[each.group, each.on_device] for each in operations], dtype=int)
    kind = np.array([each.kind for each in operations], dtype=np.int64)
    # One rank's trace may have the call that tells an all-to-all, and another's only the kernel.
    kind[kind == CollectiveKind.SEND_RECV] = CollectiveKind.ALL_TO_ALL
    everything = Series(
        np.arange(len(collectives)),
        kind[collectives.operation],
        collectives.step,
        collectives.start,
        collectives.end,
    )
    matchable = everything[everything.kind < FIRST_POINT_TO_POINT]
    for number, index in groups(channel[collectives.operation[matchable.position]]):
        yield channels[number], matchable[index]
