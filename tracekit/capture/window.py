"""One session of torch's profiler: prepared, started, stopped and saved, all on one thread."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from tracekit.capture import devices, other_profilers, torch_private, trace_file
from tracekit.capture.census import Census
from tracekit.capture.probes import Probe
from tracekit.capture.ranges import STEP_RANGE, OwnRange, Ranges
from tracekit.capture.settings import Settings
from tracekit.run_format import WarningMeta


class Window:
    def __init__(self, settings: Settings, ranges: Ranges, *, at_start: bool) -> None:
        """Prepare the profiler. `at_start`: the program may not have set up its device yet."""
        self.thread = threading.get_ident()
        self.recording = False
        self.completed_steps = 0
        self.warnings: list[WarningMeta] = []
        self.device = devices.accelerator(or_available=at_start)
        self.census = Census() if settings.memory else None
        self._ranges = ranges
        self._step: OwnRange | None = None
        self._unfinished: str | None = None

        ranges.prepare()
        activities = {torch.profiler.ProfilerActivity.CPU}
        if self.device and (activity := self.device.activity):
            activities.add(activity)
            devices.protect_cuda_graphs()
        self._profiler = torch.profiler.profile(
            activities=activities,
            record_shapes=settings.shapes,
            profile_memory=settings.memory,
            with_stack=settings.stack,
            **(torch_private.all_threads_options() if settings.all_threads else {}),
        )
        with other_profilers.ignored(), torch_private.compiler_left_unloaded(), _quiet_kineto():
            self._profiler.prepare_trace()

    def start(self) -> None:
        if self.census:
            self.census.take()
        if self.device:
            self.device.synchronize()  # else earlier steps' kernels would appear, with no launch
        with other_profilers.ignored():
            self._profiler.start_trace()
        self.recording = True
        if self.census:
            self.census.watch()
        self._ranges.start()
        Probe.ranges = self._ranges

    def begin_step(self, number: int) -> None:
        self._ranges.step = number
        self._ranges.awaits_input = True
        step: Any = OwnRange(f"{STEP_RANGE}{number}")
        step.__enter__()
        self._step = step
        self._ranges.resume()

    def end_step(self) -> None:
        self._close_step()
        self.completed_steps += 1

    def stop(self) -> None:
        if not self.recording:  # a prepared profiler can be released in no other way
            with other_profilers.ignored():
                self._profiler.start_trace()
        self._stop_marking()
        self._unfinished = self._step.name if self._step else None
        self._close_step()
        self._ranges.stop()
        self.recording = False
        if self.device:
            self._wait_for(self.device)
        with other_profilers.ignored():
            self._profiler.stop_trace()

    def save(self, path: Path) -> None:
        trace_file.save(self._profiler.export_chrome_trace, path, without_step=self._unfinished)

    def abandon_after_fork(self) -> None:
        """The copy of a session in a forked process must be neither stopped nor fed."""
        self._stop_marking()
        if self.recording:
            torch_private.silence_inherited_profiler(self._profiler)

    def _stop_marking(self) -> None:
        Probe.ranges = None
        if self.census:
            self.census.stop()

    def _close_step(self) -> None:
        self._ranges.suspend()
        step, self._step = self._step, None
        if step:
            step.__exit__(None, None, None)

    def _wait_for(self, device: devices.Accelerator) -> None:
        torch_private.skip_last_synchronisation(self._profiler)
        try:
            device.synchronize()
        except RuntimeError:  # as it always will, after a failed kernel
            message = "The device reported an error, so the last steps may lack kernels."
            self.warnings.append(WarningMeta("device_error", message))
        if torch_private.device_buffer_filled():
            message = (
                "The device's trace buffer filled, so later kernels are missing and device times "
                "are too low; record fewer steps with --active."
            )
            self.warnings.append(WarningMeta("device_buffer_full", message))


@contextlib.contextmanager
def _quiet_kineto() -> Iterator[None]:
    """Kineto reads this as it is first prepared. Without it, each start and stop prints a line."""
    if "KINETO_LOG_LEVEL" in os.environ:
        yield
        return
    os.environ["KINETO_LOG_LEVEL"] = "6"
    try:
        yield
    finally:
        del os.environ["KINETO_LOG_LEVEL"]
