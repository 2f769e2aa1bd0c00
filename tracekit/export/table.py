"""The attributed events as a table, for people's own queries."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracekit.analysis.arrays import absent, take
from tracekit.analysis.owners import Part, Reason
from tracekit.analysis.phases import Phase
from tracekit.events import NONE, Ints, Kind
from tracekit.export.excerpt import Excerpt


class Coded(NamedTuple):
    """A column with few different values, all of one type."""

    codes: Ints  # index into `values`; NONE where the value is unknown
    values: Sequence[str] | Sequence[int]
    type: type


def table_of(excerpt: Excerpt) -> dict[str, Ints | Coded]:
    """One rank's columns, with the rows in order of time."""
    attribution, events = excerpt.attribution, excerpt.events
    rows = np.flatnonzero(excerpt.kept)
    rows = rows[np.lexsort((-events.duration[rows], events.start[rows]))]
    module, track, inputs = excerpt.module[rows], events.track[rows], events.inputs[rows]
    place, is_placed = attribution.place(rows), excerpt.phase[rows] != NONE
    is_placed &= events.kind[rows] != Kind.DEVICE_SYNC
    modules = attribution.tree.modules
    ids, of_row = np.unique(events.correlation[rows], return_inverse=True)
    of_row[events.correlation[rows] == NONE] = NONE

    def texts(index: Ints, values: Iterable[object]) -> Coded:
        return Coded(index, [str(value) for value in values], str)

    def members(index: Ints, kind: Iterable[Kind | Phase | Part | Reason]) -> Coded:
        return texts(index, (member.name.lower() for member in kind))

    return {
        "rank": np.full(len(rows), excerpt.rank, dtype=np.int64),
        "name": texts(events.name[rows], events.names),
        "kind": members(events.kind[rows], Kind),
        "category": texts(events.category[rows], events.categories),
        "start_ns": events.start[rows] + np.int64(excerpt.shift_ns),
        "duration_ns": events.duration[rows].astype(np.int64),
        "pid": texts(track, (each.pid for each in events.tracks)),
        "tid": texts(track, (each.tid for each in events.tracks)),
        "step": Coded(excerpt.step[rows], attribution.steps.number.tolist(), int),
        "phase": members(excerpt.phase[rows], Phase),
        "module": texts(module, (each.path for each in modules)),
        "module_type": texts(module, (each.type for each in modules)),
        "part": members(np.where(is_placed, place.part, NONE), Part),
        "unattributed": members(np.where(is_placed, place.reason, NONE), Reason),
        "op": texts(take(events.name, _enclosing_ops(excerpt)[rows]), events.names),
        "correlation": Coded(of_row, ids.tolist(), int),
        "shapes": texts(inputs, (each.dims.decode() for each in events.input_lists)),
        "dtypes": texts(inputs, (each.types.decode() for each in events.input_lists)),
    }


def as_arrays(tables: Iterable[dict[str, Ints | Coded]]) -> dict[str, NDArray[Any]]:
    """The ranks' tables end to end. A column that can be unknown holds objects, and then None."""
    parts: dict[str, list[NDArray[Any]]] = {}
    for table in tables:
        for name, column in table.items():
            if isinstance(column, Coded):
                values = np.array([*column.values, None], dtype=object)
                parts.setdefault(name, []).append(values[column.codes])
            else:
                parts.setdefault(name, []).append(column)
    return {name: np.concatenate(columns) for name, columns in parts.items()}


def _enclosing_ops(excerpt: Excerpt) -> Ints:
    """For each row, that of the innermost operator around it or around its launch."""
    attribution, events = excerpt.attribution, excerpt.events
    around, nest = absent(len(events)), attribution.op_nest
    calls = np.flatnonzero(events.kind == Kind.RUNTIME)
    around[calls] = nest.at(events.track[calls], events.start[calls], events.end(calls))
    around[attribution.ops] = nest.parent
    around[attribution.work.row] = attribution.work.op
    return take(attribution.ops, around)
