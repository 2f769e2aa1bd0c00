"""What it takes to tell which job a trace is of, which rank, and how its clock runs."""

from dataclasses import dataclass

from tracekit.analysis.attribution import Attribution
from tracekit.analysis.conditions import conditions_of
from tracekit.analysis.ranks.collectives import Collectives, find_collectives


@dataclass(frozen=True)
class Outline:
    source: str
    rank: int | None  # as the trace gives it
    world_size: int | None
    job: str | None
    host: str | None
    in_run_folder: bool
    recorded_ranks: list[int] | None  # those chosen with `record --ranks`
    first_ns: int  # from the epoch
    last_ns: int
    steps: list[int]
    collectives: Collectives


def outline_of(attribution: Attribution) -> Outline:
    events = attribution.events
    conditions = conditions_of(events, attribution.work.row)
    first = int(events.start.min()) if len(events) else 0
    return Outline(
        source=events.source,
        rank=events.rank,
        world_size=conditions.world_size,
        job=events.rank_meta.job if events.rank_meta else None,
        host=conditions.host,
        in_run_folder=events.run_meta is not None,
        recorded_ranks=events.run_meta.ranks if events.run_meta else None,
        first_ns=events.base_time_ns + first,
        last_ns=events.base_time_ns + max(first, attribution.span()[1]),
        steps=attribution.steps.number.tolist(),
        collectives=find_collectives(attribution),
    )
