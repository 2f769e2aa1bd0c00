"""Which table of a summary to show, and which of its rows."""

from dataclasses import dataclass
from typing import Literal, get_args

from tracekit.errors import UsageError

By = Literal[
    "module",
    "type",
    "op",
    "shape",
    "kernel",
    "range",
    "step",
    "memory",
    "flops",
    "rank",
    "collective",
]
Sort = Literal["total", "self", "forward", "backward", "calls", "name"]
Clock = Literal["cpu", "device"]

_ANY_TABLE = ("total", "calls", "name")
_SORTS: dict[str, tuple[str, ...]] = {
    "module": get_args(Sort),
    "type": get_args(Sort),
    "op": (*_ANY_TABLE, "self"),
    "shape": (*_ANY_TABLE, "self"),
    "kernel": (*_ANY_TABLE, "self"),
    "range": _ANY_TABLE,
    "rank": ("total", "name"),
    "collective": _ANY_TABLE,
    "step": ("total", "name"),
    "memory": ("total", "self", "name"),
    "flops": ("total", "forward", "backward", "name"),
}
TREES = ("module", "memory", "flops")
_FOCUSABLE = (*TREES, "type", "op", "shape", "kernel")


@dataclass(frozen=True)
class Selection:
    by: By = "module"
    sort: Sort | None = None
    top: int | None = None  # None fits a screen, and 0 is every row
    depth: int | None = None
    focus: str | None = None
    clock: Clock | None = None

    def __post_init__(self) -> None:
        if self.by not in _SORTS:
            raise UsageError(f"--by is one of {', '.join(_SORTS)}, not {self.by!r}.")
        if self.sort is not None and self.sort not in _SORTS[self.by]:
            sorts = ", ".join(_SORTS[self.by])
            raise UsageError(f"With --by {self.by}, --sort is one of {sorts}, not {self.sort!r}.")
        check_clock(self.clock)
        if self.clock == "cpu" and self.by == "kernel":
            raise UsageError("A kernel has no CPU time; leave --clock out with --by kernel.")
        if self.top is not None and self.top < 0:
            raise UsageError(f"--top is a number of rows, or 0 for all, not {self.top}.")
        if self.depth is not None and self.depth < 0:
            raise UsageError(f"--depth is 0 for the roots alone, or more, not {self.depth}.")
        if self.depth is not None and self.by not in TREES:
            raise UsageError(f"--depth cuts the module tree; leave it out with --by {self.by}.")
        if self.focus is not None and self.by not in _FOCUSABLE:
            raise UsageError(f"A {self.by} has no module; leave --focus out with --by {self.by}.")

    def on_device(self, has_device_time: bool) -> bool:
        """Whether device time, rather than CPU time, ranks the rows."""
        return has_device_time and self.clock != "cpu"


def check_clock(clock: Clock | None) -> None:
    if clock not in (None, *get_args(Clock)):
        raise UsageError(f"--clock is cpu or device, not {clock!r}.")
