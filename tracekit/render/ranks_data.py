"""The CSV of `--by rank` and `--by collective`."""

import msgspec

from tracekit.analysis.ranks.rows import Clock, CollectiveRow, RankRow
from tracekit.analysis.results import Results
from tracekit.render.data import to_csv
from tracekit.render.ranks import pick_ranks
from tracekit.render.ranks_collectives import pick_collectives
from tracekit.render.selection import Selection

_RANK_FIELDS = [field for field in RankRow.__struct_fields__ if field not in ("clock", "steps")]


def ranks_csv(results: Results, selection: Selection) -> str:
    if selection.by == "collective":
        collectives = pick_collectives(results.collectives, selection)[: selection.top or None]
        return to_csv(CollectiveRow.__struct_fields__, map(msgspec.structs.astuple, collectives))
    ranks = pick_ranks(results, by_number=selection.sort != "total")[: selection.top or None]
    return to_csv(
        [*_RANK_FIELDS, "steps", *(f"clock_{field}" for field in Clock.__struct_fields__)],
        (
            [
                *(getattr(row, field) for field in _RANK_FIELDS),
                len(row.steps),
                *msgspec.structs.astuple(row.clock),
            ]
            for row in ranks
        ),
    )
