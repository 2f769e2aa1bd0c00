"""The table of what was recorded, where and how: a column for a report, and two for a diff."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from tracekit.analysis.results import RankResult
from tracekit.numbering import number_ranges
from tracekit.units import UNKNOWN

_MOST_VALUES = 4
_LONGEST_VALUE = 2_000


def condition_rows(*sides: Sequence[RankResult]) -> list[list[str]]:
    """A label and a value for each side. What no side knows is left out."""
    versions = dict.fromkeys(
        name for side in sides for rank in side for name in rank.summary.conditions.versions
    )

    def version(name: str) -> Callable[[RankResult], object]:
        return lambda rank: rank.summary.conditions.versions.get(name)

    facts: dict[str, Callable[[RankResult], object]] = {
        "Source": lambda rank: rank.summary.conditions.source,
        "Command": lambda rank: shlex.join(rank.summary.conditions.command or []),
        "Host": lambda rank: rank.summary.conditions.host,
        "Devices": _devices,
        **{name: version(name) for name in versions},
        "World size": lambda rank: rank.summary.conditions.world_size,
        "Batch size": lambda rank: ", ".join(map(str, rank.series.batch_sizes)),
        "Steps": lambda rank: number_ranges([step.number for step in rank.summary.steps]),
        "Step source": lambda rank: rank.summary.conditions.step_source,
        "Also recorded": _extras,
    }
    rows = [[label, *(_values(map(fact, side)) for side in sides)] for label, fact in facts.items()]
    return [row for row in rows if set(row[1:]) != {UNKNOWN}]


def _values(values: Iterable[object]) -> str:
    known = list(dict.fromkeys(str(value)[:_LONGEST_VALUE] for value in values if value))
    more = f" and {len(known) - _MOST_VALUES:,} more" * (len(known) > _MOST_VALUES)
    return "; ".join(known[:_MOST_VALUES]) + more or UNKNOWN


def _devices(rank: RankResult) -> str:
    counts = Counter(rank.summary.conditions.devices).items()
    named = ", ".join(f"{count} × " * (count > 1) + name for name, count in counts)
    return named or "CPU" * (not rank.summary.on_device)


def _extras(rank: RankResult) -> str:
    conditions = rank.summary.conditions
    switches = {
        "shapes": conditions.shapes,
        "memory": conditions.memory,
        "stacks": conditions.stack,
    }
    return ", ".join(name for name, on in switches.items() if on)
