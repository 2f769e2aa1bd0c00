"""Collectives that no computation hides."""

from collections.abc import Iterator

import numpy as np

from tracekit.analysis.arrays import Intervals
from tracekit.analysis.findings.sites import NOWHERE, costliest, site_of
from tracekit.analysis.findings.window import Window
from tracekit.analysis.phases import Phase
from tracekit.analysis.results import Finding
from tracekit.events import Collective, Kind
from tracekit.units import duration, quantity

# The last bucket of gradients has nothing left to hide behind, so a few percent always show.
_SHARE = 0.10

SLOW_RANK = " Part of it may be waiting for a slower rank: summarise all ranks together."
_GRADIENTS = "Reduce less often: use a larger batch, or accumulate under no_sync()."
_COMPRESS = " bf16_compress_hook halves float32 traffic."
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

    row = work.row[worst]
    details = events.collectives[events.collective[row]] if events.collective[row] >= 0 else None
    kind, advice = _explain(window, worst, details)
    if details and details.in_elements and details.dtype:
        values = f"{quantity(details.in_elements)} {details.dtype} values"
        kind += f" ({values} in {duration(int(events.duration[row]))})"
    in_module = work.place.module[worst] >= 0
    site = site_of(ledger, work.launch[worst]) if in_module else NOWHERE
    message = (
        f"Collectives run {window.amount(cost)} with no computation beside them, of "
        f"{duration(device.comm_ns / window.step_count)} in all; the costliest is {kind}{site}."
    )
    yield window.finding("exposed_communication", cost, message, advice + SLOW_RANK, site)


def _explain(window: Window, worst: int, details: Collective | None) -> tuple[str, str]:
    events, work = window.ledger.events, window.ledger.work
    kernel = events.names[events.name[work.row[worst]]].partition("<")[0]
    name = f"{details.name if details else ''} {kernel}".lower().replace("_", "")
    if "allreduce" in name:
        is_gradient = work.place.phase[worst] == Phase.BACKWARD and work.place.module[worst] < 0
        if is_gradient:
            is_wide = not details or details.dtype in ("Float", None)
            return "the all-reduce of gradients", _GRADIENTS + _COMPRESS * is_wide
        return "an all-reduce", _OTHERS
    kinds = {
        "allgather": ("an all-gather", _SHARDS),
        "reducescatter": ("a reduce-scatter", _SHARDS),
        "alltoall": ("an all-to-all", _OTHERS),
        "sendrecv": ("an all-to-all, send or receive", _OTHERS),
        "broadcast": ("a broadcast", _OTHERS),
    }
    return next((kinds[key] for key in kinds if key in name), ("a collective", _OTHERS))
