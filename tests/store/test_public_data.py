"""Real traces against the standard library's reading, and the shared forms against each other."""

import gzip
import json
from decimal import Decimal

import pytest

from tests.store.helpers import codes, rows, spans
from tests.support.programs import public_data
from tracekit.errors import TracekitError
from tracekit.events import DEVICE_WORK
from tracekit.store.reader import read_trace


def expectations(folder):
    found = json.loads((public_data(folder) / "expected.json").read_text())
    assert found
    return [(public_data(folder) / name, expected) for name, expected in found.items()]


def test_every_time_in_every_public_trace_is_exact():
    for path, expected in expectations("traces"):
        listed = json.loads(gzip.decompress(path.read_bytes()), parse_float=Decimal)["traceEvents"]
        kept = [e for e in listed if e["ph"] in "Xi" and e["name"] != "[memory]"]

        found = read_trace(path)

        assert spans(found) == [(e["name"], e["ts"] * 1000, e.get("dur", 0) * 1000) for e in kept]
        assert found.correlation.tolist() == [
            e.get("args", {}).get("correlation", -1) for e in kept
        ]
        assert len(found.memory.time) == sum(e["name"] == "[memory]" for e in listed)
        assert len(found.flows.id) == sum(e.get("cat") == "fwdbwd" for e in listed)
        assert codes(found) == ([expected["warning"]] if "warning" in expected else [])


def test_every_form_of_the_shared_input_has_its_outcome():
    clean = read_trace(public_data("inputs") / "clean.json")
    for path, expected in expectations("inputs"):
        if expected["outcome"] == "refused":
            with pytest.raises(TracekitError, match=path.name):
                read_trace(path)
            continue
        found = read_trace(path)
        warnings = {"read": [], "repaired": ["repaired"], "partial": ["truncated"]}
        assert codes(found) == warnings[expected["outcome"]], path
        if expected["outcome"] == "partial":
            assert rows(found) == rows(clean)[: len(found)]
        else:
            assert sorted(s[1:] for s in spans(found)) == sorted(s[1:] for s in spans(clean)), path
            work = found.duration[found.of_kind(*DEVICE_WORK)].sum()
            assert work == expected["device"]["total_ns"]
