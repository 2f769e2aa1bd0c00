"""Picks and orders the rows of a table, for every format that shows one table."""

from typing import Any

from tracekit.analysis.module_types import type_rows
from tracekit.analysis.results import RankResult
from tracekit.render.flops import flops_rows
from tracekit.render.memory import memory_rows
from tracekit.render.module_table import Figures
from tracekit.render.selection import Selection


def pick_rows(result: RankResult, selection: Selection, *, steps_only: bool) -> list[Any]:
    summary = result.stepped if steps_only else result.summary
    tree, by, sort = result.tree, selection.by, selection.sort
    focused = tree.within(tree.matching(selection.focus)) if selection.focus else None
    on_device = selection.on_device(summary.on_device)
    clock = "device_ns" if on_device else "cpu_ns"

    rows: list[Any]
    if by == "step":
        return sorted(summary.steps, key=lambda step: -step.elapsed_ns if sort == "total" else 0)
    if by == "module":
        rows = _module_rows(result, selection, summary.modules)
        if sort:
            rows.sort(key=lambda row: Figures.of([row], on_device).sort_key(sort))
        return rows
    if by == "memory":
        return memory_rows(result, _module_rows(result, selection, summary.modules), sort)
    if by == "flops":
        return flops_rows(summary, _module_rows(result, selection, summary.modules), sort)
    if by == "type":
        rows = sorted(type_rows(summary.modules, tree, focused), key=lambda row: row.type)
        return sorted(rows, key=lambda row: Figures.of([row], on_device).sort_key(sort or "self"))
    if by == "op":
        rows = result.tallies.ops(steps_only=steps_only, modules=focused)
        clock = clock if sort == "total" else f"self_{clock}"
    elif by == "shape":
        rows = result.shapes.rows(steps_only=steps_only, modules=focused) if result.shapes else []
        clock = clock if sort == "total" else f"self_{clock}"
    elif by == "kernel":
        rows, clock = result.tallies.kernels(steps_only=steps_only, modules=focused), "device_ns"
    else:
        rows = summary.ranges
    if sort == "name":
        return sorted(rows, key=lambda row: row.name)
    return sorted(rows, key=lambda row: -getattr(row, "calls" if sort == "calls" else clock))


def _module_rows(result: RankResult, selection: Selection, rows: list[Any]) -> list[Any]:
    parents = result.tree.parent.tolist()
    if selection.focus:
        depths = dict.fromkeys(result.tree.matching(selection.focus), 0)
    else:
        depths = {index: 0 for index, parent in enumerate(parents) if parent < 0}
    for index, parent in enumerate(parents):
        if parent in depths and depths[parent] != selection.depth:
            depths[index] = depths[parent] + 1
    return [rows[index] for index in sorted(depths)]
