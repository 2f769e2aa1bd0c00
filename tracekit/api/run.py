"""A run folder or some traces, and all that can be made from them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracekit.analysis.flops.totals import check_peak, with_peak
from tracekit.analysis.results import Results
from tracekit.api.reducing import results_of
from tracekit.api.summary import Summary
from tracekit.errors import UsageError
from tracekit.export.choice import Choice, Format
from tracekit.numbering import Numbers, numbers_of
from tracekit.render.selection import By, Clock, Selection, Sort
from tracekit.store.options import ReadOptions
from tracekit.store.sources import find_sources

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from numpy.typing import NDArray

    from tracekit.api.costs import Costs
    from tracekit.api.exporting import Export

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
        clock: Clock | None = None,
        top: int | None = None,
        depth: int | None = None,
        focus: str | None = None,
        peak_flops: float | None = None,
        ranks: Numbers | None = None,
        executor: Executor | None = None,
    ) -> Summary:
        """The arguments choose the table that is shown, as the flags of `tracekit summary` do.

        Each rank is read through `executor`; by default, large jobs use local processes.
        """
        selection = Selection(by, sort, top, depth, focus, clock)
        check_peak(peak_flops)
        return Summary(with_peak(self._results_of(ranks, executor), peak_flops), selection)

    def export(
        self,
        output: Source,
        *,
        format: Format | None = None,
        ranks: Numbers | None = None,
        steps: Numbers | None = None,
        focus: str | None = None,
        python: bool = True,
        min_duration: str | float = 0,
        scrub: bool = False,
        force: bool = False,
    ) -> Export:
        """Write a timeline or a table of events, as `tracekit export` does with the same flags."""
        from tracekit.api.exporting import export  # a summary need not load the writers

        choice = Choice.of(ranks, steps, focus, min_duration, python=python, scrub=scrub)
        return export(self._sources, self._options, Path(output), format, choice, force=force)

    def events(
        self,
        *,
        ranks: Numbers | None = None,
        steps: Numbers | None = None,
        focus: str | None = None,
    ) -> dict[str, NDArray[Any]]:
        """Every event with its step, phase and module: a NumPy array for each column.

        `pandas.DataFrame` and `pyarrow.table` take the result as it is.
        """
        from tracekit.api.exporting import Exporter

        return Exporter(self._sources, self._options, Choice.of(ranks, steps, focus)).events()

    def costs(self, *, rank: int | None = None) -> Costs:
        """The cost of each operator of a step, on one rank: by default the first."""
        from tracekit.api.costs import read_costs

        return read_costs(self._sources, self._options, rank)

    def _results_of(self, ranks: Numbers | None, executor: Executor | None) -> Results:
        numbers = numbers_of(ranks, "--ranks")
        chosen = None if numbers is None else tuple(numbers)
        if chosen not in self._known:
            self._known[chosen] = results_of(self._sources, self._options, chosen, executor)
        return self._known[chosen]

    def __repr__(self) -> str:
        return f"Run({', '.join(repr(str(path)) for path in self._paths)})"


def load(source: Source | Iterable[Source], *more: Source, strict: bool = False) -> Run:
    """Open a run folder, a trace, a folder of per-rank traces, or several of these as one job.

    With `strict`, a damaged trace is refused instead of repaired.
    """
    listed = source if isinstance(source, Iterable) and not isinstance(source, str) else [source]
    paths = [*listed, *more]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise UsageError("load needs the path of a run folder or a trace, or several of them.")
    return Run(list(map(Path, paths)), ReadOptions(strict=strict))
