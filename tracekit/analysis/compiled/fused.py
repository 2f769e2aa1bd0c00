"""The compiled kernels that came from more than one module."""

from msgspec import Struct

from tracekit.analysis.compiled.labels import PREFIX, Labels
from tracekit.analysis.module_tree import ModuleTree
from tracekit.analysis.tallies import RangeRow
from tracekit.events import NONE


class FusedRow(Struct):
    module: str | None  # the nearest above all of `modules`, which has the time as its own
    modules: list[str]
    calls: int
    cpu_ns: int
    device_ns: int


def fused_rows(ranges: list[RangeRow], tree: ModuleTree) -> list[FusedRow]:
    """One row for each set of modules, costliest first."""
    kernels = [each for each in ranges if each.name.startswith(PREFIX)]
    if not kernels:
        return []
    labels, rows = Labels(tree), dict[frozenset[int], FusedRow]()
    for kernel in kernels:
        members = frozenset(call.module for call in labels.read(kernel.name)[0])
        if len(members) > 1:
            above = labels.common_ancestor(members)
            paths = [tree.modules[module].path for module in sorted(members - {NONE})]
            credited = None if above == NONE else tree.modules[above].path
            row = rows.setdefault(members, FusedRow(credited, paths, 0, 0, 0))
            row.calls += kernel.calls
            row.cpu_ns += kernel.cpu_ns
            row.device_ns += kernel.device_ns
    return sorted(rows.values(), key=lambda row: (-row.device_ns, -row.cpu_ns))
