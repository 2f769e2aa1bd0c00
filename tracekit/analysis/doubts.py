"""Warns where a trace lacks what its figures would need to be whole."""

import re

import numpy as np

from tracekit.analysis.ledger import Ledger
from tracekit.errors import TraceWarning
from tracekit.events import Kind
from tracekit.units import counted, duration, percent

_KERNEL_LAUNCH = re.compile(r"Launch(?:Cooperative)?Kernel|GraphLaunch")
_GRAPH_CAPTURE = re.compile(r"StreamBeginCapture")
# A trace that is stopped without synchronising loses its last few kernels, harmlessly.
_TOLERATED_SHARE = 0.01


def doubts_about(ledger: Ledger) -> list[TraceWarning]:
    return [*_missing_kernels(ledger), *_missing_launches(ledger)]


def _missing_kernels(ledger: Ledger) -> list[TraceWarning]:
    events = ledger.events
    is_call = events.of_kind(Kind.RUNTIME)
    if not is_call.any() or events.of_kind(Kind.UNSUPPORTED).any():
        return []
    launches = np.flatnonzero(is_call & events.named(_KERNEL_LAUNCH.search))
    ran = np.isin(events.correlation[launches], events.correlation[ledger.work.row])
    lost = len(launches) - int(ran.sum())
    if lost <= _TOLERATED_SHARE * len(launches):
        return []
    if (is_call & events.named(_GRAPH_CAPTURE.search)).any():
        cause = "The trace holds a graph capture, during which launches run nothing."
    elif lost == len(launches):
        cause = "Device tracing did not start (see `tracekit doctor`), or a graph was captured."
    else:
        cause = (
            "Device time is too low: the trace buffer filled (record fewer steps), the profiler "
            "stopped before the device did, or a graph was being captured."
        )
    count = f"{lost:,} of {counted(len(launches), 'kernel launch', 'kernel launches')}"
    return [TraceWarning("missing_kernels", f"No kernel was recorded for {count}. {cause}")]


def _missing_launches(ledger: Ledger) -> list[TraceWarning]:
    lost, total = int(ledger.work_ns[ledger.work.launch < 0].sum()), int(ledger.work_ns.sum())
    if lost <= _TOLERATED_SHARE * total:
        return []
    message = (
        f"{duration(lost)} of device work ({percent(lost / total)}) has no launch in the trace, so "
        "no step or module. Most likely it was queued before recording began."
    )
    return [TraceWarning("missing_launches", message)]
