"""torch.compile at work inside the window, and graphs that it had to break."""

from collections.abc import Iterator

import numpy as np

from tracekit.analysis.arrays import Intervals, distinct, take
from tracekit.analysis.findings.sites import costliest, site_of
from tracekit.analysis.findings.window import Window
from tracekit.analysis.idle import Cause
from tracekit.analysis.nesting import Nest
from tracekit.analysis.results import Finding
from tracekit.analysis.roles import Role
from tracekit.events import Ints
from tracekit.units import counted

# One compilation takes from a tenth of a second up; only very long steps can absorb that.
_COMPILING_SHARE = 0.05
# A break is cheap in itself. It matters once this much of the step runs outside the graphs.
_BREAK_SHARE = 0.05

_REGION = "Torch-Compiled Region"


def compilation(window: Window) -> Iterator[Finding]:
    time = window.compiling
    cost = float(time.mean())
    if cost < _COMPILING_SHARE * window.step_ns:
        return
    rows = window.compilations
    site = site_of(window.ledger, rows[window.ledger.events.duration[rows].argmax()])
    steps = np.count_nonzero(time)
    when = f", in {steps} of {counted(len(time), 'step')}" if window.summary.steps else ""
    message = f"torch.compile spends {window.amount(cost)} compiling{site}{when}."
    recompiles = (
        "TORCH_LOGS=recompiles says what changed; for shapes, pass dynamic=True or pad to a few "
        "fixed sizes."
    )
    if steps == 1 and time[0]:
        advice = f"If this is the first call, record later with --wait. If not, {recompiles}"
    else:
        advice = f"After the first steps, this is most likely a recompilation. {recompiles}"
    yield window.finding("compilation", cost, message, advice, site)


def graph_breaks(window: Window) -> Iterator[Finding]:
    """The code after a break is called from the code before it, so its region lies inside."""
    ledger, events = window.ledger, window.ledger.events
    compiled = np.flatnonzero(ledger.attribution.roles == Role.COMPILED)
    is_region = np.array([events.names[n].startswith(_REGION) for n in events.name[compiled]], bool)
    regions, graphs = compiled[is_region], compiled[~is_region]
    nest = Nest.of(events, regions)
    resumes = np.flatnonzero(nest.parent >= 0)
    if not len(resumes) or window.compiling.any():
        return
    broken = regions[distinct(nest.parent[resumes])]
    time = _outside_graphs(window, broken, graphs)
    if not window.recurs(time, _BREAK_SHARE):
        return
    place = ledger.attribution.place(regions[resumes])
    site = site_of(ledger, regions[resumes[costliest(place.module, np.ones_like(resumes))[0]]])
    cost, each = float(time.mean()), " a step" * bool(window.summary.steps)
    pieces = round(window.by_step(ledger.attribution.steps.at(nest.start), 1).mean())
    message = (
        f"Graph breaks cut compiled code into {pieces} pieces{each}"
        f"{f', most often{site}' if str(site) else ''}. {window.amount(cost)} runs between them."
    )
    advice = (
        "Run with TORCH_LOGS=graph_breaks for each line and reason, such as .item(), print or an "
        "`if` on a tensor. Once they are gone, fullgraph=True keeps them out."
    )
    yield window.finding("graph_breaks", cost, message, advice, site)


def _outside_graphs(window: Window, regions: Ints, graphs: Ints) -> Ints:
    """By step. On a device: the work launched there, and the time that the device waits."""
    ledger, events, idle = window.ledger, window.ledger.events, window.idle
    inside = Intervals.union(events.start[regions], events.end(regions))
    graphs = graphs[inside.overlap(events.start[graphs], events.end(graphs)) > 0]
    if not len(graphs):  # a backend that marks no graph: all that is known is Dynamo's own time
        graphs = ledger.attribution.ops[~events.named(_is_dynamos)[ledger.attribution.ops]]
        graphs = graphs[inside.overlap(events.start[graphs], events.end(graphs)) > 0]
    in_graph = Intervals.union(events.start[graphs], events.end(graphs))

    def between(start: Ints, end: Ints) -> Ints:
        return (inside.overlap(start, end) - in_graph.overlap(start, end)).clip(min=0)

    if not window.summary.on_device:
        step = ledger.attribution.steps.at(inside.start)
        return window.by_step(step, between(inside.start, inside.end))
    launched = take(events.start, ledger.work.launch)
    time = window.by_step(ledger.work.place.step, ledger.work_ns * between(launched, launched + 1))
    if idle:
        starved = idle.ns[Cause.HOST] + idle.ns[Cause.SYNC]
        time += window.by_step(idle.step, np.minimum(between(idle.start, idle.end), starved))
    return time


def _is_dynamos(name: str) -> bool:
    return name.startswith((_REGION, "TorchDynamo"))
