"""Decodes a list of a few thousand events into columns. No object for an event outlives this."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec import Raw, Struct

from tracekit.events import NONE, Collective, Inputs, Ints, Kind, Mask, Track
from tracekit.store import nanoseconds, schema
from tracekit.store.schema import Args, Event, Role

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)
Columns = dict[str, Ints]

# Stand in the duration column until begins and ends are paired.
BEGIN = nanoseconds.IMPOSSIBLE - 1
END = nanoseconds.IMPOSSIBLE - 2

_MEMORY_EVENT = "[memory]"
_MEMORY_FIELDS = ("device_type", "device_id", "bytes", "total_allocated", "total_reserved")


@dataclass
class Batch:
    """Consecutive events, with lists of their own for the columns that are indexes."""

    size: int  # events in the file, including those that became no row
    rows: Columns
    flows: Columns
    memory: Columns
    lists: dict[str, Sequence[Any]]  # by the name of the column that indexes each
    track_names: dict[Track, str] = field(default_factory=dict)
    arguments: bytes = b""  # of all rows, end to end


class _WithArguments(Struct, gc=False):
    args: Raw = Raw(b"{}")


_ARGUMENTS = msgspec.json.Decoder(list[_WithArguments])


def try_decode(text: bytes, *, keep_arguments: bool) -> Batch | None:
    """None unless `text` is a list of objects that needs no repair."""
    try:
        if not text.isascii():
            text.decode()  # the decoder does not check the strings that it skips
        return decode(text, keep_arguments=keep_arguments)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def decode(text: bytes, *, keep_arguments: bool) -> Batch:
    fitted = text
    try:
        events = schema.EVENTS.decode(text)
    except msgspec.ValidationError:
        fitted = schema.without_misfits(text)
        events = schema.EVENTS.decode(fitted)
    batch = _to_columns(events, fitted)
    if keep_arguments:
        holders = _pick(_ARGUMENTS.decode(text), batch.rows["position"])
        arguments: list[Any] = [holder.args for holder in holders]
        if fitted is not text:
            arguments = [raw if bytes(raw)[:1] == b"{" else b"{}" for raw in arguments]
        batch.rows["argument_size"] = _integers(map(len, arguments))
        batch.arguments = b"".join(arguments)
    return batch


def numbering() -> "defaultdict[Any, int]":
    """Gives each new key the next number, without leaving C."""
    return defaultdict(itertools.count().__next__)


def _intern(values: Iterable[Key]) -> tuple[Ints, list[Key]]:
    numbers = numbering()
    return _integers(map(numbers.__getitem__, values)), list(numbers)


def _integers(values: Iterable[int]) -> Ints:
    return np.fromiter(values, np.int64)


def _pick(items: list[T], positions: Ints) -> list[T]:
    return [items[position] for position in positions.tolist()]


@functools.lru_cache(maxsize=4096)
def _describe(
    phase: str, category: str, pid: int | str, tid: int | str
) -> tuple[Role, Kind, Track]:
    role = schema.role_of(phase, category)
    return role, schema.kind_of(role, category, pid), schema.track_of(pid, tid)


def _to_columns(events: list[Event], text: bytes) -> Batch:
    # Few combinations of these four occur, so one look-up an event serves for them all.
    site, sites = _intern([(e.ph, e.cat, e.pid, e.tid) for e in events])
    described = [_describe(*key) for key in sites]
    role = _integers(role for role, _, _ in described)[site]
    kind = _integers(kind for _, kind, _ in described)[site]
    start = nanoseconds.timestamps(np.fromiter([e.ts for e in events], np.float64), text)
    is_timed = start != nanoseconds.IMPOSSIBLE

    def where(test: Mask) -> tuple[Ints, list[Event]]:
        positions = np.flatnonzero(test)
        return positions, _pick(events, positions)

    is_row = role <= Role.BROKEN
    positions, found = where(role == Role.BROKEN)
    is_row[positions] = [bool(e.name or e.cat) for e in found]  # some writers end a list with {}

    positions, found = where((role == Role.INSTANT) & is_timed)
    positions, found = where_named(positions, found)
    is_row[positions] = False
    memory = {"time": start[positions], "track": site[positions], **_memory_columns(found)}

    positions, found = where(((role == Role.FLOW_START) | (role == Role.FLOW_END)) & is_timed)
    flows = {
        "id": _integers(_flow_id(e.id) for e in found),
        "track": site[positions],
        "time": start[positions],
        "is_start": (role[positions] == Role.FLOW_START).astype(np.int8),
    }

    track_names = {
        schema.track_of(e.pid, e.tid): e.args.name
        for e in where(role == Role.METADATA)[1]
        if e.name == "thread_name" and e.args.name
    }

    positions, found = where(is_row)
    name, names = _intern([e.name for e in found])
    columns, lists = _argument_columns(found, kind[positions])
    rows = {
        "position": positions,
        "start": start[positions],
        "duration": _durations(found, role[positions]),
        "kind": kind[positions],
        "category": site[positions],
        "name": name,
        "track": site[positions],
        **columns,
    }
    lists["name"] = names
    lists["category"] = [category for _, category, _, _ in sites]
    lists["track"] = [track for _, _, track in described]
    return Batch(len(events), rows, flows, memory, lists, track_names)


def where_named(positions: Ints, instants: list[Event]) -> tuple[Ints, list[Event]]:
    is_memory = [e.name == _MEMORY_EVENT for e in instants]
    return positions[np.array(is_memory, dtype=bool)], list(itertools.compress(instants, is_memory))


def _durations(events: list[Event], role: Ints) -> Ints:
    duration = nanoseconds.from_floats(np.fromiter([e.dur for e in events], np.float64))
    if role.any():
        by_role = np.array([0, 0, BEGIN, END, nanoseconds.IMPOSSIBLE])
        return np.where(role == Role.SPAN, duration, by_role[role])
    return duration


def _signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def _flow_id(identifier: int | str) -> int:
    if isinstance(identifier, int):
        return _signed(identifier)
    if identifier.isdecimal() and len(identifier) <= 20:
        return _signed(int(identifier))
    return int.from_bytes(identifier.encode(), "big") % (2**61 - 1)


def _memory_columns(events: list[Event]) -> Columns:
    args = [e.args for e in events]
    columns = {name: _integers(map(attrgetter(name), args)) for name in _MEMORY_FIELDS}
    return {**columns, "address": _integers(_signed(a.address) for a in args)}


def _argument_columns(events: list[Event], kind: Ints) -> tuple[Columns, dict[str, Sequence[Any]]]:
    columns: Columns = {}
    # Python frames are most of a trace that has them, and carry none of these.
    rows = np.flatnonzero(kind != Kind.PYTHON)
    args = [events[row].args for row in rows.tolist()]

    def fill(name: str, at: Ints, values: Ints) -> None:
        columns[name] = np.full(len(events), NONE)
        columns[name][at] = values

    def having(test: list[bool]) -> tuple[Ints, Iterable[Args]]:
        return rows[np.frombuffer(bytes(test), dtype=bool)], itertools.compress(args, test)

    fill("correlation", rows, _integers([a.correlation for a in args]))
    fill("sequence", rows, _integers([a.sequence for a in args]))
    fill("forward_thread", rows, _integers([a.forward_thread for a in args]))
    columns["unfinished"] = np.zeros(len(events), np.int8)
    columns["unfinished"][having([not a.finished for a in args])[0]] = 1

    absent = schema.ABSENT
    at, found = having([a.dims is not absent or a.early_dims is not absent for a in args])
    index, inputs = _intern(
        [b"\0".join((a.dims or a.early_dims, a.types, a.values)) for a in found]
    )
    fill("inputs", at, index)

    at, found = having([a.collective is not None for a in args])
    index, collectives = _intern(map(_collective, found))
    fill("collective", at, index)
    return columns, {"inputs": inputs, "collective": collectives}


def _collective(args: Args) -> Collective:
    group = None if args.group is None else str(args.group)
    return Collective(
        args.collective or "",
        args.in_elements,
        args.out_elements,
        args.dtype,
        args.group_size,
        group,
    )


def inputs_of(joined: bytes) -> Inputs:
    """From an entry of a batch's `inputs` list, without the file's own white space."""
    return Inputs(*(part and msgspec.json.format(part, indent=-1) for part in joined.split(b"\0")))
