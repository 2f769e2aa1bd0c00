"""Rules that must tell a habit from a disturbance, on built CPU traces."""

import pytest

from tests.findings.support import as_run, codes, loop, only
from tracekit.run_format import LoaderMeta

WORKERS = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"


def steps(compute_ms, load_ms=None, loader=lambda trace: trace.data()):
    computes, loads = iter(compute_ms), iter(load_ms or [0] * len(compute_ms))

    def body(trace):
        with loader(trace):
            trace.wait(next(loads) * 1000)
        with trace.op("aten::mm"):
            trace.wait(next(computes) * 1000)

    return loop(body, len(compute_ms))


@pytest.mark.parametrize(
    "times", [[100] * 5, [100, 100, 220, 100, 100], [5, 5, 40, 5, 5], [100, 400]], ids=str
)
def test_a_step_that_the_scheduler_held_up_is_tolerated(tmp_path, times):
    assert not codes(steps(times).summary(tmp_path))


@pytest.mark.parametrize(
    ("times", "advised"),
    [([500, 100, 100, 100, 100], "--wait"), ([50, 100, 150, 200, 250], "--by step")],
)
def test_unsteady_window(tmp_path, times, advised):
    assert advised in only(steps(times).summary(tmp_path), "unsteady_window")["advice"]


def test_one_slow_fetch_is_not_input_bound(tmp_path):
    assert not codes(steps([50] * 5, [0, 0, 45, 0, 0]).summary(tmp_path))


@pytest.mark.parametrize(
    ("loads", "also"), [([300, 0, 0, 0] * 2, []), ([0, 0, 300, 0, 0], ["unsteady_window"])]
)
def test_workers_that_deliver_in_bursts_are_input_bound(tmp_path, loads, also):
    trace = steps([50] * len(loads), loads, lambda trace: trace.range(WORKERS))
    summary = trace.summary(tmp_path)
    assert codes(summary) == ["input_bound", *also]
    assert "Raise num_workers" in only(summary, "input_bound")["advice"]


@pytest.mark.parametrize(
    ("workers", "cores", "iterable", "advised"),
    [
        (0, 64, False, "Pass num_workers=4, persistent_workers=True to the DataLoader."),
        (2, 64, False, "Pass num_workers=9,"),
        (0, 2, False, "num_workers=2, persistent_workers=True to the DataLoader. 2 cores may not"),
        (8, 8, False, "With 8 cores, more workers help only if"),
        (0, 64, True, "get_worker_info()"),
    ],
)
def test_loading_advice_fits_the_settings(tmp_path, workers, cores, iterable, advised):
    loader = LoaderMeta(
        batch_size=8,
        num_workers=workers,
        pin_memory=False,
        persistent_workers=False,
        prefetch_factor=None,
        iterable=iterable,
    )
    trace = steps([50] * 5, [145] * 5, lambda t: t.range(WORKERS) if workers else t.data())
    summary = as_run(trace, tmp_path, cpu_count=cores, loaders=[loader])
    assert advised in only(summary, "input_bound")["advice"]


@pytest.mark.parametrize(("unrecorded_ms", "expected"), [(60, []), (20, ["profiler_overhead"])])
def test_few_events_are_blamed_only_for_a_gross_slowdown(tmp_path, unrecorded_ms, expected):
    summary = as_run(steps([100] * 5), tmp_path, unrecorded_step_ns=[unrecorded_ms * 10**6])
    assert codes(summary) == expected
