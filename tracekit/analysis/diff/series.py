"""One rank's self times step by step: what a comparison needs to judge noise."""

from dataclasses import dataclass

import numpy as np

from tracekit.analysis.arrays import Intervals, distinct, sum_by, take
from tracekit.analysis.ledger import Ledger
from tracekit.analysis.owners import Reason
from tracekit.analysis.phases import Phase
from tracekit.events import NONE, Ints, Kind

_MOST_SAMPLES = 16


@dataclass(frozen=True)
class Sums:
    """Nanoseconds for each sample (a row) and name (a column). A name with none is left out."""

    names: list[str]
    nanoseconds: Ints


@dataclass(frozen=True)
class Clock:
    """Self times on the host, or on the device."""

    phases: Sums
    modules: Sums
    unattributed: Sums
    ops: Sums


@dataclass(frozen=True)
class Series:
    """A sample is a step, or some consecutive steps of a long recording, or a trace with none."""

    steps: Ints  # in each sample
    elapsed_ns: Ints
    cpu: Clock
    device: Clock
    kernels: Sums
    first_shapes: dict[str, str]  # the input shapes of each operator's first call
    batch_sizes: list[int]
    input_shapes: list[list[int]]  # of the steps' first inputs to a module


def series_of(ledger: Ledger) -> Series:
    events, host, work = ledger.events, ledger.host, ledger.work
    stepped = bool(len(ledger.attribution.steps))
    spans: Intervals = ledger.elapsed
    count = min(len(spans.start), _MOST_SAMPLES)
    sample_of_step = np.arange(len(spans.start)) * count // len(spans.start)

    def sums(names: list[str], name: Ints, step: Ints, nanoseconds: Ints) -> Sums:
        sample = take(sample_of_step, step) if stepped else np.zeros_like(step)
        cell = np.where((sample >= 0) & (name >= 0), sample * len(names) + name, NONE)
        table = sum_by(cell, nanoseconds, count * len(names)).reshape(count, len(names))
        used = np.flatnonzero(table.any(axis=0))
        return Sums([names[index] for index in used], table[:, used])

    phases, reasons = ([each.name.lower() for each in kind] for kind in (Phase, Reason))
    paths, ops = [module.path for module in ledger.attribution.tree.modules], ledger.ops
    on_clock_ns = (host.end - host.start) * host.on_clock
    cpu, device = (
        Clock(
            phases=sums(phases, place.phase, place.step, phase_ns),
            modules=sums(paths, place.module, place.step, own_ns),
            unattributed=sums(reasons, place.reason, place.step, own_ns),
            ops=sums(events.names, ops.name, ops.step, op_ns),
        )
        for place, phase_ns, own_ns, op_ns in (
            (host.place, on_clock_ns, host.cpu_ns, ops.self_cpu_ns),
            (work.place, ledger.work_ns, ledger.work_ns, ops.self_device_ns),
        )
    )
    kernel = np.where(events.kind[work.row] == Kind.KERNEL, events.name[work.row], NONE)
    loaders = events.rank_meta.loaders if events.rank_meta else []
    return Series(
        steps=sum_by(sample_of_step, 1, count),
        elapsed_ns=sum_by(sample_of_step, spans.end - spans.start, count),
        cpu=cpu,
        device=device,
        kernels=sums(events.names, kernel, work.place.step, ledger.work_ns),
        first_shapes=_first_shapes(ledger),
        input_shapes=events.rank_meta.input_shapes if events.rank_meta else [],
        batch_sizes=sorted({loader.batch_size for loader in loaders if loader.batch_size}),
    )


def _first_shapes(ledger: Ledger) -> dict[str, str]:
    """Of the outermost operators of the forward pass, in the order of their first calls."""
    events, nest = ledger.events, ledger.attribution.op_nest
    wanted = (nest.parent == NONE) & (ledger.op_places.phase == Phase.FORWARD)
    rows = ledger.attribution.ops[wanted & (events.inputs[ledger.attribution.ops] >= 0)]
    rows = rows[np.argsort(events.start[rows], kind="stable")]
    first = np.full(len(events.names), len(rows))
    np.minimum.at(first, events.name[rows], np.arange(len(rows)))
    shapes = {
        events.names[events.name[row]]: events.input_lists[events.inputs[row]].dims
        for row in rows[distinct(first[first < len(rows)])]
    }
    return {name: "".join(dims.decode(errors="replace").split()) for name, dims in shapes.items()}
