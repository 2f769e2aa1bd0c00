"""What can go wrong, and what a result should be doubted for."""

from dataclasses import dataclass


class TracekitError(Exception):
    """A failure that the user can act on. The message names the cause and what to do."""


class UsageError(TracekitError, ValueError):
    """An option or argument that can never work, whatever the input."""


@dataclass(frozen=True)
class TraceWarning:
    """A repair, drop or guess behind a result. Programs match `code`; people read `message`."""

    code: str
    message: str
