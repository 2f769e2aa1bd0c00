"""Cuts a stream of text where events seem to end, so that the pieces can be decoded apart.

A guess is confirmed by the piece decoding: one that ends inside a string or an event cannot.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tracekit.store.batch import Batch
from tracekit.store.mend import BETWEEN_EVENTS

_FIRST_SIZE = 1 << 14  # the first piece holds the header, so it is read event by event
_BOUNDARY = re.compile(BETWEEN_EVENTS)


@dataclass
class Piece:
    text: bytes
    comma: int | None = None  # the place of the comma after its last event, if it ends with one
    batch: Batch | None = None  # its events, if it decoded

    def list_parts(self) -> tuple[bytes, memoryview, bytes]:
        """Together, its events as a JSON list."""
        return b"[", memoryview(self.text)[: self.comma], b"]"


def cut(blocks: Iterable[bytes]) -> Iterator[Piece]:
    rest = b""
    for block in _with_small_start(iter(blocks)):
        found = _last_boundary(block)
        if found is None:
            yield Piece(rest + block)
            rest = b""
        else:
            end = found.start("event")
            text = b"".join((rest, memoryview(block)[:end]))
            yield Piece(text, text.rindex(b","))
            rest = block[end:]
    yield Piece(rest)


def _with_small_start(blocks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(blocks, b"")
    yield from (first[:_FIRST_SIZE], first[_FIRST_SIZE:])
    yield from blocks


def _last_boundary(block: bytes) -> "re.Match[bytes] | None":
    reach = 1024
    while True:
        found = list(_BOUNDARY.finditer(block, max(len(block) - reach, 0)))
        if found or reach >= len(block):
            return found[-1] if found else None
        reach *= 8
