"""The size of the report for a million events, and how soon it can be used.

python -m benchmarks.report
"""

import tempfile
import time
from pathlib import Path

import tracekit
from benchmarks.results import report
from benchmarks.traces import grow, public_trace
from tests.support.browser import open_page

_EVENTS = 1_000_000


def seconds_until_usable(file: Path) -> float:
    """From opening the file until a click has opened a module into its operators."""
    with open_page("file://") as page:
        started = time.perf_counter()
        page.goto(file.as_uri())
        page.locator("#tree tbody tr", has_text="ResNet_0").click()
        page.locator("#work-title", has_text="ResNet_0").wait_for()
        page.locator("#operators tbody tr").first.wait_for()
        return time.perf_counter() - started


def main() -> None:
    source = public_trace("mi300-resnet-train")
    with tempfile.TemporaryDirectory() as scratch:
        trace, file = Path(scratch, "trace.json"), Path(scratch, "report.html")
        events = grow(source, _EVENTS // grow(source, 1, trace) + 1, trace)
        file.write_text(tracekit.load(trace).summary().to_html(), encoding="utf-8")
        report(f"The report of {events:,} events, in MB", file.stat().st_size / 1e6, at_most=5)
        report("Seconds until it has answered a click", seconds_until_usable(file), at_most=2)


if __name__ == "__main__":
    main()
