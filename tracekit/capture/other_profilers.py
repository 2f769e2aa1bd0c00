"""Notices the program's own profilers. torch has one session, and two users of it crash."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from torch.autograd import profiler

from tracekit.capture import torch_private
from tracekit.capture.probes import Probe, patches


class _OtherProfilers:
    def __init__(self) -> None:
        self.running = False
        self._make_way: Callable[[], None] | None = None
        self._ours = False
        self._start, self._stop = Probe("start"), Probe("stop")

    def watch(self, make_way: Callable[[], None]) -> None:
        """Have `make_way` called just before another profiler starts."""
        self._make_way = make_way
        self.running = self.running or torch_private.profiler_is_running()
        self._start.watcher = self._stop.watcher = self
        for owner, name in torch_private.profiler_entries():
            patches.add(owner, name, self._start)
        for emitter in (profiler.emit_nvtx, profiler.emit_itt):
            patches.add(emitter, "__enter__", self._start)
        for owner in (profiler.profile, profiler.emit_nvtx, profiler.emit_itt):
            patches.add(owner, "__exit__", self._stop)

    def forget(self) -> None:
        self._make_way = self._start.watcher = self._stop.watcher = None
        self.running = False

    @contextlib.contextmanager
    def ignored(self) -> Iterator[None]:
        """Around our own use of the profiler."""
        self._ours = True
        try:
            yield
        finally:
            self._ours = False

    def enter(self, kind: str, subject: Any) -> None:
        if self._ours or not getattr(subject, "enabled", True):
            return
        self.running = kind == "start"
        if self.running and self._make_way:
            self._make_way()

    def leave(self, call: Any, returned: bool) -> None:
        """Never called, as `enter` returns nothing."""


other_profilers = _OtherProfilers()
