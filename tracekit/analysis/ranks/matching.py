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
    """The ranks of one group, each paired with one of them, `first`."""

    first: int
    series: Series
    others: dict[int, Pairs] = field(default_factory=dict)


def match(ranks: Mapping[int, Collectives]) -> list[Party]:
    channels: dict[_Channel, dict[int, Series]] = {}
    for rank, collectives in ranks.items():
        for channel, series in _channels(collectives):
            channels.setdefault(channel, {})[rank] = series
    return [
        _around_fullest(party, members)
        for members in channels.values()
        for party in _parties(members)
    ]


def _parties(members: Mapping[int, Series]) -> list[Party]:
    known: list[Party] = []
    for rank, series in members.items():
        # Where a trace names no groups, a rank's peers are everyone or else its neighbours.
        for party in known[:1] + known[1:][-1:]:
            if pairs := pair(party.series, series):
                party.others[rank] = pairs
                break
        else:
            known.append(Party(rank, series))
    return [party for party in known if party.others]


def _around_fullest(party: Party, members: Mapping[int, Series]) -> Party:
    """What the first rank's trace has lost, the others can still match among themselves."""
    ranks = [party.first, *party.others]
    fullest = max(ranks, key=lambda rank: len(members[rank]))
    if fullest == party.first:
        return party
    series = members[fullest]
    others = {
        rank: pairs for rank in ranks if rank != fullest and (pairs := pair(series, members[rank]))
    }
    gained = sum(map(len, others.values())) > sum(map(len, party.others.values()))
    return Party(fullest, series, others) if gained and len(others) == len(party.others) else party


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
