"""What is no trace, or is past a limit, gets one sentence that names the file."""

import gzip
import io
import json
import pickle
import tarfile
import tracemalloc

import pytest
import zstandard

from tests.store.helpers import arguments, codes, ops, read, span, trace
from tests.store.test_forms import zipped
from tracekit.errors import TracekitError, UsageError


def tarred():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("t.json"))
    return buffer.getvalue()


def packed_often():
    data = trace(span())
    for _ in range(5):
        data = gzip.compress(data)
    return data


NOT_TRACES = [
    (b"", "is empty"),
    (b" \r\n", "is empty"),
    (gzip.compress(b""), "is empty"),
    (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
    (b"\n<!DOCTYPE html><html>Sign in</html>", "is a web page, not"),
    (b"<html><head><title>GPU Memory Timeline HTML</title>", "memory timeline"),
    (b"[[1, 2], [[0, 4], [0, 8]]]", "memory timeline"),
    (b'{"schema": "1.1.1-chakra", "pid": 1, "nodes": [{"id": 1}, ', "execution trace"),
    (b'{"nodes": []}', "execution trace"),
    (b'{"segments": []}', "memory snapshot"),
    (pickle.dumps({"segments": []}), "pickle"),
    (b"\n\x0b\x08\x01\x50\x01track", "protobuf"),
    (b"\n{\x08\x01\x50\x01track", "protobuf"),
    (b"\n \x08\x01\x50\x01track", "protobuf"),
    (b"\x89PNG\r\n\x1a\n\0\0", "binary data"),
    (b"SQLite format 3\0", "SQLite"),
    (b"PAR1\x15\x04", "Parquet"),
    (tarred(), "tar archive"),
    (b"import torch\n", "is text"),
    (b"[1, 2]", "list of something other"),
    (b"[2026-01-01] started", "list of something other"),
    (json.dumps(dict.fromkeys(map(str, range(20_000)), 1)).encode(), "without a list"),
    (b"{}", "without a list of traceEvents"),
    (b'{"traceEvents": 5}', "without a list of traceEvents"),
    (b'{"format_version": 1}', "pass the run's folder"),
    (b'{"schema_version": 1, "ranks": []}', "report of tracekit's"),
    (b'{"ph": "X"}\n{"ph": "X"}\n', "not in a list"),
    (b"[]", "holds no trace events"),
    (trace(), "holds no trace events"),
    (b'[{"name": "Ada", "age": 36}]', "holds no trace events"),
    (b'{"traceEvents": [{"ph": "X", "na', "cut off at byte 32, before any whole event"),
    (b"\x1f\x8b\x08 not gzip after all", "corrupt|cut off"),
    (zipped({"a.json": "", "b.json": ""}), "zip of 2 files"),
    (zipped({"model/data.pkl": ""}), "saved model"),
    (packed_often(), "compressed over and over"),
]


@pytest.mark.parametrize(("data", "reason"), NOT_TRACES, ids=[reason for _, reason in NOT_TRACES])
def test_refusal(data, reason):
    with pytest.raises(TracekitError, match=rf"^it\.json [^\n]*({reason})[^\n]*\.$"):
        read(data)


def nested(depth):
    return trace(span(args={"a": "@"}), span()).replace(b'"@"', b"[" * depth + b"]" * depth)


def test_nesting_has_a_limit_that_can_be_raised(monkeypatch):
    assert not read(nested(300)).warnings
    with pytest.raises(TracekitError, match=r"1,000 levels.*TRACEKIT_MAX_NESTING"):
        read(nested(30_000))
    monkeypatch.setenv("TRACEKIT_MAX_NESTING", "40000")
    found = read(nested(30_000), keep_arguments=True)
    assert (len(arguments(found)), codes(found)) == (2, ["repaired"])


@pytest.mark.parametrize(
    "text",
    [
        trace(span(), span("x" * 1_100_000), span()),
        trace(span(), note="x" * 1_100_000),
        trace(span(), span(args={"a": [0] * 400_000})),
        trace(span(), span("x" * 1_100_000)).replace(b"xx", b"\1x", 1),
    ],
    ids=["name", "header", "list", "damaged"],
)
def test_an_events_size_has_a_limit_that_can_be_raised(text, monkeypatch):
    monkeypatch.setenv("TRACEKIT_MAX_EVENT_MB", "1")
    with pytest.raises(TracekitError, match=r"1 MiB.*TRACEKIT_MAX_EVENT_MB"):
        read(text)
    monkeypatch.setenv("TRACEKIT_MAX_EVENT_MB", "2")
    assert len(read(text)) == text.count(b'"ph"')


@pytest.mark.parametrize("pack", [gzip.compress, zstandard.compress, lambda d: zipped({"a": d})])
def test_the_decompressed_size_has_a_limit_that_can_be_raised(pack, monkeypatch):
    packed = pack(trace(*[span("x" * 1000)] * 1500))
    monkeypatch.setenv("TRACEKIT_MAX_DECOMPRESSED_MB", "1")
    with pytest.raises(TracekitError, match=r"decompresses to .* 1 MiB.*MAX_DECOMPRESSED_MB"):
        read(packed)
    monkeypatch.setenv("TRACEKIT_MAX_DECOMPRESSED_MB", "2")
    assert len(read(packed)) == 1500


@pytest.mark.parametrize(
    ("start", "filler", "limit"),
    [
        (b"", b" ", "EVENT"),
        (b'[{"name": "', b"x", "EVENT"),
        (b'[{"a": [', b"1,", "EVENT"),
        (b'[{"a": ', b"[", "NESTING"),
        (b"[", json.dumps(span("x" * 4000)).encode() + b",", "DECOMPRESSED"),
        (b"[", b'{"ph":"C"},', "DECOMPRESSED"),
    ],
    ids=["space", "string", "list", "brackets", "events", "tiny events"],
)
def test_a_small_file_that_unpacks_to_gigabytes_is_refused_in_little_memory(start, filler, limit):
    block = zstandard.compress(filler * ((1 << 20) // len(filler)))
    tracemalloc.start()
    try:
        with pytest.raises(TracekitError, match=f"TRACEKIT_MAX_{limit}"):
            read(zstandard.compress(start) + block * 5000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 300e6


@pytest.mark.parametrize("value", ["lots", "0", "-1", "1.5"])
def test_a_limit_must_be_a_number(value, monkeypatch):
    monkeypatch.setenv("TRACEKIT_MAX_EVENT_MB", value)
    with pytest.raises(UsageError, match="TRACEKIT_MAX_EVENT_MB must be a whole number"):
        read(trace(*ops(1)))
