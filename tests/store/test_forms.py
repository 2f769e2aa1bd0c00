"""Ordinary forms give the clean result, with no warning."""

import bz2
import gzip
import io
import json
import lzma
import random
import zipfile

import pytest
import zstandard

from tests.store.helpers import codes, names, ops, read, rows, span, spans, trace

EVENTS = [span("é😀"), *ops(400)]
TEXT = json.dumps({"traceEvents": EVENTS}, indent=1, ensure_ascii=False)
PLAIN = TEXT.encode()
BARE = json.dumps(EVENTS).encode()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def in_two(pack):
    return pack(PLAIN[:999]) + pack(PLAIN[999:])


ENCODINGS = ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
FORMS = {
    **{encoding: TEXT.encode(encoding) for encoding in ENCODINGS},
    "big-endian mark": ("\ufeff" + TEXT).encode("utf-16-be"),
    "crlf": PLAIN.replace(b"\n", b"\r\n"),
    "padded": b" \n" * 5000 + PLAIN + b"\n" + b"\0" * 100,
    "bare list": BARE,
    "open list": BARE[:-1],
    "open list with a comma": BARE[:-1] + b",\n",
    "list that ends in a comma": BARE[:-1] + b",]",
    "list that ends in {}": BARE[:-1] + b",{}]",
    "gzip": gzip.compress(PLAIN),
    "gzip members": in_two(gzip.compress),
    "gzip and zeros": gzip.compress(PLAIN) + b"\0" * 512,
    "gzip twice": gzip.compress(gzip.compress(PLAIN)),
    "gzip of utf-16": gzip.compress(TEXT.encode("utf-16")),
    "zstd": zstandard.compress(PLAIN),
    "zstd frames": in_two(zstandard.compress),
    "zstd after a skipped frame": b"\x50\x2a\x4d\x18\1\0\0\0x" + zstandard.compress(PLAIN),
    "bzip2": in_two(bz2.compress),
    "xz": lzma.compress(PLAIN),
    "zip": zipped({"t.json": PLAIN}),
    "zip of gzip": zipped({"t.json.gz": gzip.compress(PLAIN)}, zipfile.ZIP_STORED),
    "zip from macOS": zipped({"d/": "", "__MACOSX/._t.json": "x", "README": "", "d/t.json": PLAIN}),
}


@pytest.mark.parametrize("sizes", [[1 << 30], [1, 2, 301]], ids=["at once", "in drips"])
@pytest.mark.parametrize("form", FORMS)
def test_form(form, sizes):
    found = read(FORMS[form], sizes, strict=True)
    assert spans(found) == [(event["name"], event["ts"] * 1000, 5000) for event in EVENTS]
    assert not found.warnings


@pytest.mark.parametrize("pack", [gzip.compress, zstandard.compress, bz2.compress])
def test_one_packed_block_may_hold_many_unpacked_ones(pack):
    assert len(read(pack(trace(*[span("x" * 900)] * 2000)), strict=True)) == 2000


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("lost", [30, 1000])
def test_a_cut_zip_has_no_index_and_is_still_read(method, lost):
    found = read(zipped({"t.json": PLAIN}, method)[:-lost])
    assert len(found) > 200
    assert names(found) == [event["name"] for event in EVENTS[: len(found)]]
    assert "truncated" in codes(found)


def test_a_cut_zstd_gives_its_whole_blocks():
    packed = zstandard.compress(trace(*ops(4000)))
    found = read(packed[:-20])
    assert 2000 < len(found) < 4000
    assert codes(found) == ["truncated"]


def test_a_wrong_checksum_is_reported():
    packed = bytearray(gzip.compress(trace(*ops(9000))))
    packed[-6] ^= 1
    (warning,) = read(bytes(packed)).warnings
    assert warning.code == "truncated"
    assert "corrupt" in warning.message


def test_numbers_may_be_strings():
    args = {"correlation": 3, "Sequence number": 4}
    as_text = span(ts="10.5", dur="2", pid="1", tid="-7", args={k: str(v) for k, v in args.items()})
    assert rows(read(trace(as_text))) == rows(read(trace(span(ts=10.5, dur=2, tid=-7, args=args))))


def pair(name, start, end, *, named=False, tid=1):
    closing = {"ph": "E", "pid": 1, "tid": tid, "ts": end}
    return [span(name, start, ph="B", tid=tid), closing | ({"name": name} if named else {})]


NESTED = [
    ("outer", 10, 90, 1),
    ("a", 20, 40, 1),
    ("b", 40, 90, 1),
    ("c", 45, 50, 1),
    ("t", 5, 30, 2),
]


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_begins_and_ends_pair_up_in_any_order(seed, named):
    listed = [e for *span_, tid in NESTED for e in pair(*span_, named=named, tid=tid)]
    if seed:
        random.Random(seed).shuffle(listed)
    found = read(trace(*listed), [200], strict=True)
    assert sorted(spans(found)) == sorted((n, s * 1000, (e - s) * 1000) for n, s, e, _ in NESTED)


def test_the_files_order_settles_pairs_that_begin_together():
    listed = [*pair("inner", 1, 5), *pair("empty", 5, 5), *pair("outer", 1, 9)]
    expected = [("inner", 1000, 4000), ("empty", 5000, 0), ("outer", 1000, 8000)]
    assert spans(read(trace(*listed))) == expected


def test_an_empty_pair_is_found_when_its_end_comes_first():
    begin, end = pair("empty", 5, 5)
    assert spans(read(trace(end, begin), strict=True)) == [("empty", 5000, 0)]


def test_an_end_may_carry_the_arguments():
    begin, end = pair("launch", 1, 2)
    assert read(trace(begin, end | {"args": {"correlation": 8}})).correlation.tolist() == [8]


def test_an_edge_without_its_pair_is_dropped_and_counted():
    listed = [pair("", 0, 1)[1], *pair("whole", 2, 3), pair("open", 4, 5)[0]]
    found = read(trace(*listed))
    assert names(found) == ["whole"]
    assert "2 begins or ends without their pairs" in found.warnings[0].message
