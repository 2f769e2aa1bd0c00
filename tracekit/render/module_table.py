"""The module tree, cut to the rows that matter, and the time that has no module."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

from tracekit.analysis.results import ModuleRow, RankResult
from tracekit.render.document import Cell, Column, Line, Styled, Table, line
from tracekit.render.folding import Fold, Folder, module_ns
from tracekit.render.scale import SHARE_COLUMNS, Scale
from tracekit.render.selection import Selection, Sort
from tracekit.units import counted

_SCREEN_ROWS = 18
_SMALLEST_SHARE = 0.005
REASON_WORDS = {
    "no_launch": "no launch recorded",
    "no_forward_op": "backward with no forward op",
    "gradient_sync": "gradient sync",
    "autograd_engine": "autograd engine",
    "data_loading": "data loading",
    "optimizer": "optimizer",
    "outside_module": "outside any module",
}


@dataclass(frozen=True)
class Figures:
    """The sums over some modules, on one clock."""

    calls: int
    forward: int
    recompute: int
    backward: int
    own: int

    @staticmethod
    def of(rows: list[ModuleRow], on_device: bool) -> Figures:
        parts = map(sum, zip(*(module_ns(row, on_device) for row in rows), strict=True))
        forward, recompute, backward = parts
        own = sum(sum(module_ns(row, on_device, own=True)) for row in rows)
        return Figures(sum(row.calls for row in rows), forward, recompute, backward, own)

    @property
    def total(self) -> int:
        return self.forward + self.recompute + self.backward

    def sort_key(self, sort: Sort | None) -> int:
        keys = {"self": self.own, "forward": self.forward, "backward": self.backward}
        return 0 if sort == "name" else -{**keys, "calls": self.calls}.get(sort or "", self.total)


def module_table(
    result: RankResult, selection: Selection, screen_rows: int = _SCREEN_ROWS
) -> list[Line | Table]:
    summary = result.stepped
    scale = Scale.of(summary, selection.on_device(summary.on_device))
    folder = Folder(summary.modules, result.tree, scale.on_device, scale.whole_ns)
    focus = selection.focus
    roots = folder.focus(result.tree.matching(focus), focus) if focus else folder.roots()
    figures = {
        id(fold): Figures.of([summary.modules[m] for m in fold.members], scale.on_device)
        for fold in _all(roots, selection.depth)
    }
    shown = _choose(roots, figures, selection, scale, screen_rows)
    parts = [
        part
        for part in ("forward", "recompute", "backward")
        if part == "forward" or any(getattr(each, part) for each in figures.values())
    ]
    parts = [*parts, "total"] if len(parts) > 1 else ["total"]
    titles = ["forward" if parts == ["total"] else part for part in parts]
    # A foreign trace names each module after its type.
    with_type = any(module.parameters is not None for module in summary.modules)
    columns = [Column("module", False), *[Column("type", False)] * with_type, Column("calls")]
    table = Table([*columns, *map(Column, titles), Column("self"), *SHARE_COLUMNS])

    def add_rows(folds: list[Fold], indent: str | None) -> None:
        folds = [fold for fold in folds if id(fold) in shown]
        folds.sort(key=lambda fold: figures[id(fold)].sort_key(selection.sort))
        for fold in folds:
            last, sums = fold is folds[-1], figures[id(fold)]
            branch = "" if indent is None else indent + ("└ " if last else "├ ")
            times = [scale.time(getattr(sums, part)) for part in (*parts, "own")]
            share = scale.share(sums.total, "yellow" if fold.times_siblings else "cyan")
            names = _names(fold, branch, [summary.modules[m] for m in fold.members], with_type)
            table.rows.append([*names, scale.calls(sums.calls), *times, *share])
            add_rows(fold.children, "" if indent is None else indent + ("  " if last else "│ "))

    add_rows(roots, None)
    if not focus:
        table.rows += _reason_rows(result, scale, len(parts) + with_type, every=selection.top == 0)
    section: list[Line | Table] = [scale.caption("module"), table]
    if hidden := len(figures) - len(shown):
        section.append(more_rows(hidden, "--focus MODULE opens one"))
    return section


def more_rows(count: int, hint: str = "") -> Line:
    hints = "--top 0 shows all" + (f", {hint}" if hint else "")
    return line(Styled(f"{counted(count, 'more row')}: {hints}.", "dim"))


def reason_times(result: RankResult, on_device: bool) -> list[tuple[str, int]]:
    """The time without a module, in words, largest first."""
    times = [
        (REASON_WORDS[reason], time.device_ns if on_device else time.cpu_ns)
        for reason, time in result.stepped.unattributed.items()
    ]
    return sorted((entry for entry in times if entry[1]), key=lambda entry: -entry[1])


def _all(folds: list[Fold], depth: int | None) -> Iterator[Fold]:
    for fold in folds:
        yield fold
        if depth != 0:
            yield from _all(fold.children, None if depth is None else depth - 1)


def _choose(
    roots: list[Fold], figures: dict[int, Figures], selection: Selection, scale: Scale, rows: int
) -> set[int]:
    """The largest rows whose parents are shown; one that stands out comes before them all."""
    if selection.top == 0 or (selection.top is None and selection.depth is not None):
        return set(figures)
    shown: set[int] = set()
    waiting: list[tuple[bool, int, int, Fold]] = []
    order = {key: position for position, key in enumerate(figures)}
    ranking = selection.sort if selection.sort in ("forward", "backward") else "total"
    largest = max((figures[id(root)].total for root in roots), default=0)
    smallest = _SMALLEST_SHARE * (largest if selection.focus else scale.whole_ns)

    def offer(folds: list[Fold]) -> None:
        for fold in folds:
            sums = figures.get(id(fold))
            if sums and (selection.top or sums.total >= smallest or fold in roots[:1]):
                usual = not any(each.times_siblings for each in _all([fold], None))
                heapq.heappush(waiting, (usual, sums.sort_key(ranking), order[id(fold)], fold))

    offer(roots)
    while waiting and len(shown) < (selection.top or rows):
        fold = heapq.heappop(waiting)[-1]
        shown.add(id(fold))
        offer(fold.children)
    return shown


def _names(fold: Fold, branch: str, rows: list[ModuleRow], with_type: bool) -> list[Cell]:
    label = branch + fold.label + (f" ×{fold.repeats}" if fold.repeats > 1 else "")
    if any(row.compiled for row in rows):
        label += " [compiled]"
    if fold.times_siblings:
        label += f" ◀ {fold.times_siblings:.1f}x siblings"
    name = Styled(label, "bold yellow" if fold.times_siblings else "")
    return [name, Styled(rows[0].type, "dim")] if with_type else [name]


def _reason_rows(result: RankResult, scale: Scale, blanks: int, every: bool) -> list[list[Cell]]:
    return [
        [f"({words})", *[""] * blanks, scale.time(time), "", *scale.share(time, "dim")]
        for words, time in reason_times(result, scale.on_device)
        if every or scale.fraction(time) >= _SMALLEST_SHARE
    ]
