"""Decides which traces make up the job and which rank each is, and names all that do not fit."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import count
from pathlib import PurePath

from tracekit.analysis.ranks.outline import Outline
from tracekit.errors import TracekitError, TraceWarning
from tracekit.numbering import numbered
from tracekit.units import counted

# Traces this far apart in time were not recorded together, whatever the hosts' clocks say.
LARGEST_SKEW_NS = 60 * 10**9
_LARGEST_GAP_ON_ONE_HOST_NS = 10**9
_RANK_IN_NAME = re.compile(r"(?i)(?<![a-z])rank[-_=]?([0-9]{1,7})(?![0-9])")
_NAMED = 5
_LARGEST_WORLD = 10**6


def call_roll(
    outlines: Sequence[Outline], wanted: Collection[int] | None, accounted_for: Collection[int]
) -> tuple[dict[int, int], list[TraceWarning]]:
    """The index of each rank's outline, by ascending rank.

    Ranks in `accounted_for` are known to be unreadable, and are not called missing as well.
    """
    kept, warnings = _one_job(outlines)
    members: dict[int, int] = {}
    repeats = []
    for index in sorted(kept, key=lambda index: outlines[index].first_ns):
        rank = outlines[index].rank
        if rank is not None and members.setdefault(rank, index) != index:
            repeats.append(index)
    if repeats:
        warnings.append(_duplicates(outlines, members, repeats))
    if unranked := [index for index in kept if outlines[index].rank is None]:
        assumed, how = _assume_ranks(outlines, unranked, taken=members)
        members |= assumed
        if len(outlines) > 1:
            names = listed(f"{outlines[i].source} is rank {rank}" for rank, i in assumed.items())
            subject = "One trace names no rank" if len(assumed) == 1 else "Traces name no rank"
            warnings.append(TraceWarning("assumed_ranks", f"{subject}; {how}, {names}."))

    chosen = {rank: members[rank] for rank in sorted(members) if wanted is None or rank in wanted}
    if not chosen:
        raise no_such_ranks(wanted or (), members)
    expected = _expected([outlines[index] for index in chosen.values()], wanted)
    if missing := expected - chosen.keys() - set(accounted_for):
        message = f"There is no trace of {numbered('rank', missing)}."
        if len(chosen) > 1:
            message += " Waiting and lateness are judged only among the ranks that were read."
        warnings.append(TraceWarning("missing_ranks", message))
    return chosen, warnings


def no_such_ranks(wanted: Iterable[int], present: Iterable[int]) -> TracekitError:
    return TracekitError(
        f"There is no trace of {numbered('rank', wanted)}; choose from {numbered('rank', present)}."
    )


def _expected(members: list[Outline], wanted: Collection[int] | None) -> set[int]:
    if wanted is not None:
        return set(wanted)
    first = members[0]
    if len(members) == 1 and not first.in_run_folder:
        return set()  # whoever names one file wants that file
    world = range(min(max(member.world_size or 0 for member in members), _LARGEST_WORLD))
    recorded = first.recorded_ranks
    return set(world) if recorded is None else {rank for rank in recorded if rank in world}


def _one_job(outlines: Sequence[Outline]) -> tuple[list[int], list[TraceWarning]]:
    """The traces of the job with the most ranks; of equal ones, the job that was named first."""
    jobs = _jobs(outlines)
    if len(jobs) == 1:
        return jobs[0], []
    if all(outline.rank is None for outline in outlines):
        firsts = listed(outlines[job[0]].source for job in jobs)
        message = (
            f"These traces were not recorded together: {firsts}. They are shown as ranks all the "
            "same; to compare two runs, use `tracekit diff`."
        )
        return list(range(len(outlines))), [TraceWarning("different_jobs", message)]

    def size(job: list[int]) -> tuple[int, int]:
        return len({outlines[index].rank for index in job} - {None}), -job[0]

    kept = max(jobs, key=size)
    ours = outlines[kept[0]]
    others = listed(
        f"{outlines[index].source} ({_which(outlines[index])}{_difference(outlines[index], ours)})"
        for job in jobs
        if job is not kept
        for index in job
    )
    message = (
        f"Left out, as not of the same job as {ours.source}: {others}. "
        "Name each job on its own, or compare two with `tracekit diff`."
    )
    return kept, [TraceWarning("different_jobs", message)]


def _jobs(outlines: Sequence[Outline]) -> list[list[int]]:
    sizes = Counter(outline.world_size for outline in outlines if outline.world_size)
    usual_size = sizes.most_common(1)[0][0] if sizes else None
    # A rank that never reached the others does not know the job of the run that it is in.
    launches = {outline.source: outline.job for outline in outlines if outline.job}
    alike: dict[tuple[str | None, int | None], list[int]] = {}
    for index, outline in enumerate(outlines):
        job = outline.job or launches.get(outline.source)
        alike.setdefault((job, outline.world_size or usual_size), []).append(index)
    jobs = []
    for (job, _), indexes in alike.items():
        jobs += [indexes] if job else _recorded_together(outlines, indexes)
    return sorted(sorted(job) for job in jobs)


def _recorded_together(outlines: Sequence[Outline], indexes: list[int]) -> list[list[int]]:
    jobs: list[list[int]] = []
    reach, hosts = 0, set[str | None]()
    job_of_source: dict[str, list[int]] = {}
    for index in sorted(indexes, key=lambda index: outlines[index].first_ns):
        outline = outlines[index]
        same_clock = outline.host is not None and outline.host in hosts
        largest_gap = _LARGEST_GAP_ON_ONE_HOST_NS if same_clock else LARGEST_SKEW_NS
        is_apart = not jobs or outline.first_ns - reach > largest_gap
        if is_apart and outline.source not in job_of_source:
            jobs.append([])
            hosts.clear()
        job_of_source.setdefault(outline.source, jobs[-1]).append(index)
        reach = max(reach, outline.last_ns)
        hosts.add(outline.host)
    return jobs


def _which(outline: Outline) -> str:
    return f"rank {outline.rank}, " if outline.in_run_folder else ""


def _difference(other: Outline, ours: Outline) -> str:
    if other.world_size and ours.world_size and other.world_size != ours.world_size:
        return f"a job of {counted(other.world_size, 'rank')}, not {ours.world_size:,}"
    if other.job != ours.job:
        return "another launch"
    return f"recorded {'later' if other.first_ns > ours.first_ns else 'earlier'}"


def _duplicates(
    outlines: Sequence[Outline], members: dict[int, int], repeats: list[int]
) -> TraceWarning:
    names = listed(
        f"{outline.source} (rank {outline.rank}, as is {outlines[members[outline.rank]].source})"
        for outline in (outlines[index] for index in sorted(repeats))
        if outline.rank is not None
    )
    message = f"Left out, as a second trace of one rank: {names}. Name it alone to see it."
    return TraceWarning("duplicate_ranks", message)


def _assume_ranks(
    outlines: Sequence[Outline], unranked: list[int], taken: Collection[int]
) -> tuple[dict[int, int], str]:
    if len(outlines) > 1:
        matches = (_RANK_IN_NAME.search(PurePath(outlines[i].source).name) for i in unranked)
        named = {int(m[1]): index for m, index in zip(matches, unranked, strict=True) if m}
        if len(named.keys() - set(taken)) == len(unranked):
            return named, "going by file name"
    free = (rank for rank in count() if rank not in taken)
    return dict(zip(free, unranked, strict=False)), "in the order given"


def listed(entries: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(entries))
    more = f" and {len(distinct) - _NAMED:,} more" if len(distinct) > _NAMED else ""
    return ", ".join(distinct[:_NAMED]) + more
