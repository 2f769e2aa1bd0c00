"""Profile PyTorch by module. The names in `__all__` are public; all else is private."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from tracekit.errors import TracekitError, UsageError
from tracekit.version import __version__

if TYPE_CHECKING:
    from tracekit.api.run import Run, load
    from tracekit.api.summary import Summary

__all__ = [
    "Run",
    "Summary",
    "TracekitError",
    "UsageError",
    "__version__",
    "load",
]

# Loaded on first use, so that importing tracekit costs neither torch nor NumPy.
_HOMES = {
    "Run": "api.run",
    "Summary": "api.summary",
    "load": "api.run",
}

if not TYPE_CHECKING:  # a type checker would take any misspelt name as valid

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'tracekit' has no attribute {name!r}")
        return getattr(importlib.import_module(f"tracekit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
