"""Tiny traces, and plain Python views of what was read from them."""

import io
import itertools
import json

import numpy as np

from tracekit.events import NONE, Kind
from tracekit.store.options import ReadOptions
from tracekit.store.reader import read_stream


class Trickle(io.RawIOBase):
    """Gives its bytes in reads of the given sizes, which decides where pieces end."""

    def __init__(self, data, sizes):
        self._file, self._sizes = io.BytesIO(data), itertools.cycle(sizes)

    def read(self, size=-1):
        return self._file.read(min(size, next(self._sizes)))


def span(name="op", ts=10, dur=5, cat="cpu_op", pid=1, tid=1, ph="X", **more):
    return {"ph": ph, "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur} | more


def trace(*events, **header):
    return json.dumps({"schemaVersion": 1, "traceEvents": events, **header}).encode()


def ops(count):
    return [span(f"op{n}", 1000 + 10 * n, args={"correlation": n}) for n in range(count)]


def read(data, sizes=(1 << 30,), **options):
    return read_stream(Trickle(data, sizes), "it.json", ReadOptions(parallel=False, **options))


def names(events):
    return [events.names[name] for name in events.name]


def spans(events):
    return list(zip(names(events), events.start.tolist(), events.duration.tolist(), strict=True))


def kinds(events):
    return [Kind(kind) for kind in events.kind]


def codes(events):
    return [warning.code for warning in events.warnings]


def arguments(events):
    return [json.loads(text) for text in events.arguments.json(np.arange(len(events)))]


def rows(events):
    """All that each row holds, free of how it is numbered."""

    def looked_up(column, items):
        return [None if index == NONE else items[index] for index in column.tolist()]

    plain = (events.kind, events.correlation, events.sequence, events.forward_thread)
    return list(
        zip(
            spans(events),
            looked_up(events.category, events.categories),
            looked_up(events.track, events.tracks),
            looked_up(events.inputs, events.input_lists),
            looked_up(events.collective, events.collectives),
            *(column.tolist() for column in plain),
            strict=True,
        )
    )


def side_rows(events, table):
    columns = {name: column.tolist() for name, column in vars(table).items()}
    columns["track"] = [events.tracks[track] for track in columns["track"]]
    return list(zip(*columns.values(), strict=True))


def contents(events):
    sides = side_rows(events, events.flows), side_rows(events, events.memory)
    return rows(events), *sides, events.track_names, events.header, events.warnings
