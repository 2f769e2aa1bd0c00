"""The tables that are plain lists: by type, operator, kernel, range and step."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import structs

from tracekit.analysis.results import RankResult, RankSummary
from tracekit.render.document import Cell, Column, Line, Table, line
from tracekit.render.flops import HOW_TO_GET_SHAPES, shape_table
from tracekit.render.kernel_names import short_kernel_names
from tracekit.render.module_table import Figures, more_rows
from tracekit.render.picking import pick_rows
from tracekit.render.scale import SHARE_COLUMNS, Scale
from tracekit.render.selection import Selection

_SCREEN_ROWS = 20
_NOTHING = {
    "type": "The trace has no module events.",
    "op": "No operators were recorded here.",
    "shape": "No operators were recorded here.",
    "kernel": "No kernels were recorded here.",
    "range": "The trace has no ranges; add `record_function`, or record with --annotate.",
    "step": "The trace marks no steps.",
}


def flat_table(
    result: RankResult, selection: Selection, screen_rows: int = _SCREEN_ROWS
) -> list[Line | Table]:
    summary = result.stepped
    if selection.by == "kernel" and not summary.kernels:  # no step launched any: show the totals
        summary = structs.replace(result.summary, steps=[])
    rows = pick_rows(result, selection, steps_only=bool(summary.steps))
    if selection.by == "shape" and result.shapes is None:
        return [line(HOW_TO_GET_SHAPES)]
    if not rows:
        return [line(_NOTHING[selection.by])]
    shown = rows[: screen_rows if selection.top is None else selection.top or None]
    scale = Scale.of(summary, selection.on_device(summary.on_device))
    subject = selection.by + (f" in {selection.focus}" if selection.focus else "")
    if selection.by == "step":
        scale = Scale(1, max(step.elapsed_ns for step in rows), scale.on_device, per_step=False)
    both_clocks = summary.on_device and selection.by in ("op", "range", "step")
    section: list[Line | Table] = [
        scale.caption(subject, both_clocks=both_clocks),
        _TABLES[selection.by](shown, scale, summary),
    ]
    return section + [more_rows(len(rows) - len(shown))] * (len(rows) > len(shown))


def _table(first: str, titles: Sequence[str], rows: list[Sequence[Cell]]) -> Table:
    return Table([Column(first, numeric=False), *map(Column, titles), *SHARE_COLUMNS], rows)


def _types(rows: list[Any], scale: Scale, summary: RankSummary) -> Table:
    sums = [Figures.of([row], scale.on_device) for row in rows]
    parts = ["forward", *(p for p in ("recompute", "backward") if any(getattr(s, p) for s in sums))]
    cells: list[Sequence[Cell]] = [
        [
            row.type,
            scale.calls(row.calls),
            *(scale.time(getattr(each, part)) for part in (*parts, "total", "own")),
            *scale.share(each.own),
        ]
        for row, each in zip(rows, sums, strict=True)
    ]
    return _table("type", ["calls", *parts, "total", "self"], cells)


def _ops(rows: list[Any], scale: Scale, summary: RankSummary) -> Table:
    fields = {"CPU": "cpu_ns", "self CPU": "self_cpu_ns"}
    if summary.on_device:
        fields |= {"device": "device_ns", "self device": "self_device_ns"}
    return _named("op", rows, scale, fields, "self_device_ns" if scale.on_device else "self_cpu_ns")


def _kernels(rows: list[Any], scale: Scale, summary: RankSummary) -> Table:
    return _named("kernel", rows, scale, {"device": "device_ns"}, "device_ns", short_kernel_names)


def _ranges(rows: list[Any], scale: Scale, summary: RankSummary) -> Table:
    fields = {"CPU": "cpu_ns"} | ({"device": "device_ns"} if summary.on_device else {})
    return _named("range", rows, scale, fields, "device_ns" if scale.on_device else "cpu_ns")


def _named(
    first: str,
    rows: list[Any],
    scale: Scale,
    fields: dict[str, str],
    shared: str,
    shorten: Callable[[list[str]], list[str]] = list,
) -> Table:
    cells: list[Sequence[Cell]] = [
        [
            name,
            scale.calls(row.calls),
            *(scale.time(getattr(row, field)) for field in fields.values()),
            *scale.share(getattr(row, shared)),
        ]
        for row, name in zip(rows, shorten([row.name for row in rows]), strict=True)
    ]
    return _table(first, ["calls", *fields], cells)


def _steps(rows: list[Any], scale: Scale, summary: RankSummary) -> Table:
    fields = {"elapsed": "elapsed_ns"}
    clock = "cpu_ns"
    if summary.on_device:
        fields |= {"host": "wall_ns", "device": "device_ns"}
        fields |= {"idle": "idle_ns"} if summary.idle_ns is not None else {}
        clock = "device_ns" if scale.on_device else clock
    phases = [name for name, time in summary.phases.items() if getattr(time, clock)]
    return Table(
        [Column("step"), *map(Column, [*fields, *phases])],
        [
            [
                str(row.number),
                *(scale.time(getattr(row, field)) for field in fields.values()),
                *(scale.time(getattr(row.phases[name], clock)) for name in phases),
            ]
            for row in rows
        ],
    )


_TABLES = {
    "type": _types,
    "op": _ops,
    "shape": shape_table,
    "kernel": _kernels,
    "range": _ranges,
    "step": _steps,
}
