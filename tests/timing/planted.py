"""A clock that moves only when a planted layer spends time, and those layers."""

import torch
from torch import nn


class FakeClock:
    """As on an accelerator, launched work takes its time only once someone waits for it."""

    def __init__(self):
        self.time = 0
        self.queued = 0

    def now(self):
        return self.time

    def launch(self, nanoseconds):
        self.queued += nanoseconds

    def synchronize(self, devices):
        self.time += self.queued
        self.queued = 0


class _Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, layer):
        ctx.layer = layer
        layer.clock.launch(layer.forward_ns)
        return x * weight

    @staticmethod
    def backward(ctx, gradient):
        layer = ctx.layer
        to_input, to_weight, _ = ctx.needs_input_grad
        layer.clock.launch(to_input * layer.input_ns + to_weight * layer.weight_ns)
        return gradient if to_input else None, gradient.sum() if to_weight else None, None


class Planted(nn.Module):
    def __init__(self, clock, forward_ns, input_ns=0, weight_ns=0):
        super().__init__()
        self.clock = clock
        self.forward_ns, self.input_ns, self.weight_ns = forward_ns, input_ns, weight_ns
        self.weight = nn.Parameter(torch.tensor(2.0)) if weight_ns else torch.tensor(2.0)

    def forward(self, x):
        return _Scale.apply(x, self.weight, self)


def slow_to_copy(clock, tensor):
    class SlowToCopy(torch.Tensor):
        def clone(self):
            clock.launch(10**9)
            return super().clone()

    return tensor.as_subclass(SlowToCopy)


class Calls(nn.Module):
    """Runs a function as its forward pass."""

    def __init__(self, function, **children):
        super().__init__()
        self.function = function
        for name, child in children.items():
            self.add_module(name, child)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)
