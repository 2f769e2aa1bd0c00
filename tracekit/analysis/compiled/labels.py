"""The name of a compiled kernel's range, which lists the module calls that it came from.

The name is all that later steps go by, so an exported trace reads back the same.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tracekit.analysis.module_tree import ModuleTree
from tracekit.events import NONE

PREFIX = "compiled: "
_NO_MODULE = "(no module)"
_JOINT = " + "
_WITHIN = ", within "
_NUMBERED = re.compile(r"(.*) \(call (\d{1,6})\)", re.DOTALL)


class Call(NamedTuple):
    module: int  # or NONE
    number: int = 1  # among the module's calls in one run of the graph


class Labels:
    def __init__(self, tree: ModuleTree) -> None:
        self._paths = {index: module.path for index, module in enumerate(tree.modules)}
        self._parents: list[int] = tree.parent.tolist()
        self.index = {path: index for index, path in self._paths.items()}

    def write(self, calls: Iterable[Call], around: Iterable[Call]) -> str:
        """Of the calls around the kernel's own, a first goes without saying."""
        repeated = self._spell(call for call in around if call.number > 1)
        return PREFIX + self._spell(calls) + (_WITHIN + repeated if repeated else "")

    def read(self, label: str) -> tuple[list[Call], list[Call]]:
        """What `write` was given."""
        calls, _, around = label.removeprefix(PREFIX).partition(_WITHIN)
        return self._parse(calls), self._parse(around) if around else []

    def lineage(self, module: int) -> list[int]:
        """The module, then each that it is part of."""
        modules = []
        while module >= 0:
            modules.append(module)
            module = self._parents[module]
        return modules

    def common_ancestor(self, modules: Iterable[int]) -> int:
        first, *others = map(self.lineage, modules)
        return next((each for each in first if all(each in other for other in others)), NONE)

    def _spell(self, calls: Iterable[Call]) -> str:
        return _JOINT.join(
            self._paths.get(module, _NO_MODULE) + (f" (call {number})" if number > 1 else "")
            for module, number in sorted(set(calls))
        )

    def _parse(self, spelt: str) -> list[Call]:
        calls = []
        for text in spelt.split(_JOINT):
            numbered = _NUMBERED.fullmatch(text)
            path, number = (numbered[1], int(numbered[2])) if numbered else (text, 1)
            calls.append(Call(self.index.get(path, NONE), number))
        return calls
