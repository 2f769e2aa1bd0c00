"""What the commands that read traces have in common."""

import shutil
import sys
import time
from pathlib import PurePath
from typing import Annotated

import typer

from tracekit.render.escape import printable
from tracekit.store.options import ReadOptions

Strict = Annotated[
    bool, typer.Option("--strict", help="Refuse a damaged or cut-off trace; do not repair it.")
]

_QUIET_SECONDS = 0.5  # a short read shows nothing
_REDRAW_SECONDS = 0.1
_BAR_WIDTH = 20


def read_options(*, strict: bool = False, keep_arguments: bool = False) -> ReadOptions:
    progress = _ProgressLine() if sys.stderr.isatty() else None
    return ReadOptions(strict=strict, keep_arguments=keep_arguments, progress=progress)


class _ProgressLine:
    """One line on standard error, which is wiped when the read ends."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._due = self._started + _QUIET_SECONDS
        self._width = 0

    def __call__(self, source: str, share: float | None) -> None:
        now = time.monotonic()
        if share == 1:
            self._draw("")
        elif now >= self._due:
            self._due = now + _REDRAW_SECONDS
            if share is None:
                state = f"{now - self._started:.0f} s"
            else:
                state = f"[{'#' * round(share * _BAR_WIDTH):<{_BAR_WIDTH}}] {share:4.0%}"
            self._draw(f"tracekit: {state} reading {printable(PurePath(source).name)}")

    def _draw(self, line: str) -> None:
        line = line[: shutil.get_terminal_size().columns - 1]
        if line or self._width:
            sys.stderr.write(f"\r{line:<{self._width}}\r")
            sys.stderr.flush()
        self._width = len(line)
