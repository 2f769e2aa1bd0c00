"""The measurements that go through the real profiler."""

import collections
import json

import pytest
import torch
from torch import nn

from tests.timing.planted import Calls
from tracekit import Schedule, TracekitError, bench, load, measure, record, throughput
from tracekit.events import MODULE_PREFIX
from tracekit.store.sources import find_sources, read_source


def test_a_function_that_does_nothing_costs_exactly_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    costs = measure(lambda: None)
    assert (costs.total_ns, costs.ops) == (0, [])
    assert not list(tmp_path.iterdir())


def test_measure_takes_a_module_and_its_inputs():
    model, x = nn.BatchNorm1d(2), torch.randn(4, 2)
    for costs in (measure(model, x, iterations=1), measure(model, input=x, iterations=1)):
        assert (costs[-1].name, costs[-1].module) == ("aten::batch_norm", "BatchNorm1d")
        assert len(costs) == len(costs.ops)
    assert model.num_batches_tracked == 0
    measure(torch.Tensor.zero_, x, iterations=1)
    assert x.all()
    with pytest.raises(TracekitError, match="use find"):
        costs["aten::batch_norm"]


def test_measure_lists_outermost_operators_in_program_order():
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), torch.ones(2, 4)
    calls = []
    costs = measure(lambda: calls.append(model(x).sum()), iterations=3, warmup=4)
    assert [(op.index, op.name, op.module) for op in costs.ops] == [
        (0, "aten::linear", "Sequential.0"),
        (1, "aten::tanh", "Sequential.1"),
        (2, "aten::sum", None),
    ]
    assert costs.total_ns >= sum(op.time_ns for op in costs.ops) > 0
    assert (len(calls), costs.to_dict()["steps"]) == (7, 3)
    assert json.loads(json.dumps(costs.to_dict(stages=2))) == costs.to_dict(stages=2)


def test_bench_records_in_a_pass_of_its_own(tmp_path):
    profiled = []

    def forward(model, x):
        profiled.append(torch.autograd._profiler_enabled())
        return model.layer(x)

    model = Calls(forward, layer=nn.Linear(2, 2))
    result = bench(model, torch.ones(1, 2), iterations=3, warmup=1, layers=True, output=tmp_path)
    assert profiled[:4] == [False] * 4
    (rank,) = load(tmp_path).summary().to_dict()["ranks"]
    layer = next(row for row in rank["modules"] if row["path"] == result.layers[0].path)
    assert layer["calls"] == len(rank["steps"]) == 5
    assert layer["backward"]["cpu_ns"] > 0


@pytest.mark.parametrize("measurement", [bench, throughput])
def test_an_existing_run_is_refused_before_anything_runs(measurement, tmp_path):
    calls = []
    model, x = Calls(lambda _, x: calls.append(1) or x + 1), torch.ones(1)
    measurement(model, x, iterations=1, output=tmp_path)
    calls.clear()
    with pytest.raises(TracekitError, match="already exists"):
        measurement(model, x, iterations=1, output=tmp_path)
    assert not calls
    measurement(model, x, iterations=1, output=tmp_path, force=True)
    assert calls


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("convert", [lambda model: model, torch.jit.script])
def test_a_throughput_run_has_exactly_the_timed_calls_on_a_track_for_each_worker(convert, tmp_path):
    model = convert(nn.Sequential(nn.ReLU(inplace=True)))
    result = throughput(model, -torch.ones(4), threads=3, iterations=20, output=tmp_path)
    (events,) = read_source(find_sources([tmp_path])[0])
    for name in ("aten::relu_", f"{MODULE_PREFIX}Sequential"):
        by_track = collections.Counter(events.track[events.named(name.__eq__)].tolist())
        assert (len(by_track), by_track.total()) == (3, 20)
    assert "aten::clone" not in events.names
    assert load(tmp_path).summary().to_dict()["ranks"][0]["steps"] == []
    assert [warning.code for warning in result.warnings] == ["profiled"]


def test_peak_memory_is_the_model_and_what_a_pass_holds_at_once():
    def forward(model, x):
        for _ in range(3):
            torch.empty(1 << 20, dtype=torch.uint8)
        return x

    model, x = Calls(forward, layer=nn.Linear(100, 10, bias=False)), torch.ones(250)
    for _ in range(2):  # an earlier recording leaves nothing behind
        assert bench(model, x, inference=True).peak_bytes == 4000 + 1000 + (1 << 20)


def test_peak_memory_is_unknown_under_another_profiler():
    with torch.profiler.profile():
        assert bench(nn.ReLU(), torch.ones(1), iterations=1).peak_bytes is None


def test_bench_inside_a_recording_that_is_still_waiting(tmp_path):
    with record(schedule=Schedule(wait=1, warmup=0, active=1), output=tmp_path) as recording:
        assert bench(nn.ReLU(), torch.ones(1), iterations=1).peak_bytes is None
        recording.step()
        recording.step()
