"""TorchScript, which differentiates a whole graph with one node once it has run a few times."""

from itertools import pairwise

import pytest
import torch
from torch import nn

import tracekit
from tests.support.summaries import assert_sums, modules_of, nonzero


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("alone", [False, True])
def test_backward_of_a_scripted_module_is_its_own(tmp_path, alone):
    scripted = torch.jit.script(nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2)))
    model = nn.Sequential(scripted) if alone else nn.Sequential(nn.Flatten(), scripted, nn.Tanh())
    x, gradient = torch.randn(3, 4), torch.ones(3, 2)
    run = tracekit.profile(
        lambda: model(x).backward(gradient),
        schedule=tracekit.Schedule(wait=4, warmup=1, active=2),
        output=tmp_path / "run",
    )
    (rank,) = run.summary().to_dict()["ranks"]
    assert_sums(rank)
    events = run.events()
    nodes = [
        (name, start)
        for name, start in zip(events["name"], events["start_ns"], strict=True)
        if "evaluate_function" in name
    ]
    until_next = [b - a for (name, a), (_, b) in pairwise(nodes) if "torch::jit" in name]
    assert len(until_next) == 2
    own = modules_of(rank)["Sequential.0" if alone else "Sequential.1"]
    assert own["backward"]["cpu_ns"] == sum(until_next)
    assert "no_forward_op" not in nonzero(rank["unattributed"], "cpu")
