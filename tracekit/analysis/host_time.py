"""Cuts the host's time into stretches that each have one step, phase and module."""

from dataclasses import dataclass

import numpy as np

from tracekit.analysis.arrays import Intervals, distinct
from tracekit.analysis.attribution import Attribution, Places
from tracekit.analysis.owners import Reason
from tracekit.analysis.roles import Role
from tracekit.events import NONE, Ints, Mask


@dataclass(frozen=True)
class HostTime:
    """Stretches, in order of time on each thread."""

    track: Ints
    start: Ints
    end: Ints
    place: Places
    on_clock: Mask  # these divide the steps' wall time (with no steps, the span) between them
    cpu_ns: Ints  # what a stretch adds to its module or reason


def divide_host_time(attribution: Attribution) -> HostTime:
    """The stepping thread's time counts in full; another's only inside a module or an operator."""
    steps, owners, ops = attribution.steps, attribution.owners.nest, attribution.op_nest
    clock_track, clock_start, clock_end = steps.track, steps.start, steps.end
    if not len(steps):
        first, last = attribution.span()
        clock_track = np.array([attribution.main_track])
        clock_start, clock_end = np.array([first]), np.array([last])

    pieces = []
    is_outer = ops.parent == NONE
    for track in sorted({*clock_track.tolist(), *owners.tracks(), *ops.tracks()}):
        clock = Intervals(clock_start[clock_track == track], clock_end[clock_track == track])
        outer = is_outer & (ops.track == track)
        busy = Intervals.union(ops.start[outer], ops.end[outer])
        cuts = [attribution.phases.nest.edges(track), steps.start, steps.end]
        edges = distinct(
            np.concatenate([*cuts, clock.start, clock.end, busy.start[:1], busy.end[-1:]])
        )
        start, end = edges[:-1], edges[1:]
        on_clock = clock.overlap(start, end) > 0
        pieces.append((np.full(len(start), track), start, end, on_clock, busy.overlap(start, end)))
    tracks, start, end, on_clock, in_ops = map(np.concatenate, zip(*pieces, strict=True))

    place = attribution.locate(tracks, start)
    if (attribution.roles == Role.BACKWARD_CALL).any():
        place = _with_gaps_in_their_nodes(attribution, tracks, place)
    cpu_ns = np.where(on_clock | (place.owner >= 0), end - start, in_ops)
    # While another thread runs the nodes, the stepping thread only waits: count that time once.
    waiting = on_clock & (place.owner == NONE) & (place.reason == Reason.AUTOGRAD_ENGINE)
    is_node = attribution.owners.is_node
    nodes = Intervals.union(owners.start[is_node], owners.end[is_node])
    cpu_ns[waiting] -= nodes.overlap(start[waiting], end[waiting])
    return HostTime(tracks, start, end, place, on_clock, cpu_ns)


def _with_gaps_in_their_nodes(attribution: Attribution, track: Ints, place: Places) -> Places:
    """Between two nodes of one marked pass, the engine releases the first and queues the next."""
    in_node = np.append(attribution.owners.is_node, False)[place.owner]
    in_engine = (place.owner == NONE) & (place.reason == Reason.AUTOGRAD_ENGINE)
    is_gap = np.zeros(len(track), dtype=bool)
    is_gap[1:-1] = in_engine[1:-1] & in_node[:-2] & in_node[2:] & (track[:-2] == track[2:])
    return place[np.arange(len(track)) - is_gap]
