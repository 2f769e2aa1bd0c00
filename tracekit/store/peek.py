"""Tells a source's rank without reading its events, so that other ranks need not be read."""

import re

from tracekit.errors import TracekitError
from tracekit.store.damage import Damage
from tracekit.store.refusals import Unreadable
from tracekit.store.sources import RankSource
from tracekit.store.streams import TextStream

_RANK = re.compile(rb'"distributedInfo"\s*:\s*\{[^{}]*?"rank"\s*:\s*([0-9]{1,18})\s*[,}]')


def peek_rank(source: RankSource) -> int | None:
    """None unless a run's folder or the start of a file, where Kineto writes it, gives the rank."""
    if source.rank is not None or not source.path.is_file():
        return source.rank
    try:
        with source.path.open("rb") as file:
            head = next(iter(TextStream(file, Damage(source.label, strict=False))), b"")
    except (OSError, Unreadable, TracekitError):
        return None  # reading it in earnest will say what is wrong
    ranks = _RANK.findall(head.partition(b'"traceEvents"')[0])
    return int(ranks[0]) if len(ranks) == 1 else None
