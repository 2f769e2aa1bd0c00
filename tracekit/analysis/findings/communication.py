"""Collectives that no computation hides."""

from collections.abc import Iterator

import numpy as np

from tracekit.analysis.arrays import Intervals
from tracekit.analysis.findings.sites import NOWHERE, costliest, site_of
from tracekit.analysis.findings.window import Window
from tracekit.analysis.phases import Phase
from tracekit.analysis.results import Finding
from tracekit.events import Kind
from tracekit.units import duration

# The last bucket of gradients has nothing left to hide behind, so a few percent always show.
_SHARE = 0.10

_SLOW_RANK = " A collective also waits for the slowest rank, so summarise all ranks together."
_GRADIENTS = (
    "Do more work for each reduction: a larger batch, or accumulation under no_sync(). For "
    "float32 gradients, DDP's bf16_compress_hook halves the traffic."
)
_SHARDS = (
    "Prefetch the next layer's parameters, shard within a node only (HSDP), or use a larger batch."
)
_OTHERS = "Start it with async_op=True and wait only where the result is needed, or send less."


def exposed_communication(window: Window) -> Iterator[Finding]:
    ledger, events, device = window.ledger, window.ledger.events, window.summary.device
    cost = device.exposed_comm_ns / window.step_count
    if cost < _SHARE * window.step_ns:
        return
    work = ledger.work
    computes = work.row[(events.kind[work.row] == Kind.KERNEL) & ~work.is_collective]
    computing = Intervals.union(events.start[computes], events.end(computes))
    chosen = np.flatnonzero(work.is_collective & (window.steps_of(work.place.step) >= 0))
    rows = work.row[chosen]
    exposed = events.duration[rows] - computing.overlap(events.start[rows], events.end(rows))
    worst = chosen[costliest(events.name[rows], exposed)[0]]

    kind, advice = _explain(window, worst)
    in_module = work.place.module[worst] >= 0
    site = site_of(ledger, work.launch[worst]) if in_module else NOWHERE
    message = (
        f"Collectives run {window.amount(cost)} with no computation beside them, of "
        f"{duration(device.comm_ns / window.step_count)} in all; the costliest is {kind}{site}."
    )
    yield window.finding("exposed_communication", cost, message, advice + _SLOW_RANK, site)


def _explain(window: Window, worst: int) -> tuple[str, str]:
    events, work = window.ledger.events, window.ledger.work
    row = work.row[worst]
    name = events.names[events.name[row]].partition("<")[0]
    if events.collective[row] >= 0:
        name = f"{events.collectives[events.collective[row]].name} {name}"
    name = name.lower().replace("_", "")
    if "allreduce" in name:
        is_gradient = work.place.phase[worst] == Phase.BACKWARD and work.place.module[worst] < 0
        if is_gradient:
            return "the all-reduce of gradients", _GRADIENTS
        return "an all-reduce", _OTHERS
    kinds = {
        "allgather": ("an all-gather", _SHARDS),
        "reducescatter": ("a reduce-scatter", _SHARDS),
        "alltoall": ("an all-to-all", _OTHERS),
        "sendrecv": ("a send and receive", _OTHERS),
        "broadcast": ("a broadcast", _OTHERS),
    }
    return next((kinds[key] for key in kinds if key in name), ("a collective", _OTHERS))
