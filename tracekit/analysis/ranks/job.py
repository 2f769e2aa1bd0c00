"""Makes one job of some traces: who is in it, what they shared, and on which clock."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tracekit.analysis.ranks.clocks import align
from tracekit.analysis.ranks.matching import Party, match
from tracekit.analysis.ranks.outline import Outline
from tracekit.analysis.ranks.roster import call_roll
from tracekit.analysis.ranks.rows import Clock
from tracekit.errors import TraceWarning


@dataclass(frozen=True)
class Job:
    members: dict[int, int]  # for each rank, ascending, the index of its outline
    parties: list[Party]
    clocks: dict[int, Clock]
    warnings: list[TraceWarning]


def assemble(
    outlines: Sequence[Outline],
    wanted: Collection[int] | None = None,
    accounted_for: Collection[int] = (),
) -> Job:
    """Of the `wanted` ranks, or of all. Ranks that are `accounted_for` are not called missing."""
    members, warnings = call_roll(outlines, wanted, accounted_for)
    parties = match({rank: outlines[index].collectives for rank, index in members.items()})
    clocks = align({rank: outlines[index].host for rank, index in members.items()}, parties)
    return Job(members, parties, clocks, warnings)
