"""Inputs that the fuzzer found, cut down to their cause."""

import json

import pytest

from tests.store.helpers import names, read, span
from tests.store.invariants import check_mender
from tracekit.errors import TracekitError

WHOLE = json.dumps(span()).encode()


def test_a_run_of_numbers_is_not_taken_for_one_value():
    check_mender(b"11,5,5")


def test_each_unclosed_string_is_searched_only_up_to_the_next_event():
    unclosed = b'{"ph": "X", "cat": "kernel", "name": "k", "pid": 1, "tid": "stt '
    found = read(b"[%b%b]" % (unclosed * 500, WHOLE))
    assert names(found) == ["op"]
    assert "500 garbled entries" in found.warnings[0].message


def test_text_that_makes_every_search_long_is_refused():
    endless = b'{"cat": "a", "name": "k", "tid": "stt ' * 2000
    with pytest.raises(TracekitError, match="too damaged to repair"):
        read(b"[%b]" % b", ".join([endless + b"}", WHOLE] * 5))
