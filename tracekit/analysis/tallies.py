"""Adds operators, kernels and ranges up by name, for the whole trace or for chosen modules."""

from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from tracekit.analysis.arrays import distinct, sum_by
from tracekit.analysis.ledger import Calls, Ledger
from tracekit.events import NONE, Ints, Kind, Mask


class OpRow(Struct):
    name: str
    calls: int
    cpu_ns: int
    self_cpu_ns: int
    device_ns: int
    self_device_ns: int


class KernelRow(Struct):
    name: str
    calls: int
    device_ns: int


class RangeRow(Struct):
    name: str
    calls: int
    cpu_ns: int
    device_ns: int


class Cells(NamedTuple):
    """Self times for pairs of a name and a module (or NONE), in no order. A pair may recur."""

    names: list[str]
    name: Ints
    module: Ints
    calls: Ints
    cpu_ns: Ints
    device_ns: Ints


class Tally:
    """Counts and sums for each name, module and whether a step holds it."""

    def __init__(
        self, names: list[Any], name: Ints, module: Ints, step: Ints, values: list[Ints]
    ) -> None:
        key = (name.astype(np.int64) << 32) + ((module + 1) << 1) + (step >= 0)
        keys = distinct(key)
        cell = np.searchsorted(keys, key)
        used = distinct(keys >> 32)
        self._names = [names[index] for index in used]
        self._name = np.searchsorted(used, keys >> 32).astype(np.int32)
        self._module = ((keys & 0xFFFFFFFF) >> 1).astype(np.int32) - 1
        self._in_step = (keys & 1) == 1
        self._sums = [sum_by(cell, 1, len(keys)), *(sum_by(cell, v, len(keys)) for v in values)]

    def rows(self, steps_only: bool, modules: Mask | None) -> list[tuple[Any, ...]]:
        kept = self._in_step | (not steps_only)
        if modules is not None:
            kept &= np.append(modules, False)[self._module]
        sums = [sum_by(self._name[kept], each[kept], len(self._names)) for each in self._sums]
        used = np.flatnonzero(sums[0])
        names = [self._names[index] for index in used]
        return list(zip(names, *(each[used].tolist() for each in sums), strict=True))

    def cells(self, steps_only: bool, cpu: int | None, device: int) -> Cells:
        """`cpu` and `device` say which of the values those are."""
        kept = self._in_step | (not steps_only)
        calls, *values = (each[kept] for each in self._sums)
        cpu_ns = np.zeros_like(calls) if cpu is None else values[cpu]
        return Cells(
            self._names, self._name[kept], self._module[kept], calls, cpu_ns, values[device]
        )


class Tallies:
    """Rows come costliest first. `modules` marks, over the module tree, whose work to count."""

    def __init__(self, ledger: Ledger) -> None:
        events, work = ledger.events, ledger.work
        self._ops = _of_calls(events.names, ledger.ops, ledger.op_places.module)
        no_module = np.full(len(ledger.ranges.name), NONE)
        self._ranges = _of_calls(events.names, ledger.ranges, no_module)
        is_kernel = events.kind[work.row] == Kind.KERNEL
        self._kernels = Tally(
            events.names,
            events.name[work.row[is_kernel]],
            work.place.module[is_kernel],
            work.place.step[is_kernel],
            [ledger.work_ns[is_kernel]],
        )

    def ops(self, *, steps_only: bool, modules: Mask | None = None) -> list[OpRow]:
        rows = [OpRow(*row) for row in self._ops.rows(steps_only, modules)]
        return sorted(rows, key=lambda op: (-op.self_device_ns, -op.self_cpu_ns, op.name))

    def kernels(self, *, steps_only: bool, modules: Mask | None = None) -> list[KernelRow]:
        rows = [KernelRow(*row) for row in self._kernels.rows(steps_only, modules)]
        return sorted(rows, key=lambda kernel: (-kernel.device_ns, kernel.name))

    def op_cells(self, *, steps_only: bool) -> Cells:
        return self._ops.cells(steps_only, cpu=1, device=3)

    def kernel_cells(self, *, steps_only: bool) -> Cells:
        return self._kernels.cells(steps_only, cpu=None, device=0)

    def ranges(self, *, steps_only: bool) -> list[RangeRow]:
        rows = [
            RangeRow(name, calls, cpu_ns, device_ns)
            for name, calls, cpu_ns, _, device_ns, _ in self._ranges.rows(steps_only, None)
        ]
        return sorted(rows, key=lambda row: (-row.device_ns, -row.cpu_ns, row.name))


def call_times(calls: Calls) -> list[Ints]:
    """In the order of an `OpRow`."""
    once = ~calls.is_repeat
    return [calls.cpu_ns * once, calls.self_cpu_ns, calls.device_ns * once, calls.self_device_ns]


def _of_calls(names: list[str], calls: Calls, module: Ints) -> Tally:
    return Tally(names, calls.name, module, calls.step, call_times(calls))
