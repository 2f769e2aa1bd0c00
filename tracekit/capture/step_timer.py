"""Times the steps that run with no profiler, and tells when they have settled."""

from __future__ import annotations

import itertools
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tracekit.capture import devices, torch_private

_KEPT = 50
_RUN = 4  # two runs of this many steps must agree
_TOLERANCE = 1.1


@dataclass(slots=True)
class _Lap:
    host_ns: int
    device_mark: Any


class StepTimer:
    """From one step's completion to the next one's, as `elapsed_ns` is. It never blocks a step."""

    def __init__(self, clock: Callable[[], int] = time.perf_counter_ns) -> None:
        self._clock = clock
        self._device_index: int | None = None
        self._laps: deque[_Lap] = deque(maxlen=_KEPT + 1)
        self._compilations = torch_private.compilations()

    def lap(self) -> None:
        """A step has ended. One that compiled is no measure of the others, nor those before it."""
        if (compilations := torch_private.compilations()) != self._compilations:
            self._compilations = compilations
            self._laps.clear()
        device = devices.accelerator()
        mark = None
        if device:
            if self._device_index is None:  # once, as it takes the allocator's statistics
                self._device_index = device.main_index()
            mark = device.mark(self._device_index)
        self._laps.append(_Lap(self._clock(), mark))

    def has_settled(self) -> bool:
        """Whether the latest steps are as fast as those before them, with no stall among them."""
        times = self._durations()[-2 * _RUN :]
        if len(times) < 2 * _RUN:
            return False
        earlier, later = _median(times[:_RUN]), _median(times[_RUN:])
        steady = max(earlier, later) <= _TOLERANCE * min(earlier, later)
        if not steady or max(times) > 3 * later:
            return False
        while len(self._laps) > 2 * _RUN + 1:
            self._laps.popleft()
        return True

    def take(self) -> list[int]:
        """The times so far, which are then forgotten. It waits for the device."""
        if self._laps and self._laps[-1].device_mark is not None:
            self._laps[-1].device_mark.synchronize()
        times = self._durations()
        self.forget()
        return times

    def forget(self) -> None:
        self._laps.clear()

    def _durations(self) -> list[int]:
        times = []
        for before, after in itertools.pairwise(self._laps):
            start, end = before.device_mark, after.device_mark
            if start is None and end is None:
                times.append(after.host_ns - before.host_ns)
            elif start and end and start.query() and end.query():
                # On an idle device a mark completes at once, so this covers the host's time too.
                times.append(round(start.elapsed_time(end) * 1e6))
        return times


def _median(times: list[int]) -> float:
    # Not from `statistics`, which torch does not import and a script's folder may well shadow.
    ordered = sorted(times)
    return (ordered[len(times) // 2] + ordered[(len(times) - 1) // 2]) / 2
