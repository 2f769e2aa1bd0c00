"""Adds operators up by name and by the shapes and types of their inputs."""

import itertools

import numpy as np

from tracekit.analysis.arrays import distinct, sum_by, take
from tracekit.analysis.flops.calls import CountedCalls
from tracekit.analysis.flops.formulas import input_list
from tracekit.analysis.flops.peaks import dtype_name
from tracekit.analysis.flops.results import ShapeRow
from tracekit.analysis.ledger import Ledger
from tracekit.analysis.nesting import with_descendants
from tracekit.analysis.tallies import Tally, call_times
from tracekit.events import Mask


class Shapes:
    def __init__(self, ledger: Ledger, calls: CountedCalls) -> None:
        events, ops = ledger.events, ledger.ops
        texts = {"": 0}
        described = {
            pair: texts.setdefault(_describe(*pair), len(texts))
            for pair in dict.fromkeys(inputs[:2] for inputs in events.input_lists)
        }
        text_of = np.array([described[inputs[:2]] for inputs in events.input_lists])
        text = take(text_of, events.inputs[ledger.attribution.ops], 0)
        key = ops.name.astype(np.int64) * len(texts) + text
        keys, spelt = distinct(key), list(texts)
        labels = [(events.names[k // len(spelt)], spelt[k % len(spelt)]) for k in keys.tolist()]

        own = sum_by(calls.op, calls.flops, len(key))
        flops = with_descendants(ledger.attribution.op_nest.parent, own) * ~ops.is_repeat
        group = np.searchsorted(keys, key)
        values = [*call_times(ops), flops]
        self._tally = Tally(labels, group, ledger.op_places.module, ops.step, values)

    def rows(self, *, steps_only: bool, modules: Mask | None = None) -> list[ShapeRow]:
        """Costliest first. `modules` marks, over the module tree, whose work to count."""
        rows = [ShapeRow(*label, *sums) for label, *sums in self._tally.rows(steps_only, modules)]
        for row in rows:
            row.flops = row.flops or None
        return sorted(rows, key=lambda row: (-row.self_device_ns, -row.self_cpu_ns, row.name))


def _describe(dims: bytes, types: bytes) -> str:
    """`float32[8,16] [16,4] int64[8]`: a type is left out where it is that of the tensor before."""
    words, previous = [], ""
    for shape, recorded in itertools.zip_longest(input_list(dims), input_list(types), fillvalue=""):
        if shape and isinstance(shape, list):
            if isinstance(shape[0], list):
                words.append(f"({len(shape)} tensors)" if len(shape) > 1 else _spelt(shape[0]))
                continue
            dtype = dtype_name(str(recorded))
            words.append(("" if dtype == previous else dtype) + _spelt(shape))
            previous = dtype
    return " ".join(words)


def _spelt(shape: list[object]) -> str:
    return f"[{','.join(map(str, shape))}]"
