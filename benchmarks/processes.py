"""Measures a whole command: its time, and the memory of all its processes together."""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

TRACEKIT = Path(sys.executable).with_name("tracekit")

_SAMPLE_SECONDS = 0.02
_SAMPLES_A_SEARCH = 5  # finding a process's children takes far longer than reading its size
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024

# A process's recorded peak starts at its parent's, so a small process has to start the command.
_LAUNCHER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
os.write(int(sys.argv[1]), f"{time.perf_counter() - started} {usage.ru_maxrss}".encode())
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int  # resident; pages that processes share count once for each


def measure(*command: str | Path, repeats: int = 1) -> Cost:
    """The shortest time and the highest peak over `repeats` runs. Output is discarded."""
    costs = [_run(command) for _ in range(repeats)]
    return Cost(min(cost.seconds for cost in costs), max(cost.peak_bytes for cost in costs))


def show(what: str, cost: Cost) -> None:
    print(f"{what:<60}{cost.seconds:>9.2f} s{cost.peak_bytes / 1e6:>8,.0f} MB", flush=True)


def _run(command: tuple[str | Path, ...]) -> Cost:
    with tempfile.TemporaryFile() as figures, tempfile.TemporaryFile() as errors:
        launcher = [sys.executable, "-S", "-c", _LAUNCHER, str(figures.fileno())]
        process = subprocess.Popen(
            [*launcher, *command],
            stdout=subprocess.DEVNULL,
            stderr=errors,
            pass_fds=[figures.fileno()],
        )
        together = _peak_of_descendants(process)
        if process.returncode:
            errors.seek(0)
            raise SystemExit(f"{command} failed:\n{errors.read().decode(errors='replace')[-2000:]}")
        figures.seek(0)
        seconds, largest = figures.read().split()
    return Cost(float(seconds), max(together, int(largest) * _MAXRSS_UNIT))


def _peak_of_descendants(process: subprocess.Popen[bytes]) -> int:
    root, peak, samples = psutil.Process(process.pid), 0, 0
    descendants: list[psutil.Process] = []
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):  # one has just ended
            if samples % _SAMPLES_A_SEARCH == 0:
                descendants = root.children(recursive=True)
            peak = max(peak, sum(child.memory_info().rss for child in descendants))
        samples += 1
        time.sleep(_SAMPLE_SECONDS)
    return peak
