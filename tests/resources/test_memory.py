"""Memory in real recordings on the CPU, to the byte."""

import csv
import weakref
from collections import Counter

import pytest
import torch
from torch import nn

import tracekit
from tests.resources.recordings import STEPS, by_path, rank_of, record
from tests.support.summaries import assert_sums

PLANTED = 12_345_679
WIDTH, BATCH = 64, 32
ACTIVATION = BATCH * WIDTH * 4
PARAMETERS = (WIDTH + 1) * WIDTH * 4


class Scratch(nn.Module):
    def __init__(self, byte_count):
        super().__init__()
        self.byte_count = byte_count

    def forward(self, x):
        torch.empty(self.byte_count, dtype=torch.uint8)
        return x


class Block(nn.Module):
    def __init__(self, byte_count):
        super().__init__()
        self.linear, self.act, self.scratch = (
            nn.Linear(WIDTH, WIDTH),
            nn.Tanh(),
            Scratch(byte_count),
        )

    def forward(self, x):
        return self.scratch(self.act(self.linear(x)))


def training(planted=PLANTED):
    model = nn.Sequential(*(Block(planted if index == 2 else 1) for index in range(4)))
    optimizer, x = torch.optim.Adam(model.parameters()), torch.randn(BATCH, WIDTH)

    def step():
        loss = model(x).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return model, step


def held(memory, prefix="Sequential"):
    """By kind, for the model alone: other tests leave tensors in this process."""
    kinds = Counter()
    for holder in memory["at_peak"]:
        if (holder["module"] or "").startswith(prefix):
            kinds[holder["kind"]] += holder["bytes"]
    return kinds


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return record(training()[1], tmp_path_factory.mktemp("planted"), memory=True)


def test_a_planted_allocation_is_found_in_its_module_to_the_byte(run):
    memory = rank_of(run)["memory"]
    module = "Sequential.2.scratch"
    assert {"module": module, "kind": "temporaries", "bytes": PLANTED} in memory["at_peak"]
    assert (memory["peak_module"], memory["peak_phase"]) == (module, "forward")
    assert by_path(memory["modules"])[module] == {
        "path": module,
        "allocated_bytes": STEPS * PLANTED,
        "self_allocated_bytes": STEPS * PLANTED,
        "kept_bytes": 0,
        "peak_bytes": PLANTED,
    }


def test_the_peak_is_divided_among_its_holders_largest_first(run):
    rank = rank_of(run)
    sizes = [holder["bytes"] for holder in rank["memory"]["at_peak"]]
    assert sum(sizes) == rank["memory"]["peak_bytes"]
    assert sizes == sorted(sizes, reverse=True)
    assert held(rank["memory"]) == {
        "parameters": 4 * PARAMETERS,
        "gradients": 4 * PARAMETERS,
        "optimizer_state": 4 * (2 * PARAMETERS + 2 * 4),  # two moments, and a count of steps
        "activations": 3 * ACTIVATION,
        "temporaries": PLANTED,
    }
    assert not [op for op in rank["ops"] if op["name"].startswith("tracekit::")]
    assert_sums(rank)


def test_forward_keeps_what_autograd_saves(run):
    modules = by_path(rank_of(run)["memory"]["modules"])
    assert modules["Sequential.1.act"]["kept_bytes"] == STEPS * ACTIVATION
    assert modules["Sequential.1.linear"]["kept_bytes"] == 0  # tanh needs only its own output
    assert modules["Sequential"]["kept_bytes"] == STEPS * 4 * ACTIVATION


def test_the_tables_set_the_planted_block_apart(run):
    text = run.summary(by="memory").to_text()
    assert "in forward of Sequential.2.scratch" in text
    assert "0-1,3 ×3" in text
    assert "Memory  peak" in run.summary().to_text()
    rows = list(csv.DictReader(run.summary(by="memory", sort="self").to_csv().splitlines()))
    assert int(rows[0]["peak_bytes"]) == rank_of(run)["memory"]["peak_bytes"]
    assert (rows[1]["path"], rows[1]["temporaries_bytes"]) == ("Sequential.2.scratch", str(PLANTED))


def test_an_export_reads_back_with_the_same_memory(run, tmp_path):
    run.export(tmp_path / "trace.json.gz")
    assert rank_of(tracekit.load(tmp_path / "trace.json.gz"))["memory"] == rank_of(run)["memory"]


def test_gradients_from_before_the_window_are_not_counted_once_released(tmp_path):
    model, train = training(planted=1)

    def step():
        train()
        torch.empty(PLANTED, dtype=torch.uint8)

    schedule = tracekit.Schedule(wait=1, warmup=1, active=2, repeat=2)
    memory = rank_of(record(step, tmp_path, memory=True, schedule=schedule))["memory"]
    assert held(memory)["gradients"] == sum(p.grad.nbytes for p in model.parameters())
    assert held(memory)["parameters"] == 4 * PARAMETERS
    assert memory["peak_bytes"] == memory["before_window_bytes"] + PLANTED


def test_what_is_made_inside_the_window_is_known_by_its_end(tmp_path):
    with tracekit.record(whole=True, memory=True, output=tmp_path / "run") as recording:
        _, step = training()
        step()
        step()
    kinds = held(rank_of(recording.run)["memory"])
    assert kinds["parameters"] == kinds["gradients"] == 4 * PARAMETERS
    assert kinds["optimizer_state"] == 4 * (2 * PARAMETERS + 2 * 4)


def test_shared_memory_counts_once_and_odd_tensors_do_no_harm(tmp_path):
    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
            self.second.weight = self.first.weight
            self.unused = nn.LazyLinear(4)
            self.register_buffer("table", torch.zeros(100))

        def forward(self, x):
            return self.second(self.first(x))

    class Opaque(torch.Tensor):
        @classmethod
        def __torch_function__(cls, *_, **__):
            return NotImplemented

    model, x = Tied(), torch.randn(BATCH, WIDTH)
    odd = [
        torch.empty(10**12, device="meta"),
        torch.eye(3).to_sparse(),
        torch.empty(0),
        torch.zeros(3).as_subclass(Opaque),
        torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=torch.jagged),
        nn.Linear.__new__(nn.Linear),
    ]
    memory = rank_of(record(lambda: model(x), tmp_path, memory=True))["memory"]
    kinds = held(memory, "Tied")
    assert (kinds["parameters"], kinds["other"]) == (WIDTH * WIDTH * 4, 400)
    assert memory["peak_bytes"] < odd[0].nbytes


def test_the_census_keeps_nothing_alive(tmp_path):
    tensors = [torch.zeros(1000)]
    storage = weakref.ref(tensors[0].untyped_storage())
    with tracekit.record(whole=True, memory=True, output=tmp_path / "run"):
        assert storage() is not None
        tensors.clear()
        assert storage() is None


def test_torchs_own_trace_says_that_earlier_memory_is_unknown(tmp_path):
    _, step = training()
    step()
    with torch.profiler.profile(profile_memory=True, with_stack=True) as profiler:
        step()
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    run = tracekit.load(tmp_path / "trace.json")
    memory = rank_of(run)["memory"]
    assert memory["at_peak"][0] == {"module": "Scratch_2", "kind": "temporaries", "bytes": PLANTED}
    assert (memory["peak_bytes"], memory["before_window_bytes"]) == (PLANTED + 3 * ACTIVATION, None)
    assert "peak at least" in run.summary().to_text()
    assert "before the window" in run.summary(by="memory").to_text()


def test_a_tied_parameter_is_held_by_the_first_of_its_modules(tmp_path):
    last, first = nn.Linear(WIDTH, WIDTH, bias=False), nn.Linear(WIDTH, WIDTH, bias=False)
    last.weight = first.weight
    model, x = nn.Sequential(first, last), torch.randn(BATCH, WIDTH)
    memory = rank_of(record(lambda: model(x), tmp_path, memory=True))["memory"]
    holders = [each for each in memory["at_peak"] if each["kind"] == "parameters"]
    assert {each["module"]: each["bytes"] for each in holders if each["module"]} == {
        "Sequential.0": WIDTH * WIDTH * 4
    }
