"""Records compiled models: `python compiled_program.py FOLDER CASE...`.

The cases share their kernels, so that the C++ compiler runs only a few times.
"""

import json
import sys
from pathlib import Path

import torch
from torch import nn
from torch._dynamo.utils import counters

import tracekit
from tracekit.capture import torch_private

WIDTH = 128


class Block(nn.Module):
    def __init__(self, repeats=1):
        super().__init__()
        self.linear, self.act, self.repeats = (
            nn.Linear(WIDTH, WIDTH, bias=False),
            nn.Tanh(),
            repeats,
        )

    def forward(self, x):
        for _ in range(self.repeats):
            x = self.act(self.linear(x))
        return x


class Net(nn.Module):
    def __init__(self, repeats=(1, 1, 1), name="blocks"):
        super().__init__()
        self.add_module(name, nn.ModuleList(map(Block, repeats)))
        self.name, self.run_block = name, None

    def forward(self, x):
        for block in getattr(self, self.name):
            x = self.run_block(block, x) if self.run_block else block(x)
        return x


class Pointwise(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.last = nn.Sequential(nn.Tanh(), nn.Sigmoid()), Block()

    def forward(self, x):
        return self.last(self.inner(x))


X = torch.randn(256, WIDTH)
GRADIENT = torch.ones_like(X)


def planted(name="blocks"):
    model = torch.compile(Net((1, 12, 1), name))
    return lambda: model(X).backward(GRADIENT)


def renamed():
    return planted('the "lâyers"')


def already_compiled():
    step = inference(torch.compile(Net()))
    step()
    return step


def block_by_block():
    model = Net()
    for block in model.blocks:
        block.compile()
    return inference(model)


def function():
    teacher, student = Net(), Block(2)
    return inference(torch.compile(lambda x: student(teacher(x))))


def function_of_a_block():
    model = Net()
    model.run_block = torch.compile(lambda block, x: block(x))
    return inference(model)


def graph_break():
    model = Net()
    model.blocks[1].act.register_forward_hook(torch.compiler.disable(lambda *_: None))
    return inference(torch.compile(model))


def sequential():
    return inference(torch.compile(nn.Sequential(Block(), Block())))


def fused():
    return inference(torch.compile(Pointwise()))


HELPER = nn.Tanh()


class Helped(Block):
    def forward(self, x):
        return HELPER(self.linear(x))


def helper():
    model = Net()
    model.blocks = nn.ModuleList([Helped(), Helped()])
    return inference(torch.compile(model))


def another_backend():
    return inference(torch.compile(Net(), backend="eager"))


def no_private_api():
    """It must be the last case."""
    torch_private.fast_range = None
    return inference(torch.compile(Net()))


def without_the_flag():
    return inference(torch.compile(Net()))


def inference(model):
    def step():
        with torch.no_grad():
            model(X)

    return step


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for case in sys.argv[2:]:
        torch.compiler.reset()
        counters.clear()
        tracekit.profile(
            globals()[case](),
            schedule=tracekit.Schedule(wait=1, warmup=1, active=5),
            output=folder / case,
            shapes=True,
            memory=case == "planted",
            compiled_modules=case != "without_the_flag",
        )
        (folder / f"{case}.json").write_text(json.dumps(counters["inductor"]))
