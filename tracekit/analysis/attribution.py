"""Gives every operator, launch, kernel, copy and memset a step, a phase and a module."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from tracekit.analysis.arrays import absent, is_among, sum_by, take
from tracekit.analysis.backward import find_forward_ops, find_nodes
from tracekit.analysis.compiled.kernels import see_inside, with_marks_read
from tracekit.analysis.helpers import with_helpers_inlined
from tracekit.analysis.launches import find_launches
from tracekit.analysis.module_tree import ModuleTree
from tracekit.analysis.nesting import Nest
from tracekit.analysis.owners import Part, Reason, find_owners
from tracekit.analysis.phases import Phase, Phases, find_phases
from tracekit.analysis.roles import Role, is_collective_kernel, roles_of
from tracekit.analysis.steps import Steps, find_steps, split_off_empty
from tracekit.events import DEVICE_WORK, NONE, Events, Ints, Kind, Mask

_NOT_OPERATORS = (Role.STEP, Role.MODULE, Role.DATA, Role.OPTIMIZER, Role.BACKWARD_CALL)
_REASON_OF_PHASE = {
    Phase.DATA: Reason.DATA_LOADING,
    Phase.BACKWARD: Reason.AUTOGRAD_ENGINE,
    Phase.OPTIMIZER: Reason.OPTIMIZER,
}


@dataclass(frozen=True)
class Places:
    """Where some events or moments belong. Each has either a module and a part, or a reason."""

    step: Ints  # index into `Attribution.steps`, or NONE
    phase: Ints
    module: Ints  # index into `Attribution.tree`, or NONE
    part: Ints
    reason: Ints
    owner: Ints  # index into `Attribution.owners`, or NONE

    def __getitem__(self, index: Ints | Mask) -> Places:
        return Places(*(getattr(self, column.name)[index] for column in fields(self)))


@dataclass(frozen=True)
class DeviceWork:
    """Kernels, copies and memsets, in the order of their rows. Each is placed by its launch."""

    row: Ints
    launch: Ints  # the row of the runtime call, or NONE
    op: Ints  # index into `Attribution.ops` of the innermost operator around the launch, or NONE
    is_collective: Mask
    place: Places


class Attribution:
    """One rank's events, with all that is needed to say where any of them belongs."""

    def __init__(self, events: Events) -> None:
        events = with_marks_read(events)
        self.roles = roles_of(events)
        events = with_helpers_inlined(events, self.roles)

        is_range = np.zeros(len(Role), dtype=bool)
        is_range[list(_NOT_OPERATORS)] = True
        self.ops: Ints = np.flatnonzero(events.of_kind(Kind.OP) & ~is_range[self.roles])
        self.op_nest = Nest.of(events, self.ops)
        work = np.flatnonzero(events.of_kind(*DEVICE_WORK))
        launch = find_launches(events, work)
        self.steps, self.empty_step = self._find_steps(events, launch[launch >= 0])

        nodes = find_nodes(events, self.roles, self.ops, self.op_nest)
        self.tree: ModuleTree
        owners, self.tree = find_owners(
            events, self.roles, nodes, find_forward_ops(events, nodes, self.ops)
        )
        events, self.owners, self.compiled = see_inside(events, self.roles, owners, self.tree)
        self.events = events
        outer_ops = self.ops[self.op_nest.parent == NONE]
        self.main_track = self._find_main_track(outer_ops[~is_among(outer_ops, nodes)])
        self.phases: Phases = find_phases(
            events, self.roles, self.owners, self.steps, outer_ops, self.main_track
        )
        self.work = self._place_work(work, launch)

    def locate(self, track: Ints, time: Ints) -> Places:
        """Where moments on host threads belong."""
        owner = self.owners.nest.at(track, time)
        return self._places(self.steps.at(time), self.phases.at(track, time), owner)

    def place(self, rows: Ints) -> Places:
        """Where rows of any kind belong. Host events are placed by their start."""
        places = self.locate(self.events.track[rows], self.events.start[rows])
        # An owner is its own, even when the first thing inside it starts at the same moment.
        among, owner = _positions(self.owners.row, rows)
        phase = self.phases.of_owner[owner]
        _assign(places, among, self._places(places.step[among], phase, owner))
        among, work = _positions(self.work.row, rows)
        _assign(places, among, self.work.place[work])
        return places

    def span(self) -> tuple[int, int]:
        """From the first to the last event that was recognised."""
        rows = np.flatnonzero(~self.events.of_kind(Kind.OTHER, Kind.INSTANT))
        if not len(rows):
            return 0, 0
        return int(self.events.start[rows].min()), int(self.events.end(rows).max())

    def _places(self, step: Ints, phase: Ints, owner: Ints) -> Places:
        by_phase = [_REASON_OF_PHASE.get(each, Reason.OUTSIDE_MODULE) for each in Phase]
        reason = np.where(owner >= 0, take(self.owners.reason, owner), np.array(by_phase)[phase])
        module = take(self.owners.module, owner)
        part = np.where(module >= 0, take(self.owners.part, owner), NONE)
        return Places(step, phase, module, part, reason.astype(np.int8), owner)

    def _find_steps(self, events: Events, launches: Ints) -> tuple[Steps, Steps]:
        steps = find_steps(events, np.flatnonzero(self.roles == Role.STEP))
        if events.rank_meta:  # tracekit records only whole steps
            return steps, steps[:0]
        work = np.concatenate([self.ops, launches, np.flatnonzero(self.roles == Role.MODULE)])
        return split_off_empty(steps, events.start[work])

    def _find_main_track(self, forward_ops: Ints) -> int:
        """The thread that steps or, with no steps, the one that does most of the model's work.

        Operators alone come late, since a thread that pins or communicates can outdo the main one.
        """
        owners = self.owners
        for rows in (
            self.steps.row,
            np.flatnonzero(self.roles == Role.OPTIMIZER),
            owners.row[owners.is_call & (owners.part == Part.FORWARD)],
            forward_ops,
            owners.row,
        ):
            if len(rows):
                track, duration = self.events.track[rows], self.events.duration[rows]
                return int(sum_by(track, duration + 1, len(self.events.tracks)).argmax())
        return NONE

    def _place_work(self, rows: Ints, launch: Ints) -> DeviceWork:
        events = self.events
        launched = launch >= 0
        calls = launch[launched]
        track, time = events.track[calls], events.start[calls]
        op = absent(len(rows))
        op[launched] = around = self.op_nest.at(track, time, events.end(calls))
        # With whole microseconds, a launch can sit on the very end of its operator.
        last_moment = np.maximum(take(self.op_nest.end, around) - 1, time - 1)
        located = self.locate(track, np.where(around >= 0, np.minimum(time, last_moment), time))

        place = _nowhere(len(rows))
        _assign(place, launched, located)

        is_collective = self._are_collectives(rows)
        syncs = is_collective & (place.part == Part.ACCUMULATE)
        place.module[syncs] = place.part[syncs] = NONE
        place.reason[syncs] = Reason.GRADIENT_SYNC
        return DeviceWork(rows, launch, op, is_collective, place)

    def _are_collectives(self, rows: Ints) -> Mask:
        events = self.events
        is_kernel: Mask = events.kind[rows] == Kind.KERNEL
        by_name = np.zeros(len(events.names), dtype=bool)
        for name in np.flatnonzero(np.bincount(events.name[rows[is_kernel]])):
            by_name[name] = is_collective_kernel(events.names[name])
        return is_kernel & by_name[events.name[rows]]


def _nowhere(count: int) -> Places:
    phase = np.full(count, Phase.OTHER, dtype=np.int8)
    reason = np.full(count, Reason.NO_LAUNCH, dtype=np.int8)
    part = np.full(count, NONE, dtype=np.int8)
    return Places(absent(count), phase, absent(count), part, reason, absent(count))


def _positions(ascending: Ints, rows: Ints) -> tuple[Mask, Ints]:
    """Which of `rows` are in `ascending`, and where."""
    position = np.searchsorted(ascending, rows, side="right") - 1
    among = take(ascending, position) == rows
    return among, position[among]


def _assign(target: Places, where: Mask, values: Places) -> None:
    for column in fields(target):
        getattr(target, column.name)[where] = getattr(values, column.name)
