"""A run folder or some traces, and all that can be made from them."""

import os
from functools import cached_property
from pathlib import Path

from tracekit.analysis.combine import combine
from tracekit.analysis.results import Results
from tracekit.analysis.summarise import summarise
from tracekit.api.costs import Costs, read_costs
from tracekit.api.summary import Summary
from tracekit.render.selection import By, Selection, Sort
from tracekit.store.options import ReadOptions
from tracekit.store.sources import find_sources, read_source

Source = str | os.PathLike[str]


class Run:
    """A recording of one rank or many. Get one from `load`, `record` or `profile`."""

    def __init__(self, paths: list[Path], options: ReadOptions) -> None:
        self._paths, self._options = paths, options
        self._sources = find_sources(paths)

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
    ) -> Summary:
        """The arguments choose the table that is shown, as the flags of `tracekit summary` do."""
        selection = Selection(by, sort, top, depth, focus)
        return Summary(self._results, selection)

    def costs(self, *, rank: int | None = None) -> Costs:
        """The cost of each operator of a step, on one rank: by default the first."""
        return read_costs(self._sources, self._options, rank)

    @cached_property
    def _results(self) -> Results:
        ranks = (events for each in self._sources for events in read_source(each, self._options))
        return combine([summarise(events) for events in ranks])

    def __repr__(self) -> str:
        return f"Run({', '.join(repr(str(path)) for path in self._paths)})"


def load(source: Source, *more: Source, strict: bool = False) -> Run:
    """Open a run folder, a trace, a folder of per-rank traces, or several of these as one job.

    With `strict`, a damaged trace is refused instead of repaired.
    """
    return Run([Path(each) for each in (source, *more)], ReadOptions(strict=strict))
