"""The accelerator that the program uses. Nothing here sets up a device that it has not."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import torch
from torch.profiler import ProfilerActivity

_PROFILED = ("cuda", "xpu", "mtia", "hpu")  # ROCm goes by the name of cuda


@dataclass(frozen=True)
class Accelerator:
    kind: str
    api: Any  # such as `torch.cuda`

    @property
    def activity(self) -> ProfilerActivity | None:
        """None if this build of torch cannot record it."""
        activity = getattr(ProfilerActivity, self.kind.upper(), None)
        return activity if activity in torch.profiler.supported_activities() else None

    def used(self) -> list[int]:
        """Touching any other device would cost a context on it, which may be another rank's."""
        if not self.api.is_initialized():
            return []
        every = range(self.api.device_count())
        return list(filter(self._holds_memory, every)) or [self.api.current_device()]

    def _holds_memory(self, index: int) -> bool:
        try:
            return bool(self.api.memory_reserved(index))
        except (AttributeError, RuntimeError):  # a plugged-in allocator, such as RMM, cannot say
            return False

    def name(self, index: int) -> str:
        return str(getattr(self.api, "get_device_name", lambda _: self.kind)(index))

    def is_capturing(self) -> bool:
        """Whether a graph is being captured, which any synchronisation would ruin."""
        capturing = getattr(self.api, "is_current_stream_capturing", None)
        return bool(capturing and self.api.is_initialized() and capturing())

    def synchronize(self) -> None:
        if not self.is_capturing():
            for index in self.used():
                self.api.synchronize(index)

    def main_index(self) -> int:
        used, current = self.used(), self.api.current_device()
        return int(current if current in used else used[0])

    def mark(self, index: int) -> Any:
        """An event that completes when the work launched so far does. It does not block."""
        if self.is_capturing():
            return None
        event = self.api.Event(enable_timing=True)
        event.record(self.api.current_stream(index))
        return event


def accelerator(*, or_available: bool = False) -> Accelerator | None:
    """The one in use; with `or_available`, else one that the program may be about to use."""
    built_for = torch.accelerator.current_accelerator()
    if built_for is None or built_for.type not in _PROFILED:
        return None
    api = getattr(torch, built_for.type)
    usable = api.is_initialized() or (or_available and api.is_available())
    return Accelerator(built_for.type, api) if usable else None


def is_capturing() -> bool:
    device = accelerator()
    return device is not None and device.is_capturing()


def uses_mps() -> bool:
    return torch.backends.mps.is_available() and torch.mps.current_allocated_memory() > 0


def protect_cuda_graphs() -> None:
    """Before CUDA 12.6, CUPTI crashes if it is torn down and set up again beside a graph."""
    version = torch.version.cuda
    if version and tuple(map(int, version.split(".")[:2])) < (12, 6):
        os.environ.setdefault("TEARDOWN_CUPTI", "0")
        os.environ.setdefault("DISABLE_CUPTI_LAZY_REINIT", "1")
