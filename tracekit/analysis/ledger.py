"""What each stretch of host time, piece of device work and call cost, and where it belongs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tracekit.analysis.arrays import Intervals, sum_by, take
from tracekit.analysis.attribution import Attribution, Places
from tracekit.analysis.host_time import HostTime, divide_host_time
from tracekit.analysis.nesting import Nest, repeats_ancestor, with_descendants
from tracekit.analysis.phases import Phase
from tracekit.analysis.roles import Role
from tracekit.analysis.steps import elapsed_spans
from tracekit.events import NONE, Ints, Kind, Mask


@dataclass(frozen=True)
class Calls:
    """Operators or ranges, one entry for each call."""

    name: Ints
    step: Ints
    is_repeat: Mask  # inside a call of the same name, whose time already holds this one's
    cpu_ns: Ints
    self_cpu_ns: Ints
    device_ns: Ints
    self_device_ns: Ints


class Ledger:
    """What every table, finding and comparison is added up from."""

    def __init__(self, attribution: Attribution) -> None:
        self.attribution = attribution
        self.events = attribution.events
        self.host: HostTime = divide_host_time(attribution)
        self.work = attribution.work
        self.work_ns: Ints = self.events.duration[self.work.row]
        nest = attribution.op_nest
        self.ops = self._calls(attribution.ops, nest, nest.parent, self.work.op)
        self.ranges = self._range_calls()
        self.busy = Intervals.union(
            self.events.start[self.work.row], self.events.end(self.work.row)
        )
        self.elapsed = self._elapsed()

    @cached_property
    def op_places(self) -> Places:
        return self.attribution.place(self.attribution.ops)

    def _elapsed(self) -> Intervals:
        """Each step, from the completion of the one before to its own; with no steps, the span."""
        steps = self.attribution.steps
        if len(steps):
            return Intervals(*elapsed_spans(self.events, steps, self.work.row, self.work.launch))
        first, last = self.attribution.span()
        return Intervals(np.array([first]), np.array([last]))

    def _calls(self, rows: Ints, nest: Nest, parent: Ints, of_work: Ints) -> Calls:
        name, cpu_ns = self.events.name[rows], self.events.duration[rows]
        inside_parent = np.minimum(nest.end, take(nest.end, nest.parent)) - nest.start
        self_cpu_ns = np.maximum(cpu_ns - sum_by(nest.parent, inside_parent, len(rows)), 0)
        self_device_ns = sum_by(of_work, self.work_ns, len(rows))
        return Calls(
            name,
            self.attribution.steps.at(nest.start),
            repeats_ancestor(parent, name),
            cpu_ns,
            self_cpu_ns,
            with_descendants(parent, self_device_ns),
            self_device_ns,
        )

    def _range_calls(self) -> Calls:
        """A range around `backward()` also holds what the autograd threads launch meanwhile."""
        attribution, events = self.attribution, self.events
        roles, main = attribution.roles, attribution.main_track
        ours = (roles == Role.STEP) | (roles == Role.MODULE) | (roles == Role.BACKWARD_CALL)
        rows = np.flatnonzero(events.of_kind(Kind.ANNOTATION) & ~ours)
        nest = Nest.of(events, rows)

        def or_on_main_thread(found: Ints, track: Ints, time: Ints) -> Ints:
            asking = np.flatnonzero((found == NONE) & (track != main))
            phase = attribution.phases.at(track[asking], time[asking])
            asking = asking[(phase == Phase.BACKWARD) | (phase == Phase.RECOMPUTE)]
            found[asking] = nest.at(np.full(len(asking), main), time[asking])
            return found

        launched = self.work.launch >= 0
        launch = self.work.launch[launched]
        track, time = events.track[launch], events.start[launch]
        of_work = np.full(len(launched), NONE)
        of_work[launched] = or_on_main_thread(nest.at(track, time), track, time)
        parent = or_on_main_thread(nest.parent.copy(), nest.track, nest.start)
        return self._calls(rows, nest, parent, of_work)
