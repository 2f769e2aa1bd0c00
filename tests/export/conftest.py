import pytest

from tests.support.perfetto import open_engine
from tests.support.programs import SAMPLES, tracekit


@pytest.fixture(scope="session")
def engine():
    with open_engine() as opened:
        yield opened


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


def _record(folder, *flags):
    schedule = ["--wait", 1, "--warmup", 1, "--active", 3]
    model = [SAMPLES / "gpt.py", "--layers", 2, "--width", 32, "--batch-size", 2]
    done = tracekit("record", "-o", folder, *schedule, *flags, *model)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="session")
def plain_run(runs):
    return _record(runs / "plain", "--memory", "--shapes")


@pytest.fixture(scope="session")
def stack_run(runs):
    return _record(runs / "stack", "--stack", "--export", "none")
