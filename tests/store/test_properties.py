"""Seeded searches: the result depends on the events, and on nothing else about the file."""

import gzip
import json
import random
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.store.helpers import (
    arguments,
    codes,
    contents,
    names,
    ops,
    read,
    rows,
    span,
    spans,
    trace,
)
from tests.store.invariants import check_mender, check_reader
from tracekit.errors import TracekitError

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)

TRICKY = ['"', "\\", "},{", '},{"ph":', '", "pid": ', "]}", "\n", "é", "😀", ",", " ", "a", ":"]
texts = st.lists(st.sampled_from(TRICKY), max_size=5).map("".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.just(-1.5e-7) | texts,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(texts | st.sampled_from(["name", "ph"]), inner, max_size=3)
    ),
    max_leaves=6,
)
argument_keys = st.sampled_from(["correlation", "Input Dims", "Sequence number", "dtype", "other"])
events = st.builds(
    span,
    name=texts,
    ts=st.integers(1, 10**9).map(lambda ns: ns / 1000),
    dur=st.integers(0, 10**6).map(lambda ns: ns / 1000),
    cat=st.sampled_from(["cpu_op", "kernel", "python_function"]),
    tid=st.sampled_from([1, -2, "main"]),
    args=st.dictionaries(argument_keys, values, max_size=3),
)
read_sizes = st.lists(st.integers(1, 400), min_size=1, max_size=4)
layouts = st.fixed_dictionaries(
    {
        "indent": st.sampled_from([None, 0, 2, "\t", "\r"]),
        "separators": st.sampled_from([(",", ":"), (", ", ": "), (" ,\r\n", " : ")]),
    }
)


@seeded
@given(st.lists(events, min_size=1, max_size=8), layouts, read_sizes, st.randoms())
def test_layout_key_order_and_piece_ends_change_nothing(listed, layout, sizes, rng):
    plain = read(trace(*listed, baseTimeNanoseconds=7))
    reordered = [dict(rng.sample(list(event.items()), len(event))) for event in listed]
    document = [("schemaVersion", 1), ("traceEvents", reordered), ("baseTimeNanoseconds", 7)]
    text = json.dumps(dict(rng.sample(document, 3)), **layout)

    found = read(text.encode(), sizes, keep_arguments=True)

    assert contents(found) == contents(plain)
    assert spans(found) == [
        (e["name"], round(e["ts"] * 1e3), round(e["dur"] * 1e3)) for e in listed
    ]
    assert arguments(found) == [event["args"] for event in listed]
    assert not found.warnings


@seeded
@given(events, layouts, st.booleans())
def test_the_mender_leaves_a_valid_event_as_it_is(event, layout, only_ascii):
    check_mender(json.dumps(event, ensure_ascii=only_ascii, **layout).encode())


DAMAGED_VALUES = [b"inf", b"N/A", b"", b'"a "b" c"', b'"C:\\x\\"', b'"\x01"', b'"\xff"', b'"5" x"']


@seeded
@given(st.lists(events, min_size=1, max_size=6), layouts, read_sizes, st.data())
def test_damage_in_one_place_alters_no_other_value(listed, layout, sizes, data):
    clean = read(trace(*listed))
    document = {"schemaVersion": 1, "traceEvents": json.loads(json.dumps(listed))}
    places = [document, *document["traceEvents"], *(e["args"] for e in document["traceEvents"])]
    place = data.draw(st.sampled_from(places))
    items = list(place.items())
    items.insert(data.draw(st.integers(0, len(items))), ("damaged", "@"))
    place.clear()
    place.update(items)
    text = json.dumps(document, **layout).encode()

    found = read(text.replace(b'"@"', data.draw(st.sampled_from(DAMAGED_VALUES))), sizes)

    assert rows(found) == rows(clean)
    assert codes(found) == ["repaired"]


@pytest.mark.parametrize("origin", [0, 2**42, 2**43 - 500, 1712195495519689])
@pytest.mark.parametrize("form", ["{}", '"{}"', "trimmed"])
def test_times_are_exact_to_the_nanosecond(origin, form):
    rng = random.Random(origin)
    times = [origin * 1000 + rng.randrange(1, 10**6) for _ in range(300)]
    written = [f"{Decimal(time).scaleb(-3):f}" for time in times]
    written = [w.rstrip("0").rstrip(".") if form == "trimmed" else form.format(w) for w in written]
    text = ",".join(f'{{"ph":"X","ts":{w},"dur":0.001}}' for w in written)

    found = read(f"[{text}]".encode(), [999])

    assert found.start.tolist() == times
    assert set(found.duration.tolist()) == {1}


def test_whole_microseconds_are_exact():
    times = [1712195495519689, "1712195495519691", 1712195495519693.5]
    found = read(trace(*(span(ts=time) for time in times)), [100])
    assert found.start.tolist() == [1712195495519689000, 1712195495519691000, 1712195495519693500]


@pytest.mark.parametrize("indent", [None, 1])
def test_a_cut_at_any_byte_gives_exactly_the_whole_events_before_it(indent):
    listed = [span('a"},{"ph":"é', args={"x": [{"name": None}, -1.5e3]}), span("b\\"), span("c")]
    listed[2] = dict(reversed(listed[2].items()))
    text = json.dumps({"a": [1], "traceEvents": listed, "z": "end"}, indent=indent).encode()
    decoder, ends = json.JSONDecoder(), [text.index(b"traceEvents")]
    for _ in listed:
        ends.append(decoder.raw_decode(text.decode(), text.index(b"{", ends[-1]))[1])

    for size in range(len(text)):
        whole = [event["name"] for event, end in zip(listed, ends[1:], strict=True) if end <= size]
        if whole:
            found = read(text[:size], [97])
            assert (names(found), codes(found)) == (whole, ["truncated"]), text[:size]
        else:
            with pytest.raises(TracekitError, match=r"cut off|empty"):
                read(text[:size], [97])


def test_a_cut_at_any_byte_of_gzip_gives_a_prefix_or_a_refusal():
    packed, counts = gzip.compress(trace(*ops(20))), []
    for size in range(len(packed)):
        try:
            found = read(packed[:size])
        except TracekitError:
            assert not counts
        else:
            counts.append(len(found))
            assert names(found) == [f"op{n}" for n in range(len(found))]
            assert codes(found) == ["truncated"]
    assert counts == sorted(counts)
    assert counts[-1] == 20


@pytest.mark.parametrize("seed", range(4))
def test_random_edits_never_break_the_reader(seed):
    rng = random.Random(seed)
    for _ in range(100):
        text = bytearray(trace(*ops(4), traceName="x"))
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(text))
            text[at : at + rng.choice([0, 1, 1, 9])] = rng.choice([*TRICKY, "", "\0"]).encode()
        check_reader(bytes(text))
