"""Reads the chosen ranks one at a time, on one clock, and hands each to the writers."""

import contextlib
import dataclasses
import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from numpy.typing import NDArray

from tracekit.analysis.attribution import Attribution
from tracekit.analysis.combine import combine
from tracekit.analysis.ranks.clocks import describe_clocks
from tracekit.analysis.ranks.job import assemble
from tracekit.analysis.ranks.outline import Outline, outline_of
from tracekit.analysis.results import RankResult, Results
from tracekit.analysis.summarise import summarise
from tracekit.api.reducing import Reduced, reduce_each
from tracekit.errors import TracekitError, TraceWarning, UsageError
from tracekit.events import Events
from tracekit.export.choice import Choice, format_of
from tracekit.export.excerpt import Excerpt
from tracekit.export.scrub import Scrubber
from tracekit.export.size import Size
from tracekit.export.table import as_arrays, table_of
from tracekit.files import check_output
from tracekit.run_format import RANKS_FOLDER, RUN_FILE
from tracekit.store.options import ReadOptions
from tracekit.store.reader import STANDARD_INPUT
from tracekit.store.sources import RankSource, read_source

T = TypeVar("T")


@dataclass(frozen=True)
class Export:
    """What was written."""

    events: int  # of the source's; an export draws more slices beside them
    clocks: str | None  # for several ranks: how they were aligned, and what is left uncertain
    warnings: list[TraceWarning]


class Exporter:
    def __init__(self, sources: Sequence[RankSource], options: ReadOptions, choice: Choice) -> None:
        self._sources, self._options, self._choice = sources, options, choice
        self._scrubber = Scrubber()
        self._survey: Reduced[tuple[Outline, int]] | None = None

    def results(self) -> Results:
        """The summary's figures, from the reading that an export needs anyway."""
        reduced = self._reduce(_summarised)
        outlines = [(s, i, (r.extract.outline, first)) for s, i, (r, first) in reduced.found]
        self._survey = Reduced(outlines, reduced.warnings, reduced.unread_ranks)
        results = [result for _, _, (result, _) in reduced.found]
        return combine(results, self._choice.ranks, reduced.warnings, reduced.unread_ranks)

    def write(self, outputs: Mapping[str, Path]) -> Export:
        """Write each format to its path. If one fails, none is written."""
        writers = {_writer(name): path for name, path in outputs.items()}
        size = Size()
        clocks, warnings, excerpts = self._plan()
        with contextlib.ExitStack() as files:
            adders = [files.enter_context(write(path, clocks)) for write, path in writers.items()]
            for excerpt in excerpts:
                for add in (*adders, size.add):
                    add(excerpt)
                warnings += excerpt.events.warnings
                del excerpt  # before the next is read
        if outputs.keys() - {"parquet"}:
            warnings += size.warnings()
        return Export(size.events, clocks, list(dict.fromkeys(warnings)))

    def events(self) -> dict[str, NDArray[Any]]:
        return as_arrays(map(table_of, self._plan()[2]))

    @cached_property
    def _kept(self) -> list[Attribution]:
        """A lone source is read once and kept. Several are read twice, to hold one at a time."""
        return self._read(self._sources[0]) if len(self._sources) == 1 else []

    def _read(self, source: RankSource) -> list[Attribution]:
        ranks = read_source(source, self._options)
        return [Attribution(self._scrubber.events(e) if self._choice.scrub else e) for e in ranks]

    def _reduce(self, reduce: Callable[[Attribution], T]) -> Reduced[T]:
        if self._kept:
            found = [(self._sources[0], i, reduce(each)) for i, each in enumerate(self._kept)]
            return Reduced(found, [], set())
        briefly = dataclasses.replace(self._options, keep_arguments=False)
        return reduce_each(reduce, self._sources, briefly, self._choice.ranks)

    def _plan(self) -> tuple[str | None, list[TraceWarning], Iterator[Excerpt]]:
        survey = self._survey = self._survey or self._reduce(_outlined)
        outlines, firsts = zip(*(each for _, _, each in survey.found), strict=True)
        job = assemble(outlines, self._choice.ranks, survey.unread_ranks)
        origin = min(firsts[job.members[r]] + clock.offset_ns for r, clock in job.clocks.items())

        def excerpt(rank: int) -> Excerpt:
            source, index, _ = survey.found[job.members[rank]]
            attribution = (self._kept or self._read(source))[index]
            shift = attribution.events.base_time_ns + job.clocks[rank].offset_ns - origin
            return Excerpt(attribution, self._choice, rank, shift)

        clocks = describe_clocks(job.clocks) if len(job.members) > 1 else None
        return clocks, [*survey.warnings, *job.warnings], map(excerpt, job.members)


def _outlined(attribution: Attribution) -> tuple[Outline, int]:
    return outline_of(attribution), _first_moment(attribution.events)


def _summarised(attribution: Attribution) -> tuple[RankResult, int]:
    return summarise(attribution), _first_moment(attribution.events)


def _first_moment(events: Events) -> int:
    times = [each.min() for each in (events.start, events.memory.time) if len(each)]
    return events.base_time_ns + int(min(times, default=0))


def _writer(name: str) -> Any:
    """Imported on use, as protobuf and pyarrow are slow to load."""
    return getattr(importlib.import_module(f"tracekit.export.{name}"), f"write_{name}")


def export(
    sources: Sequence[RankSource],
    options: ReadOptions,
    output: Path,
    format_name: str | None,
    choice: Choice,
    *,
    force: bool,
) -> Export:
    format_name = format_of(output, format_name)
    is_folder = format_name == "tensorboard"
    if str(output) == STANDARD_INPUT:
        raise UsageError("An export does not go to standard output; give -o a path.")
    if any(_would_disturb(output, source) for source in sources):
        raise TracekitError(f"{output} holds what is being exported; choose another path.")
    if output.exists() and output.is_dir() != is_folder:
        needs = "a folder, not a file" if is_folder else "a file, not a folder"
        raise TracekitError(f"Cannot write {output}: the {format_name} format needs {needs}.")
    check_output(output, force=force or (output.is_dir() and not any(output.iterdir())))
    options = dataclasses.replace(options, keep_arguments=format_name != "parquet")
    return Exporter(sources, options, choice).write({format_name: output})


def _would_disturb(output: Path, source: RankSource) -> bool:
    path, target = source.path.resolve(), output.resolve()
    if source.rank is None:  # an export beside its source would be read as more ranks
        return target == path or (target == path.parent and source.path.exists())
    return target == path / RUN_FILE or target.is_relative_to(path / RANKS_FOLDER)
