"""No measurement leaves the model changed."""

import random

import numpy as np
import pytest
import torch
from torch import nn

from tracekit import bench, measure, throughput


class Restless(nn.Module):
    """Changes all that a forward pass can."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(4, 4, max_norm=0.1)
        self.norm = nn.BatchNorm1d(4)
        self.frozen = nn.BatchNorm1d(4).eval().requires_grad_(False)
        self.dropout = nn.Dropout()
        self.register_buffer("cache", torch.zeros(1))
        self.register_buffer("unset", torch.tensor([torch.nan]).expand(3))
        self.cached = 1
        self.fails = False

    def forward(self, tokens):
        self.cached += 1
        self.cache = torch.zeros(self.cached)
        noise = random.random() + np.random.rand() + torch.rand(1)
        output = self.dropout(self.frozen(self.norm(self.table(tokens)))) * noise
        if self.fails:
            raise KeyError("planted")
        return output


def state(model):
    def tensor(value):
        return None if value is None else (id(value), value.requires_grad, value.tolist())

    return {
        "weights": [tensor(p) for p in model.parameters()],
        "buffers": [repr(b) for b in model.buffers()],
        "gradients": [tensor(p.grad) for p in model.parameters()],
        "modes": [m.training for m in model.modules()],
        "hooks": [len(m._forward_hooks) + len(m._forward_pre_hooks) for m in model.modules()],
        "cached": getattr(model, "cached", None),
        "random": (random.getstate(), np.random.get_state()[2], torch.get_rng_state().tolist()),
    }


def train_step(model, x):
    optimizer = torch.optim.SGD(model.parameters(), lr=1)

    def step():
        optimizer.zero_grad(set_to_none=False)
        model.eval()(x).square().sum().backward()
        optimizer.step()

    return step


MEASUREMENTS = {
    "bench": lambda model, x: bench(model, x, iterations=2, layers=True),
    "inference": lambda model, x: bench(model, x, iterations=2, inference=True),
    "throughput": lambda model, x: throughput(model, x, iterations=2),
    "serving": lambda model, x: torch.inference_mode()(throughput)(model, x, iterations=2),
    "measure": lambda model, x: measure(train_step(model, x), iterations=1),
}


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("name", MEASUREMENTS)
def test_nothing_is_changed(name, fails):
    model = Restless()
    model.fails = fails
    model.norm.weight.grad = torch.full((4,), 3.0)
    before = state(model)
    if fails:
        with pytest.raises(KeyError):
            MEASUREMENTS[name](model, torch.arange(4))
    else:
        MEASUREMENTS[name](model, torch.arange(4))
    assert state(model) == before
    model.fails = False
    model(torch.arange(4)).sum().backward()  # nothing became an inference tensor


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", MEASUREMENTS)
def test_a_torchscript_module_is_not_changed(name):
    model = torch.jit.script(nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)))
    x = torch.randn(4, 2)
    before = state(model)
    MEASUREMENTS[name](model, x)
    assert state(model) == before


def test_a_graph_that_awaits_backward_survives():
    model, x = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)), torch.randn(4, 2)
    loss = model(x).square().sum()
    expected = torch.autograd.grad(loss, model[0].weight, retain_graph=True)[0]
    bench(model, x, iterations=2, layers=True)
    loss.backward()
    assert torch.equal(model[0].weight.grad, expected)


GLOBAL_MODEL = nn.BatchNorm1d(2)


class Trainer:
    def __init__(self):
        self.parts = {"scale": [torch.ones(2, requires_grad=True)]}
        self.optimizer = torch.optim.SGD(self.parts["scale"], lr=1, momentum=0.5)
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, 1)

    def loss(self):
        return GLOBAL_MODEL(torch.randn(4, 2) * self.parts["scale"][0]).exp().sum()

    def step(self):
        self.loss().backward()
        self.optimizer.step()
        self.scheduler.step()


@pytest.mark.parametrize("earlier_steps", [0, 1])
def test_measure_restores_what_the_function_reaches(earlier_steps):
    trainer = Trainer()
    for _ in range(earlier_steps):
        trainer.step()

    def everything():
        return repr([trainer.parts, trainer.optimizer.state_dict(), trainer.scheduler.state_dict()])

    before = everything(), state(GLOBAL_MODEL)
    assert measure(trainer.step, iterations=1).total_ns > 0
    assert (everything(), state(GLOBAL_MODEL)) == before
