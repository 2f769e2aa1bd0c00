"""A module that is far slower than others built just like it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tracekit.analysis.arrays import sum_by
from tracekit.analysis.findings.contrast import Contrast, contrast
from tracekit.analysis.findings.siblings import peer_groups
from tracekit.analysis.findings.sites import module_site
from tracekit.analysis.findings.window import SCHEDULER_DELAY_NS, Window
from tracekit.analysis.nesting import with_descendants
from tracekit.analysis.owners import Part
from tracekit.analysis.results import Finding
from tracekit.events import NONE, Ints
from tracekit.units import counted, duration

# Caches and clocks move equal modules by a third. Twice, even in its best steps, is different work.
_RATIO = 2
_SHARE = 0.05
# A child that holds this much of its parent's excess is the one to name.
_MOST_OF_THE_EXCESS = 0.7
_MOST_STEPS = 32  # enough to tell what recurs
_MOST_FINDINGS = 3
# Recomputing is a choice, and the adding of gradients depends on where DDP's buckets end.
_PARTS = (Part.FORWARD, Part.BACKWARD)


@dataclass(frozen=True)
class _Outlier:
    module: int
    peers: list[int]
    parts: list[Part]
    time_ns: float
    usual_ns: float

    @property
    def excess_ns(self) -> float:
        return self.time_ns - self.usual_ns


def module_outlier(window: Window) -> Iterator[Finding]:
    tree = window.ledger.attribution.tree
    groups = peer_groups(tree, window.summary.modules)
    if not groups:
        return
    times = _times(window)
    # A disturbance only ever adds time, so a module's fast steps show what it really costs.
    ordered = np.sort(times, axis=2)
    fast, usual = ordered[..., (times.shape[2] - 1) // 6], np.median(ordered, axis=2)
    least = _SHARE * float(np.median(window.step_times))
    if not window.summary.on_device and window.step_count < 3:
        least = max(least, SCHEDULER_DELAY_NS)
    found = [each for group in groups for each in _outliers(group, fast, usual, least)]
    found.sort(key=lambda outlier: -outlier.excess_ns)

    named = np.zeros(len(tree), dtype=bool)
    reported = 0
    for outlier in found:
        if named[outlier.module] or reported == _MOST_FINDINGS:
            continue
        named |= (inside := tree.within([outlier.module]))
        enough = _MOST_OF_THE_EXCESS * outlier.excess_ns
        causes = [each for each in found if inside[each.module] and each.excess_ns >= enough]
        for cause in sorted(causes, key=lambda each: -each.module):
            if finding := _judge(window, cause, usual):
                reported += 1
                yield finding
                break


def _times(window: Window) -> Ints:
    """Each module's time, children included, by part and step."""
    ledger, tree = window.ledger, window.ledger.attribution.tree
    place, nanoseconds = ledger.host.place, ledger.host.cpu_ns
    if window.summary.on_device:
        place, nanoseconds = ledger.work.place, ledger.work_ns * ~ledger.work.is_collective
    steps = min(window.step_count, _MOST_STEPS)
    step = window.steps_of(place.step) - (window.step_count - steps)
    cell = (place.module.astype(np.int64) * len(Part) + place.part) * steps + step
    cell[(place.module < 0) | (step < 0)] = NONE
    own = sum_by(cell, nanoseconds, len(tree) * len(Part) * steps)
    return with_descendants(tree.parent, own.reshape(len(tree), len(Part), steps))


def _outliers(group: list[int], fast: Ints, usual: Ints, least: float) -> Iterator[_Outlier]:
    """Parts are compared apart, and among the modules that have them: frozen ones lack backward."""
    if fast[group].sum(axis=1).max() < least:
        return
    slow: dict[int, list[Part]] = {}
    for part in _PARTS:
        members = np.array(group)[usual[group, part] > 0]
        if len(members) >= 3:
            time = usual[members, part]
            typical = np.median(time)
            is_slow = fast[members, part] >= _RATIO * typical
            # Where the rest differ as much among themselves, there is no norm to depart from.
            agree = (time < _RATIO * typical) & (time * _RATIO > typical)
            for module in members[is_slow] if agree.sum() * 3 >= len(members) * 2 else []:
                slow.setdefault(int(module), []).append(part)
    for module, parts in slow.items():
        peers = [each for each in group if each not in slow and usual[each, parts].all()]
        time = usual[:, parts].sum(axis=1)
        norm = float(np.median(time[peers])) if peers else np.inf
        if fast[module, parts].sum() - norm >= least:
            yield _Outlier(module, peers, parts, float(time[module]), norm)


def _judge(window: Window, outlier: _Outlier, usual: Ints) -> Finding | None:
    time = usual[outlier.peers][:, outlier.parts].sum(axis=1)
    typical = outlier.peers[int(np.abs(time - outlier.usual_ns).argmin())]
    difference = contrast(window, outlier.module, typical, outlier.parts)
    explanation = _explain(window, outlier, difference)
    if not explanation:
        return None
    evidence, advice = explanation
    site = module_site(window.ledger, outlier.module)
    where = f" ({site.source})" if site.source else ""
    parts = " and ".join(part.name.lower() for part in outlier.parts)
    message = (
        f"{site.module}{where} takes {duration(outlier.time_ns)} in {parts}, against "
        f"{duration(outlier.usual_ns)} for {counted(len(outlier.peers), 'other')} like it: "
        f"{window.amount(outlier.excess_ns)} more, {evidence}."
    )
    peer = window.ledger.attribution.tree.modules[typical].path
    advice = advice.format(peer=peer)
    return window.finding("module_outlier", outlier.excess_ns, message, advice, site)


def _explain(window: Window, outlier: _Outlier, difference: Contrast) -> tuple[str, str] | None:
    """The evidence and the advice; None if it may only have larger inputs or parameters."""
    module = window.ledger.attribution.tree.modules[outlier.module]
    if difference.same_inputs is False and not difference.outside_ops:
        return None
    if difference.outside_ops:
        hint = "" if window.summary.conditions.stack else " --stack names the function."
        return "outside any operator", (
            f"Look for Python work, I/O or a wait that {{peer}} does not have.{hint}"
        )
    if difference.extra_calls:
        return f"mostly in extra calls of {difference.op}", (
            "Find why it does work that {peer} does not, and remove or batch those calls."
        )
    if difference.same_inputs:
        return f"mostly in {difference.op} on inputs of the same shapes", (
            "Compare its inputs' strides and settings with {peer}'s. On a CPU, also try "
            "torch.set_flush_denormal(True)."
        )
    # A stack that shrinks or grows its data is slowest at an end, never in the middle.
    in_the_middle = min(outlier.peers) < outlier.module < max(outlier.peers)
    if module.parameters and in_the_middle:
        return f"mostly in {difference.op}", (
            "It runs the same operators as {peer}. Record with --shapes to compare their inputs."
        )
    return None
