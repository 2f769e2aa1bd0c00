import io
import itertools
import pickle
import sys
import time

from tests.store.helpers import ops, read, trace
from tracekit.store.options import ReadOptions
from tracekit.store.reader import read_trace
from tracekit_cli.reading import read_options


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_the_share_that_is_read_rises_to_one(tmp_path):
    file, shares = tmp_path / "t.json", []
    file.write_bytes(trace(*ops(12_000)))
    read_trace(file, ReadOptions(progress=lambda source, share: shares.append(share)))
    assert shares == sorted(shares)
    assert 0 < shares[0] < 0.9 < shares[-2] < shares[-1] == 1


def test_the_share_of_a_pipe_is_unknown_until_its_end():
    shares = []
    read(trace(*ops(1)), progress=lambda source, share: shares.append(share))
    assert shares == [None, 1]


def test_only_a_terminal_shows_progress(capsys):
    assert read_options(strict=True) == ReadOptions(strict=True)


def test_the_line_appears_late_and_is_wiped(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(time, "monotonic", itertools.count(step=0.3).__next__)
    progress = pickle.loads(pickle.dumps(read_options())).progress

    progress("folder/a\x1b.json", 0.1)
    assert not sys.stderr.getvalue()
    for share in (0.5, None, 1):
        progress("folder/a\x1b.json", share)

    half, unknown, wiped = filter(None, sys.stderr.getvalue().split("\r"))
    assert half.startswith("tracekit: [##########          ]  50% reading a")
    assert unknown.startswith("tracekit: 1 s reading a")
    assert wiped == " " * len(unknown.rstrip())
    assert "\x1b" not in half
