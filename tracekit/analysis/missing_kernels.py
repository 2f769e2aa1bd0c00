"""Warns when launches have no kernels, since device tracing fails without a word."""

import re

import numpy as np

from tracekit.analysis.arrays import is_among
from tracekit.analysis.ledger import Ledger
from tracekit.errors import TraceWarning
from tracekit.events import Kind
from tracekit.units import counted

_KERNEL_LAUNCH = re.compile(r"Launch(?:Cooperative)?Kernel|GraphLaunch")
_GRAPH_CAPTURE = re.compile(r"StreamBeginCapture")
# A trace that is stopped without synchronising loses its last few kernels, harmlessly.
_TOLERATED_SHARE = 0.01


def missing_kernels(ledger: Ledger) -> list[TraceWarning]:
    events = ledger.events
    is_call = events.of_kind(Kind.RUNTIME)
    if not is_call.any() or events.of_kind(Kind.UNSUPPORTED).any():
        return []
    launches = np.flatnonzero(is_call & events.named(_KERNEL_LAUNCH.search))
    ran = is_among(events.correlation[launches], events.correlation[ledger.work.row])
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
