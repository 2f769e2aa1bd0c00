import collections
import dataclasses
import gc

import pytest
import torch
from torch import nn

from tests.timing.planted import Calls, Planted, slow_to_copy
from tracekit import Example, TracekitError, UsageError, bench

ONCE = {"iterations": 1, "warmup": 0}


def times(result):
    return [(each["forward_ns"], each["backward_ns"]) for each in result.to_dict()["iterations"]]


def test_forward_and_backward_are_timed_apart_with_the_gradient_to_the_input(fake):
    model = nn.Sequential(Planted(fake, 100, 20, 3), Planted(fake, 1000, 400, 50))
    assert times(bench(model, torch.ones(4), iterations=3)) == [(1100, 473)] * 3


def test_integer_inputs_get_no_gradient(fake):
    result = bench(Planted(fake, 100, 20, 3), torch.ones(4, dtype=torch.int64), **ONCE)
    assert times(result) == [(100, 3)]


def test_warmup_copying_and_reporting_are_outside_the_clock(fake):
    cold = [10**6, 10**6]

    def forward(model, x):
        fake.launch(cold.pop() if cold else 0)
        return model.layer(x)

    seen = []
    result = bench(
        Calls(forward, layer=Planted(fake, 100, 20, 3)),
        slow_to_copy(fake, torch.ones(4)),
        iterations=2,
        warmup=2,
        on_iteration=lambda number, _: (seen.append(number), fake.launch(10**7)),
    )
    assert times(result) == [(100, 23)] * 2
    assert seen == [1, 2]


def test_statistics(fake):
    costs = [100, 200, 300, 400, 2000]

    def forward(model, x):
        fake.launch(costs.pop(0) if costs else 0)
        return x

    data = bench(Calls(forward), torch.ones(6), iterations=5, warmup=0, inference=True).to_dict()
    assert data["forward_ns"] == {"mean": 600, "p50": 300, "p95": 1680, "p99": 1936, "stdev": 791}
    assert data["backward_ns"] is None
    assert data["samples_per_second"] == 1e7
    assert [warning["code"] for warning in data["warnings"]] == ["noisy"]


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("callers_mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_the_mode_follows_the_option_and_not_the_caller(inference, callers_mode):
    seen = set()

    def forward(model, x):
        seen.add((model.training, torch.is_grad_enabled()))
        return model.layer(x)

    model = Calls(forward, layer=nn.Linear(2, 2)).train(inference)
    with callers_mode():
        result = bench(model, torch.ones(1, 2), inference=inference, **ONCE)
    assert seen == {(not inference, not inference)}
    assert (result.backward_ns is None) == inference


Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Box:
    content: torch.Tensor


def test_nested_inputs_and_outputs(fake):
    def forward(model, pair, *, extras, scale):
        assert scale == 3
        assert pair.left is pair.right
        boxed = Box(model.b(extras["boxes"][0].content))
        return {"first": (model.a(pair.left), None), "second": boxed, "count": torch.tensor(1)}

    model = Calls(forward, a=Planted(fake, 1, 10), b=Planted(fake, 2, 200))
    x = torch.ones(2)
    result = bench(model, Pair(x, x), extras={"boxes": [Box(torch.ones(2))]}, scale=3, **ONCE)
    assert times(result) == [(3, 210)]


def test_backward_starts_from_an_object_that_holds_the_outputs(fake):
    def forward(model, x):
        return {"policy": torch.distributions.Normal(model.layer(x), 1.0)}

    model = Calls(forward, layer=Planted(fake, 100, 20, 3))
    assert times(bench(model, torch.ones(2), **ONCE)) == [(100, 23)]


@pytest.mark.parametrize("hidden", [-torch.inf, torch.finfo().min])
def test_an_attention_mask_gets_no_gradient(hidden):
    seen = set()
    model = Calls(lambda _, x, mask: seen.add((x.requires_grad, mask.requires_grad)) or x + mask)
    bench(model, torch.ones(2), mask=torch.tensor([0, hidden]), **ONCE)
    assert seen == {(True, False)}


def test_an_input_that_cannot_have_a_gradient_gets_none(fake):
    def forward(model, x, weight):
        return nn.functional.cross_entropy(model.layer(x), torch.tensor([1]), weight=weight)

    model = Calls(forward, layer=Planted(fake, 100, 20, 3))
    result = bench(model, torch.ones(1, 2), torch.ones(2), layers=True, **ONCE)
    assert times(result) == [(100, 23)]
    (warning,) = result.warnings
    assert warning.code == "no_input_grad" and "1 of its 2" in warning.message


def test_the_batch_of_a_packed_input_is_its_sequences():
    packed = nn.utils.rnn.pack_sequence([torch.ones(3, 4), torch.ones(2, 4)])
    assert bench(nn.RNN(4, 4), packed, **ONCE).to_dict()["batch_size"] == 2


def test_an_option_of_the_command_is_not_taken_for_an_input():
    with pytest.raises(UsageError, match="move the model"):
        bench(nn.ReLU(), torch.ones(1), device="cpu")


def test_the_result_has_every_format():
    result = bench(nn.Linear(3, 2), torch.ones(1, 3), **ONCE)
    assert result.parameters == result.to_dict()["parameters"] == 8
    assert result.to_text() == f"{result}\n"
    assert "| forward |" in result.to_markdown()


def test_an_example_carries_keywords_that_are_also_options():
    seen = set()
    model = Calls(lambda _, x, warmup: seen.add(warmup) or x)
    bench(model, Example(torch.ones(1), warmup="mine"), **ONCE)
    assert seen == {"mine"}


def test_every_pass_starts_from_the_same_input_and_no_gradient():
    seen = set()

    def forward(model, x):
        seen.add((x.item(), model.layer.weight.grad, gc.isenabled()))
        return model.layer(x.add_(1))

    x = torch.zeros(1)
    bench(Calls(forward, layer=nn.Linear(1, 1)), x, iterations=3)
    assert {(value, gradient) for value, gradient, _ in seen} == {(0, None)}
    assert (0, None, False) in seen and gc.isenabled()
    assert x.item() == 0 and not x.requires_grad


def test_an_output_without_a_gradient_has_no_backward():
    result = bench(Calls(lambda _, x: x.argmax()), torch.ones(3), **ONCE)
    assert result.iterations[0].backward_ns is None
    assert "no output needs a gradient" in str(result)


@pytest.mark.parametrize(("backend", "enabled"), [("native", False), ("vendor", True)])
def test_the_backend_is_switched_and_switched_back(backend, enabled, monkeypatch):
    def switches():
        return torch.backends.mkldnn.enabled, torch.backends.cudnn.enabled

    monkeypatch.setattr(torch.backends.mkldnn, "enabled", not enabled)
    before, seen = switches(), set()
    bench(Calls(lambda _, x: seen.add(switches()) or x), torch.ones(1), backend=backend, **ONCE)
    assert seen == {(enabled, enabled)}
    assert switches() == before


def test_compile_times_the_compiled_model(fake, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda model: Planted(fake, 7, 5))
    result = bench(Planted(fake, 100, 20), torch.ones(1), compile=True, layers=True, **ONCE)
    assert times(result) == [(7, 5)]
    assert result.layers[0].forward_ns == 100


@pytest.mark.parametrize(
    "options", [{"iterations": 0}, {"iterations": 1.5}, {"warmup": -1}, {"backend": "fast"}]
)
def test_bad_options(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        bench(nn.ReLU(), torch.ones(1), **options)


@pytest.mark.parametrize(
    ("model", "inputs", "message"),
    [
        (torch.relu, [torch.ones(1)], "tracekit.measure"),
        ("alexnet", [], "only the command"),
        (nn.LazyLinear(2), [torch.ones(1)], "call it once"),
        (nn.Linear(1, 1, device="meta"), [torch.ones(1)], "meta device"),
        (nn.ReLU(), [Example(), torch.ones(1)], "inside an Example"),
        (nn.ReLU(), [Example(), Example()], "one Example"),
    ],
)
def test_what_cannot_be_timed(model, inputs, message):
    with pytest.raises(TracekitError, match=message):
        bench(model, *inputs)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_queued_device_work_is_waited_for():
    def forward(model, x):
        torch.cuda._sleep(10**8)
        return x * 2

    idle = []
    result = bench(
        Calls(forward),
        torch.ones(1 << 20, device="cuda"),
        on_iteration=lambda *_: idle.append(torch.cuda.current_stream().query()),
        **ONCE,
    )
    assert idle == [True]
    assert result.peak_bytes >= 8 << 20
