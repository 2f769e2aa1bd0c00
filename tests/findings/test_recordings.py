"""Each CPU finding on a real recording. Faults are large, so that a busy machine cannot hide them,
and a healthy twin is held only to the absence of its own finding."""

import itertools
import time

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

import tracekit
from tests.findings.support import codes, only

SCHEDULE = tracekit.Schedule(wait=3, warmup=1, active=5)
WORK = 0.04  # seconds of a step that sleeps, and so takes as long on any machine


@pytest.fixture
def summary(tmp_path):
    numbers = itertools.count()

    def record(step, **options):
        output = tmp_path / f"run-{next(numbers)}"
        run = tracekit.profile(step, schedule=SCHEDULE, output=output, **options)
        return run.summary().to_dict()

    return record


def source_of(function):
    return f"test_recordings.py:{function.__code__.co_firstlineno}, {function.__name__}"


class Files(Dataset):
    def __init__(self, seconds):
        self.seconds = seconds

    def __len__(self):
        return 100

    def __getitem__(self, index):
        if self.seconds:
            time.sleep(self.seconds)
        return index


def loading(seconds):
    batches = iter(DataLoader(Files(seconds)))
    return lambda: (next(batches), time.sleep(WORK))


def test_input_bound(summary):
    finding = only(summary(loading(0.05), stack=True), "input_bound")
    assert finding["cost_ns"] >= 0.05e9
    assert "num_workers=0" in finding["message"]
    assert finding["source_line"].endswith(source_of(Files.__getitem__))
    assert "input_bound" not in codes(summary(loading(0)))


def test_too_few_workers_are_input_bound(summary):
    batches = iter(DataLoader(Files(0.08), num_workers=1, persistent_workers=True))
    finding = only(summary(lambda: (next(batches), time.sleep(0.01))), "input_bound")
    assert "num_workers=1" in finding["message"]


class Block(nn.Module):
    def __init__(self, fault=None):
        super().__init__()
        self.linear = nn.Linear(16, 16)
        self.fault = fault

    def forward(self, x):
        if self.fault:
            self.fault()
        return self.linear(x)


def nap():
    time.sleep(WORK)


def sort():
    torch.rand(300_000).sort()


def training(model, x):
    return lambda: model(x).sum().backward()


@pytest.mark.parametrize(("fault", "evidence"), [(nap, "outside any"), (sort, "aten::sort")])
def test_module_outlier(summary, fault, evidence):
    model = nn.Sequential(Block(), Block(), Block(), Block(fault))
    finding = only(summary(training(model, torch.ones(4, 16)), stack=True), "module_outlier")
    assert finding["module"] == "Sequential.3"
    assert evidence in finding["message"]
    assert finding["source_line"].endswith(source_of(fault))


def test_equal_blocks_have_no_outlier(summary):
    model = nn.Sequential(*(Block(lambda: time.sleep(0.01)) for _ in range(4)))
    assert "module_outlier" not in codes(summary(training(model, torch.ones(4, 16))))


@pytest.mark.parametrize("shapes", [False, True])
def test_a_sibling_with_larger_inputs_is_no_outlier(summary, shapes):
    a, b, large, c, d = (nn.Conv2d(16, 16, 3, padding=1) for _ in range(5))
    model = nn.Sequential(a, b, nn.Upsample(scale_factor=8), large, nn.MaxPool2d(8), c, d)
    step = training(model, torch.ones(4, 16, 8, 8))
    assert "module_outlier" not in codes(summary(step, shapes=shapes))


class Product(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))
        self.matrix = torch.ones(size, size)

    def forward(self, x):
        return x + self.scale * (self.matrix @ self.matrix).sum()


def test_in_a_stack_the_same_operators_may_not_be_slower(summary):
    model = nn.Sequential(Product(8), Product(8), Product(700), Product(8))
    finding = only(summary(lambda: model(torch.ones(1))), "module_outlier")
    assert finding["module"] == "Sequential.2"
    assert "aten::matmul" in finding["message"]
    assert "--shapes" in finding["advice"]


def test_unfused_optimizer(summary):
    def stepping(**options):
        model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(20)))
        model(torch.ones(8)).sum().backward()
        return torch.optim.AdamW(model.parameters(), **options).step

    finding = only(summary(stepping(foreach=False)), "unfused_optimizer")
    assert finding["advice"] == "Pass fused=True to torch.optim.AdamW, in place of foreach=False."
    assert "unfused_optimizer" not in codes(summary(stepping(fused=True)))


def sleeping(seconds):
    """The wait and warm-up steps come first."""
    times = itertools.chain([0] * 4, seconds, itertools.repeat(0))
    return lambda: time.sleep(next(times))


def test_unsteady_window(summary):
    finding = only(summary(sleeping([0.01, 0.01, 0.6, 0.01, 0.01])), "unsteady_window")
    assert "(step 6)" in finding["message"]
    assert "unsteady_window" not in codes(summary(sleeping([0.1] * 5)))


def test_profiler_overhead(summary):
    def add(a, b):
        return a + b

    def tiny_calls():
        for number in range(10_000):
            add(number, 1)

    assert "without --stack" in only(summary(tiny_calls, stack=True), "profiler_overhead")["advice"]
    assert "profiler_overhead" not in codes(summary(nap, stack=True))


class Gate(nn.Module):
    def __init__(self, breaks):
        super().__init__()
        self.breaks = breaks

    def forward(self, x):
        x = x.sin()
        if self.breaks:
            time.sleep(0.02)  # which no graph can hold
        return x.cos()


@pytest.fixture
def compiled():
    torch.compiler.reset()
    yield lambda model: torch.compile(model, backend="eager", dynamic=False)
    torch.compiler.reset()


@pytest.mark.filterwarnings("ignore:Dynamo does not know how to trace")
def test_graph_breaks(summary, compiled):
    x = torch.ones(4)
    broken, whole = compiled(Gate(breaks=True)), compiled(Gate(breaks=False))
    assert only(summary(lambda: broken(x)), "graph_breaks")["module"] == "Gate"
    assert not {"graph_breaks", "compilation"} & set(codes(summary(lambda: whole(x))))


def test_compilation(summary, compiled):
    model, sizes = compiled(Gate(breaks=False)), itertools.chain([4] * 6, itertools.repeat(5))
    found = summary(lambda: model(torch.ones(next(sizes))))
    assert "in 1 of 5 steps" in only(found, "compilation")["message"]
    assert "unsteady_window" not in codes(found)
