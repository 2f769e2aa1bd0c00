"""A run folder or some traces, and all that can be made from them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from tracekit.analysis.results import Results
from tracekit.api.costs import Costs, read_costs
from tracekit.api.reducing import results_of
from tracekit.api.summary import Summary
from tracekit.render.selection import By, Selection, Sort
from tracekit.store.options import ReadOptions
from tracekit.store.sources import find_sources

if TYPE_CHECKING:
    from concurrent.futures import Executor

Source = str | os.PathLike[str]


class Run:
    """A recording of one rank or many. Get one from `load`, `record` or `profile`."""

    def __init__(self, paths: list[Path], options: ReadOptions) -> None:
        self._paths, self._options = paths, options
        self._sources = find_sources(paths)
        self._known: dict[tuple[int, ...] | None, Results] = {}

    @property
    def path(self) -> Path:
        """The run folder or trace; of several, the first."""
        return self._paths[0]

    def summary(
        self,
        *,
        by: By = "module",
        sort: Sort | None = None,
        top: int | None = None,
        depth: int | None = None,
        focus: str | None = None,
        ranks: Iterable[int] | None = None,
        executor: Executor | None = None,
    ) -> Summary:
        """The arguments choose the table that is shown, as the flags of `tracekit summary` do.

        Each rank is read through `executor`; by default, large jobs use local processes.
        """
        selection = Selection(by, sort, top, depth, focus)
        return Summary(self._results_of(ranks, executor), selection)

    def costs(self, *, rank: int | None = None) -> Costs:
        """The cost of each operator of a step, on one rank: by default the first."""
        return read_costs(self._sources, self._options, rank)

    @property
    def _results(self) -> Results:
        return self._results_of(None, None)

    def _results_of(self, ranks: Iterable[int] | None, executor: Executor | None) -> Results:
        chosen = None if ranks is None else tuple(ranks)
        if chosen not in self._known:
            self._known[chosen] = results_of(self._sources, self._options, chosen, executor)
        return self._known[chosen]

    def __repr__(self) -> str:
        return f"Run({', '.join(repr(str(path)) for path in self._paths)})"


def load(source: Source, *more: Source, strict: bool = False) -> Run:
    """Open a run folder, a trace, a folder of per-rank traces, or several of these as one job.

    With `strict`, a damaged trace is refused instead of repaired.
    """
    return Run([Path(each) for each in (source, *more)], ReadOptions(strict=strict))
