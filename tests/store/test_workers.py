"""Workers change the time and nothing else. Each case has a process of its own, without threads."""

import os
import subprocess
import sys

import pytest

from tests.store.helpers import ops, trace
from tests.support.programs import PROJECT

PRELUDE = """
import os, pathlib, signal, sys, threading, psutil
from tests.store.helpers import Trickle, arguments, contents
from tracekit.errors import TracekitError
from tracekit.store.options import ReadOptions
from tracekit.store.reader import read_stream

os.sched_getaffinity = lambda pid: {0, 1, 2}
seen = set()

def read(on_progress=lambda workers: None, **options):
    def progress(source, share):
        workers = psutil.Process().children()
        seen.update(workers)
        on_progress(workers)
    options = ReadOptions(keep_arguments=True, progress=progress, **options)
    data = pathlib.Path(sys.argv[1]).read_bytes()
    events = read_stream(Trickle(data, [2000]), "it.json", options)
    return contents(events), arguments(events)

alone = read(parallel=False)
assert len(alone[1]) == 1000 and not seen
"""

CASES = {
    "same result": "assert read() == alone and len(seen) == 3",
    "killed": "assert read(lambda workers: workers and workers[0].kill()) == alone and seen",
    "children ignored": "signal.signal(signal.SIGCHLD, signal.SIG_IGN); assert read() == alone",
    "beside a thread": """
threading.Thread(target=threading.Event().wait, daemon=True).start()
assert read() == alone and not seen
""",
    "no fork allowed": """
def refuse():
    raise BlockingIOError
os.fork = refuse
assert read() == alone
""",
    "refused midway": """
try:
    read(strict=True)
except TracekitError:
    assert seen
else:
    raise AssertionError
""",
}


@pytest.mark.skipif(sys.platform != "linux", reason="workers are used only on Linux")
@pytest.mark.parametrize("case", CASES)
def test_workers(case, tmp_path):
    file = tmp_path / "trace.json"
    file.write_bytes(trace(*ops(1000)).replace(b"op700", b'o"p').replace(b"op900", b"x" * 9000))
    script = f"{PRELUDE}\n{CASES[case]}\nassert not psutil.Process().children()\nprint('once')"
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", script, file],
        cwd=PROJECT,
        env={**os.environ, "PYTHONUNBUFFERED": ""},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.stdout, done.stderr) == ("once\n", "")
