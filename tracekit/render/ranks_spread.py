"""The tables of one rank, for many: each row has its median and its worst rank."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tracekit.analysis.ranks.rows import AcrossRanks, RankStep
from tracekit.analysis.ranks.spread import Spread, SpreadRow
from tracekit.analysis.results import RankResult, Results
from tracekit.errors import TracekitError, UsageError
from tracekit.render.document import Cell, Column, Line, Section, Styled, Table, line
from tracekit.render.kernel_names import short_kernel_name
from tracekit.render.module_table import Figures, more_rows
from tracekit.render.picking import pick_rows
from tracekit.render.scale import Scale
from tracekit.render.selection import Selection
from tracekit.units import UNKNOWN, signed

_SCREEN_ROWS = 20
_BRIEF_ROWS = 6
_SELF_TIMED = ("type", "op", "shape")
_NOTABLE_SHARE = 0.03  # of the step, by which the worst rank is above the median


def step_scale(results: Results, steps: int = 1) -> Scale:
    """For times that are summed over `steps` steps, in the unit that suits a step."""
    summaries = [result.stepped for result in results.ranks]
    step_ns = statistics.median_low(each.elapsed_ns // each.step_count for each in summaries)
    per_step = any(each.steps for each in summaries)
    return Scale(steps, step_ns * steps, any(each.on_device for each in summaries), per_step)


def spread_tables(results: Results, across: AcrossRanks, selection: Selection) -> list[Section]:
    if selection.sort not in (None, "total", "name"):
        raise UsageError(
            f"Several ranks are sorted by total or name; for --sort {selection.sort}, "
            "choose one with --ranks N."
        )
    scale = step_scale(results)
    screen_rows = _BRIEF_ROWS if selection == Selection() else _SCREEN_ROWS
    if selection.by == "module" and (across.modules or selection.focus):
        paths = {row.path for rows in _rows(results, selection).values() for row in rows}
        rows = [SpreadRow(m.path, m.median_ns, m.worst_ns, m.worst_rank) for m in across.modules]
        rows = [row for row in rows if row.name in paths and row.worst]
        return [_table(rows, selection, scale, screen_rows, ", without collectives")]
    if selection.by == "module":
        selection = replace(selection, by="kernel" if scale.on_device else "op", depth=None)
    figures = {}
    for result, picked in zip(results.ranks, _rows(results, selection).values(), strict=True):
        named = [_named_time(row, selection, scale.on_device) for row in picked]
        steps = result.stepped.step_count
        figures[result.summary.rank] = [n for n, _ in named], [time / steps for _, time in named]
    own = selection.by in _SELF_TIMED and selection.sort != "total"
    rows = [row for row in Spread(figures, absent=0).rows() if row.worst]
    return [_table(rows, selection, scale, screen_rows, ", self time" * own)]


def _rows(results: Results, selection: Selection) -> dict[int, list[Any]]:
    """Under pipeline parallelism, only some ranks have the module in focus."""

    def pick(result: RankResult) -> list[Any]:
        if selection.by == "module" and not selection.focus and selection.depth is None:
            return result.summary.modules
        unsorted = replace(selection, sort=None)
        return pick_rows(result, unsorted, steps_only=bool(result.stepped.steps))

    picked, errors = {}, []
    for result in results.ranks:
        try:
            picked[result.summary.rank] = pick(result)
        except TracekitError as error:
            picked[result.summary.rank] = []
            errors.append(error)
    if len(errors) == len(results.ranks):
        raise errors[0]
    return picked


def _named_time(row: Any, selection: Selection, on_device: bool) -> tuple[str, int]:
    total = selection.sort == "total"
    if selection.by == "type":
        figures = Figures.of([row], on_device)
        return row.type, figures.total if total else figures.own
    clock = "device_ns" if on_device else "cpu_ns"
    name = f"{row.name} {row.inputs}" if selection.by == "shape" else row.name
    return name, getattr(
        row, f"self_{clock}" if selection.by in _SELF_TIMED and not total else clock
    )


def _table(
    rows: list[SpreadRow], selection: Selection, scale: Scale, screen_rows: int, remark: str
) -> Section:
    if not rows:
        hint = "; record with --shapes" * (selection.by == "shape")
        return [line(f"No {selection.by} has any time here{hint}.")]

    def excess(row: SpreadRow) -> int:
        above = row.worst - row.median
        return above if scale.fraction(above) >= _NOTABLE_SHARE else 0

    if selection.sort == "name":
        rows = sorted(rows, key=lambda row: row.name)
    else:
        # What sets one rank apart comes before what is large on all of them.
        rows = sorted(rows, key=lambda row: (-excess(row) * (not selection.sort), -row.median))
    shown = rows[: screen_rows if selection.top is None else selection.top or None]
    shorten = short_kernel_name if selection.by == "kernel" else str
    table = Table(
        [Column(selection.by, False), *map(Column, ("median", "worst", "on rank", "over"))]
    )
    for row in shown:
        over = row.worst - row.median
        table.rows.append(
            [
                shorten(row.name),
                scale.time(row.median),
                scale.time(row.worst),
                str(row.worst_rank) if over else "",
                Styled(signed(scale.time(over), 1), "yellow" * bool(excess(row))) if over else "",
            ]
        )
    subject = selection.by + (f" in {selection.focus}" if selection.focus else "")
    section: list[Line | Table] = [line(*scale.caption(subject).parts, remark), table]
    hint = "--ranks N shows one rank's tree" if selection.by == "module" else ""
    return section + [more_rows(len(rows) - len(shown), hint)] * (len(rows) > len(shown))


def step_table(results: Results, across: AcrossRanks, selection: Selection) -> Section:
    steps: dict[int, dict[int, RankStep]] = defaultdict(dict)
    for row in across.ranks:
        for step in row.steps:
            steps[step.number][row.rank] = step
    if not steps:
        return [line("The traces mark no steps.")]
    numbers = sorted(steps)
    if selection.sort not in (None, "name"):
        numbers.sort(key=lambda number: -max(step.elapsed_ns for step in steps[number].values()))
    shown = numbers[: _SCREEN_ROWS if selection.top is None else selection.top or None]
    scale = step_scale(results)
    titles = ("step", "ranks", "median", "worst", "on rank", "latest rank", "late by")
    table = Table([*map(Column, titles)], [_step_cells(n, steps[n], scale) for n in shown])
    section: list[Line | Table] = [
        line(Styled("Time by step", "bold"), f", in {scale.unit}"),
        table,
    ]
    return section + [more_rows(len(numbers) - len(shown))] * (len(numbers) > len(shown))


def _step_cells(number: int, ranks: dict[int, RankStep], scale: Scale) -> Sequence[Cell]:
    worst = max(ranks, key=lambda rank: ranks[rank].elapsed_ns)
    latest = max(ranks, key=lambda rank: ranks[rank].late_ns or 0)
    late_ns = ranks[latest].late_ns
    return [
        str(number),
        f"{len(ranks):,}",
        scale.time(statistics.median_low(step.elapsed_ns for step in ranks.values())),
        scale.time(ranks[worst].elapsed_ns),
        str(worst),
        str(latest) if late_ns else UNKNOWN,
        UNKNOWN if late_ns is None else scale.time(late_ns),
    ]
