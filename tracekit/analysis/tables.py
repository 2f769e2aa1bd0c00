"""Adds attributed events up by phase and by module."""

from __future__ import annotations

import enum

import numpy as np

from tracekit.analysis.arrays import distinct, sum_by, take
from tracekit.analysis.ledger import Ledger
from tracekit.analysis.nesting import repeats_ancestor, with_descendants
from tracekit.analysis.owners import Part, Reason
from tracekit.analysis.phases import Phase
from tracekit.analysis.results import ModuleRow, ModuleTime, Time
from tracekit.analysis.roles import Role
from tracekit.events import NONE, Ints, Mask


class Tables:
    """The sums of a ledger: of all of it, or only of what the steps hold and launched."""

    def __init__(self, ledger: Ledger, *, steps_only: bool) -> None:
        self._ledger, self._steps_only = ledger, steps_only
        self._host, self._work = ledger.host.place, ledger.work.place
        self.kept_work = self._kept(self._work.step)
        self._cpu_ns = ledger.host.cpu_ns * self._kept(self._host.step)
        self._device_ns = ledger.work_ns * self.kept_work

    def phases(self) -> dict[str, Time]:
        host = self._ledger.host
        cpu_ns = sum_by(self._host.phase, (host.end - host.start) * host.on_clock, len(Phase))
        return named_times(Phase, cpu_ns, sum_by(self._work.phase, self._device_ns, len(Phase)))

    def unattributed(self) -> dict[str, Time]:
        cpu_ns = sum_by(self._host.reason, self._cpu_ns, len(Reason))
        return named_times(Reason, cpu_ns, sum_by(self._work.reason, self._device_ns, len(Reason)))

    def modules(self) -> list[ModuleRow]:
        tree = self._ledger.attribution.tree
        columns = []
        for place, nanoseconds in ((self._host, self._cpu_ns), (self._work, self._device_ns)):
            cell = np.where(place.module >= 0, place.module * len(Part) + place.part, NONE)
            own = sum_by(cell, nanoseconds, len(tree) * len(Part)).reshape(-1, len(Part))
            columns += [with_descendants(tree.parent, own), own]
        times = np.stack(columns, axis=-1).tolist()
        calls, shared = self._module_calls()
        compiled = self._compiled_modules()
        return [
            ModuleRow(
                path=module.path,
                parent=tree.modules[parent].path if parent >= 0 else None,
                name=module.name,
                type=module.type,
                calls=int(calls[index]),
                parameters=module.parameters,
                compiled=index in compiled,
                shared=bool(shared[index]),
                forward=ModuleTime(*times[index][Part.FORWARD]),
                recompute=ModuleTime(*times[index][Part.RECOMPUTE]),
                backward=ModuleTime(*times[index][Part.BACKWARD]),
                accumulate=ModuleTime(*times[index][Part.ACCUMULATE]),
            )
            for index, (module, parent) in enumerate(zip(tree.modules, tree.parent, strict=True))
        ]

    def _kept(self, step: Ints) -> Mask:
        return step >= 0 if self._steps_only else np.ones(len(step), dtype=bool)

    def _module_calls(self) -> tuple[Ints, Mask]:
        """How often each module ran forward, and whether more than one module called it."""
        attribution = self._ledger.attribution
        owners, size = attribution.owners, len(attribution.tree)
        called = np.where(owners.is_call, owners.module, NONE)
        counts = (owners.part == Part.FORWARD) & ~repeats_ancestor(owners.nest.parent, called)
        calls = called[counts & self._kept(attribution.steps.at(owners.nest.start))]
        compiled = attribution.compiled
        in_graphs = compiled.call_module[self._kept(attribution.steps.at(compiled.call_time))]
        calls = np.concatenate([calls, in_graphs])
        caller = take(called, owners.nest.parent)
        pairs = distinct((called.astype(np.int64) * size + caller)[counts & (caller >= 0)])
        return sum_by(calls, 1, size), sum_by(pairs // max(size, 1), 1, size) > 1

    def _compiled_modules(self) -> set[int]:
        attribution = self._ledger.attribution
        regions = np.flatnonzero(attribution.roles == Role.COMPILED)
        return set(attribution.place(regions).module.tolist())


def named_times(names: type[enum.IntEnum], cpu_ns: Ints, device_ns: Ints) -> dict[str, Time]:
    return {each.name.lower(): Time(int(cpu_ns[each]), int(device_ns[each])) for each in names}
