import pytest

from tests.timing.planted import FakeClock
from tracekit.timing import clock


@pytest.fixture
def fake(monkeypatch):
    fake = FakeClock()
    monkeypatch.setattr(clock, "now", fake.now)
    monkeypatch.setattr(clock, "synchronize", fake.synchronize)
    return fake
