"""Adds modules up by their class."""

import numpy as np
from msgspec import Struct

from tracekit.analysis.module_tree import ModuleTree
from tracekit.analysis.nesting import repeats_ancestor
from tracekit.analysis.results import ModuleRow, ModuleTime
from tracekit.events import NONE, Mask


class TypeRow(Struct):
    type: str
    modules: int
    calls: int
    forward: ModuleTime
    recompute: ModuleTime
    backward: ModuleTime
    accumulate: ModuleTime

    def parts(self) -> tuple[ModuleTime, ...]:
        return self.forward, self.recompute, self.backward, self.accumulate


def type_rows(rows: list[ModuleRow], tree: ModuleTree, kept: Mask | None) -> list[TypeRow]:
    """A module inside another of its class adds only its self time and its calls."""
    types: dict[str, int] = {}
    label = np.array([types.setdefault(row.type, len(types)) for row in rows], dtype=np.int32)
    if kept is not None:
        label[~kept] = NONE
    sums: dict[str, TypeRow] = {}
    for row, own, inner in zip(rows, label, repeats_ancestor(tree.parent, label), strict=True):
        if own == NONE:
            continue
        zeros = (ModuleTime(0, 0, 0, 0) for _ in row.parts())
        total = sums.setdefault(row.type, TypeRow(row.type, 0, 0, *zeros))
        total.modules += 1
        total.calls += row.calls
        for into, part in zip(total.parts(), row.parts(), strict=True):
            into.self_cpu_ns += part.self_cpu_ns
            into.self_device_ns += part.self_device_ns
            into.cpu_ns += 0 if inner else part.cpu_ns
            into.device_ns += 0 if inner else part.device_ns
    return [row for row in sums.values() if row.calls or any(p.self_cpu_ns for p in row.parts())]
