"""The results of `tracekit.bench` and `tracekit.throughput`."""

from typing import Any

from tracekit.analysis.timings import BenchTimings, ThroughputTimings
from tracekit.render import timing_data, timing_text
from tracekit.render.document import to_text


class Bench(BenchTimings):
    """Forward and backward times. Print it, or take `to_dict()`."""

    def to_dict(self) -> dict[str, Any]:
        """What `tracekit bench --format json` prints."""
        return timing_data.as_dict(self)

    def to_csv(self) -> str:
        return timing_data.as_csv([self])

    def __repr__(self) -> str:
        return to_text(timing_text.document([self])).rstrip()


class Throughput(ThroughputTimings):
    """Latency and calls a second. Print it, or take `to_dict()`."""

    def to_dict(self) -> dict[str, Any]:
        """What `tracekit throughput --format json` prints."""
        return timing_data.as_dict(self)

    def to_csv(self) -> str:
        return timing_data.as_csv([self])

    def __repr__(self) -> str:
        return to_text(timing_text.document([self])).rstrip()
