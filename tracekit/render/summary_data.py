"""A summary for programs: all of it as JSON's types, or one table as CSV."""

from typing import Any

import msgspec

from tracekit.analysis.flops.results import ShapeRow
from tracekit.analysis.module_types import TypeRow
from tracekit.analysis.owners import Part
from tracekit.analysis.phases import Phase
from tracekit.analysis.results import SCHEMA_VERSION, ModuleRow, ModuleTime, Results, StepRow, Time
from tracekit.analysis.tallies import KernelRow, OpRow, RangeRow
from tracekit.render.data import to_csv
from tracekit.render.flops import FlopsRow
from tracekit.render.memory import MemoryRow
from tracekit.render.picking import pick_rows
from tracekit.render.ranks_data import ranks_csv
from tracekit.render.selection import Selection

_ROW_TYPES: dict[str, type[msgspec.Struct]] = {
    "module": ModuleRow,
    "type": TypeRow,
    "op": OpRow,
    "kernel": KernelRow,
    "range": RangeRow,
    "step": StepRow,
    "shape": ShapeRow,
    "memory": MemoryRow,
    "flops": FlopsRow,
}
_PARTS = [part.name.lower() for part in Part]


def summary_dict(results: Results) -> dict[str, Any]:
    return {
        "schema_version": SCHEMA_VERSION,
        "warnings": msgspec.to_builtins(results.warnings),
        "findings": msgspec.to_builtins(results.findings),
        "ranks": msgspec.to_builtins([result.summary for result in results.ranks]),
        "collectives": msgspec.to_builtins(results.collectives),
        "across_ranks": msgspec.to_builtins(results.across_ranks),
    }


def summary_csv(results: Results, selection: Selection) -> str:
    """The JSON's rows, with nested fields joined by `_`."""
    if selection.by in ("rank", "collective"):
        return ranks_csv(results, selection)
    paths = [path for field in _ROW_TYPES[selection.by].__struct_fields__ for path in _paths(field)]
    rows = []
    for result in results.ranks:
        picked = pick_rows(result, selection, steps_only=False)[: selection.top or None]
        for row in msgspec.to_builtins(picked):
            rows.append([result.summary.rank, *(_value(row, path) for path in paths)])
    return to_csv(["rank", *("_".join(path[-2:]) for path in paths)], rows)


def _paths(field: str) -> list[tuple[str, ...]]:
    if field in _PARTS:
        return [(field, time) for time in ModuleTime.__struct_fields__]
    if field == "phases":
        return [(field, p.name.lower(), time) for p in Phase for time in Time.__struct_fields__]
    return [(field,)]


def _value(row: Any, path: tuple[str, ...]) -> object:
    for key in path:
        row = None if row is None else row[key]
    return row
