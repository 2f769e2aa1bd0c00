import collections
import itertools
import threading
import time

import pytest
import torch
from torch import nn

from tests.timing.planted import Calls, slow_to_copy
from tracekit import Example, UsageError, throughput


def test_warmup_and_copying_are_outside_the_clock(fake):
    costs = [10**6, 10**6, 100, 200, 300, 400]
    model = Calls(lambda _, x: fake.launch(costs.pop(0)) or x.add_(1))
    data = throughput(model, slow_to_copy(fake, torch.ones(2)), iterations=4, warmup=2).to_dict()
    assert data["latency_ns"] == {"mean": 250, "p50": 250, "p95": 385, "p99": 397, "stdev": 129}
    assert (data["threads"], data["iterations"], data["total_ns"]) == (1, 4, 1000)
    assert (data["per_second"], data["samples_per_second"]) == (4e6, 8e6)


def test_iterations_are_the_total_and_warmup_is_for_each_thread():
    callers = []
    model = Calls(lambda _, x: callers.append(threading.get_ident()))
    result = throughput(model, torch.ones(1), threads=3, iterations=10, warmup=2)
    assert result.iterations == 10 == len(callers) - 6
    assert list(collections.Counter(callers[:6]).values()) == [2, 2, 2]
    assert set(callers[6:]) == set(callers[:6])
    assert threading.get_ident() not in callers


def test_the_threads_call_at_the_same_time():
    meeting = threading.Barrier(3)
    model = Calls(lambda _: meeting.wait(timeout=60))
    assert throughput(model, threads=3, iterations=3, warmup=1).iterations == 3


@pytest.mark.parametrize("warmup", [0, 1, 3])
def test_the_pool_is_drawn_evenly_and_an_in_place_model_always_gets_fresh_values(warmup):
    seen = []
    model = Calls(lambda _, x, *, step: seen.append(x.item()) or x.add_(step))
    pool = [Example(torch.tensor(value), step=100) for value in (1, 2, 3)]
    throughput(model, *pool, threads=2, iterations=9, warmup=warmup)
    assert collections.Counter(seen[2 * warmup :]) == {1: 3, 2: 3, 3: 3}
    assert [example.args[0].item() for example in pool] == [1, 2, 3]


def test_an_input_that_is_only_read_is_not_copied_for_each_call():
    seen, x = [], torch.ones(3)
    throughput(Calls(lambda _, x: seen.append(x)), x, iterations=20, warmup=1)
    assert len({tensor.data_ptr() for tensor in seen[1:]} - {x.data_ptr()}) == 1


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (torch.enable_grad, (True, False, torch.float32)),
        (torch.no_grad, (False, False, torch.float32)),
        (torch.inference_mode, (False, True, torch.float32)),
        (lambda: torch.autocast("cpu", torch.float16), (True, False, torch.float16)),
    ],
)
def test_the_callers_modes_reach_the_workers(mode, expected):
    seen = set()

    def forward(model, x):
        assert not model.training
        seen.add((torch.is_grad_enabled(), torch.is_inference_mode_enabled(), (x @ x).dtype))

    with mode():
        throughput(Calls(forward), torch.ones(2, 2), threads=2, iterations=4)
    assert seen == {expected}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "convert",
    [
        torch.jit.script,
        lambda model: torch.jit.trace(model, torch.ones(1, 2)),
        lambda model: torch.jit.freeze(torch.jit.script(model.eval())),
    ],
)
def test_torchscript(convert):
    result = throughput(convert(nn.Linear(2, 2)), torch.ones(1, 2), threads=2, iterations=6)
    assert result.iterations == 6
    assert result.setup.model == "Linear"


def test_an_exported_model_whose_mode_is_fixed():
    x = torch.ones(1, 2)
    model = torch.export.export(nn.Linear(2, 2), (x,)).module()
    assert throughput(model, x, iterations=2).iterations == 2


@pytest.mark.parametrize("failing_call", [0, 20])
def test_an_exception_in_a_worker_stops_the_rest_and_is_raised(failing_call):
    calls = itertools.count()

    def forward(model):
        number = next(calls)
        if number == failing_call:
            raise KeyError("planted")
        time.sleep(0.01)  # lets go of the interpreter, as an operator does

    before = threading.active_count()
    with pytest.raises(KeyError, match="planted"):
        throughput(Calls(forward), threads=3, iterations=5000, warmup=2)
    assert next(calls) < 1000
    assert threading.active_count() <= before


@pytest.mark.parametrize("options", [{"threads": 0}, {"threads": 4, "iterations": 3}])
def test_bad_counts(options):
    with pytest.raises(UsageError, match="threads"):
        throughput(nn.ReLU(), torch.ones(1), **options)
