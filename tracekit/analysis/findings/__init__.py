"""Says why a program is slow and what to change. Each rule is a function of the window."""

from tracekit.analysis.findings.communication import exposed_communication
from tracekit.analysis.findings.compiler import compilation, graph_breaks
from tracekit.analysis.findings.loading import input_bound
from tracekit.analysis.findings.optimizer import unfused_optimizer
from tracekit.analysis.findings.outliers import module_outlier
from tracekit.analysis.findings.precision import float32_matmul
from tracekit.analysis.findings.recording import profiler_overhead, unsteady_window
from tracekit.analysis.findings.stalls import allocator_churn, host_sync
from tracekit.analysis.findings.starvation import host_bound, launch_bound, stream_wait
from tracekit.analysis.findings.window import Window
from tracekit.analysis.idle import Idle
from tracekit.analysis.ledger import Ledger
from tracekit.analysis.results import Finding, RankSummary

_RULES = (
    input_bound,
    module_outlier,
    unfused_optimizer,
    compilation,
    graph_breaks,
    unsteady_window,
    profiler_overhead,
)
_DEVICE_RULES = (exposed_communication, float32_matmul)
_IDLE_RULES = (host_sync, allocator_churn, launch_bound, host_bound, stream_wait)


def find(ledger: Ledger, summary: RankSummary, idle: Idle | None) -> list[Finding]:
    """Costliest first. `summary` holds only what the steps launched.

    `idle` is None where there is no device, or where the trace lacks some of its work.
    """
    if not summary.elapsed_ns:
        return []
    window = Window(ledger, summary, idle)
    found = [finding for rule in _RULES for finding in rule(window)]
    if summary.on_device:
        found += [finding for rule in _DEVICE_RULES for finding in rule(window)]
    if idle:
        found += [finding for rule in _IDLE_RULES for finding in rule(window, idle)]
    return sorted(found, key=lambda finding: -(finding.cost_ns or 0))
