"""The part of one rank that an export keeps, and the step, phase and module of each event."""

from functools import cached_property

import numpy as np

from tracekit.analysis.arrays import Intervals, absent, groups, take
from tracekit.analysis.attribution import Attribution, Places
from tracekit.analysis.launches import find_launches
from tracekit.analysis.roles import Role
from tracekit.errors import TracekitError
from tracekit.events import NONE, Events, Ints, Kind, Mask
from tracekit.export.choice import Choice
from tracekit.export.slices import INSTANT, Slices, Texts, batches
from tracekit.numbering import numbered
from tracekit.run_format import CENSUS_MARK, RELEASE_MARK

MEMORY_CATEGORY = "cpu_instant_event"

_MEMORY_EVENT = "[memory]"
_PLACED_AT_ONCE = 1 << 17
_UNPLACED = (Kind.DEVICE_ANNOTATION, Kind.DEVICE_SYNC, Kind.UNSUPPORTED, Kind.OTHER)


def is_memory_mark(events: Events) -> Mask:
    """The recorder's own marks, which torch records as operators."""
    return events.named(lambda name: name.startswith((CENSUS_MARK, RELEASE_MARK)))


class Excerpt:
    def __init__(self, attribution: Attribution, choice: Choice, rank: int, shift_ns: int) -> None:
        """`shift_ns` brings the event table's times onto the export's clock."""
        self.attribution, self.events = attribution, attribution.events
        self.choice, self.rank, self.shift_ns = choice, rank, shift_ns
        # Each ends with an entry for NONE.
        self._steps = np.append(self._chosen_steps(), choice.steps is None)
        self._modules = np.append(self._chosen_modules(), choice.focus is None)
        self.step, self.phase, self.module = self._place_rows()
        self.kept = self._kept_rows()

    def keeps(self, slices: Slices, *, any_module: bool = False) -> Mask:
        """Whether each of some slices that are not in the event table is among those chosen."""
        kept: Mask = self._steps[slices.step] & (any_module | self._modules[slices.module])
        return kept & (np.maximum(slices.duration, 0) >= self.choice.min_duration_ns)

    @cached_property
    def window(self) -> tuple[int, int]:
        """The first and last moment of what is kept."""
        rows = np.flatnonzero(self.kept)
        if self.choice.steps is None or not len(rows):
            return -(2**62), 2**62
        return int(self.events.start[rows].min()), int(self.events.end(rows).max())

    def texts(self) -> tuple[Texts, Texts]:
        """The names and the categories that `slices` refer to."""
        return Texts(self.events.names), Texts(self.events.categories)

    def slices(self, rows: Ints) -> Slices:
        events = self.events
        return Slices.of(
            events.start[rows],
            duration=np.where(events.kind[rows] == Kind.INSTANT, INSTANT, events.duration[rows]),
            lane=events.track[rows],
            name=events.name[rows],
            category=events.category[rows],
            row=rows,
            step=self.step[rows],
            phase=self.phase[rows],
            module=self.module[rows],
        )

    def memory_slices(self, names: Texts, categories: Texts) -> Slices:
        memory = self.events.memory
        place = self.attribution.locate(memory.track, memory.time)
        slices = Slices.of(
            memory.time,
            duration=INSTANT,
            lane=memory.track,
            name=names.number(_MEMORY_EVENT),
            category=categories.number(MEMORY_CATEGORY),
            row=len(self.events) + np.arange(len(memory.time)),
            step=place.step,
            phase=place.phase,
            module=place.module,
        )
        return slices[self.keeps(slices)]

    def _chosen_steps(self) -> Mask:
        numbers, wanted = self.attribution.steps.number, self.choice.steps
        if wanted is None:
            return np.ones(len(numbers), dtype=bool)
        # A range may span the gap between two cycles, so only its ends have to be there.
        chosen, known = set(wanted), set(numbers.tolist())
        lacking = [n for n in wanted if n not in known and not {n - 1, n + 1} <= chosen]
        if lacking:
            has = f"choose among {numbered('step', known)}" if known else "it marks no steps at all"
            raise TracekitError(f"{self.events.source} has no {numbered('step', lacking)}; {has}.")
        return np.isin(numbers, wanted)

    def _chosen_modules(self) -> Mask:
        tree, focus = self.attribution.tree, self.choice.focus
        return np.ones(len(tree), bool) if focus is None else tree.within(tree.matching(focus))

    def _place_rows(self) -> tuple[Ints, Ints, Ints]:
        events, attribution = self.events, self.attribution
        step, module = absent(len(events)), absent(len(events))
        phase = np.full(len(events), NONE, dtype=np.int8)

        def fill(rows: Ints, place: Places) -> None:
            step[rows], phase[rows], module[rows] = place.step, place.phase, place.module

        placed = np.flatnonzero(~events.of_kind(*_UNPLACED))
        for batch in batches(len(placed), _PLACED_AT_ONCE):
            fill(placed[batch], attribution.place(placed[batch]))
        syncs = np.flatnonzero(events.kind == Kind.DEVICE_SYNC)
        call = find_launches(events, syncs)
        fill(syncs[call >= 0], attribution.place(call[call >= 0]))
        is_mark = attribution.roles == Role.STEP
        phase[is_mark] = module[is_mark] = NONE
        return step, phase, module

    def _kept_rows(self) -> Mask:
        events, attribution, choice = self.events, self.attribution, self.choice
        by_clock = np.flatnonzero(events.of_kind(Kind.UNSUPPORTED, Kind.OTHER))
        in_steps = self._steps[self.step]
        in_steps[by_clock] = self._steps[attribution.steps.at(events.start[by_clock])]
        kept: Mask = in_steps & self._modules[self.module]
        if choice.steps is not None or choice.focus is not None:
            self._keep_device_annotations(kept)
        if not choice.python:
            kept &= (events.kind != Kind.PYTHON) | (attribution.roles != Role.PLAIN)
        kept &= events.duration >= choice.min_duration_ns
        kept[attribution.steps.row] = self._steps[:-1]
        return kept

    def _keep_device_annotations(self, kept: Mask) -> None:
        """They have no launch, so they stay where the work beneath them does."""
        events, work = self.events, self.attribution.work.row
        work = work[kept[work]]
        annotations = np.flatnonzero(events.kind == Kind.DEVICE_ANNOTATION)
        for track, members in groups(events.track[annotations]):
            beneath, rows = work[events.track[work] == track], annotations[members]
            busy = Intervals.union(events.start[beneath], events.end(beneath))
            kept[rows] = busy.overlap(events.start[rows], events.end(rows)) > 0

    def step_number(self, step: Ints) -> Ints:
        return take(self.attribution.steps.number, step)
