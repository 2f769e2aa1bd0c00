"""Reduces each rank to a small result on its own, here or through any executor."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

from tracekit.analysis.attribution import Attribution
from tracekit.analysis.combine import combine
from tracekit.analysis.ranks.roster import listed, no_such_ranks
from tracekit.analysis.results import Results
from tracekit.analysis.summarise import summarise
from tracekit.api.dispatch import dispatch
from tracekit.errors import TracekitError, TraceWarning, UsageError
from tracekit.store.options import ReadOptions
from tracekit.store.peek import peek_rank
from tracekit.store.sources import RankSource
from tracekit.units import counted

if TYPE_CHECKING:
    from concurrent.futures import Executor

T = TypeVar("T")

_NAMED = 3


@dataclass(frozen=True)
class Reduced(Generic[T]):
    found: list[tuple[RankSource, int, T]]  # with each rank's position in `read_source(source)`
    warnings: list[TraceWarning]  # naming the sources that could not be read
    unread_ranks: set[int]


def results_of(
    sources: Sequence[RankSource],
    options: ReadOptions,
    ranks: Collection[int] | None = None,
    executor: Executor | None = None,
) -> Results:
    reduced = reduce_each(summarise, sources, options, ranks, executor)
    results = [result for _, _, result in reduced.found]
    return combine(results, ranks, reduced.warnings, reduced.unread_ranks)


def reduce_each(
    reduce: Callable[[Attribution], T],
    sources: Sequence[RankSource],
    options: ReadOptions,
    ranks: Collection[int] | None = None,
    executor: Executor | None = None,
) -> Reduced[T]:
    """In the order of `sources`, but for those that are plainly not among `ranks`.

    One that cannot be read is an error only when no other can, or with `options.strict`.
    """
    sources = _chosen(sources, ranks)
    outcomes: dict[RankSource, list[T] | TracekitError] = {}
    with contextlib.closing(dispatch(reduce, sources, options, executor)) as finished:
        for source, outcome in finished:
            if options.strict and isinstance(outcome, TracekitError):
                raise outcome
            outcomes[source] = outcome

    found, errors = [], {}
    for source in sources:
        if isinstance(outcome := outcomes[source], TracekitError):
            errors[source] = outcome
        else:
            found += [(source, position, result) for position, result in enumerate(outcome)]
    if not found:
        first, *others = errors.values()
        more = f" Nor can {counted(len(others), 'other trace')} be read." if others else ""
        raise TracekitError(f"{first}{more}")
    unread_ranks = {rank for rank in map(peek_rank, errors) if rank is not None}
    return Reduced(found, _unreadable(errors), unread_ranks)


def _chosen(sources: Sequence[RankSource], ranks: Collection[int] | None) -> Sequence[RankSource]:
    if ranks is None:
        return sources
    if not ranks or not all(isinstance(rank, int) and rank >= 0 for rank in ranks):
        raise UsageError(f"ranks is a list of rank numbers, such as [0, 7], not {ranks!r}.")
    known = {source: peek_rank(source) for source in sources}
    if None in known.values():  # the number that such a trace is given depends on all the others
        return sources
    wanted = set(ranks)
    if chosen := [source for source, rank in known.items() if rank in wanted]:
        return chosen
    raise no_such_ranks(ranks, (rank for rank in known.values() if rank is not None))


def _unreadable(errors: Mapping[RankSource, TracekitError]) -> list[TraceWarning]:
    messages = [f"Left out, as it cannot be read: {error}" for error in errors.values()]
    if len(errors) > _NAMED + 1:
        others = listed(source.label for source in list(errors)[_NAMED:])
        messages[_NAMED:] = [f"Also left out, as they cannot be read: {others}."]
    return [TraceWarning("unreadable_rank", message) for message in messages]
