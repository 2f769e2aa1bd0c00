"""Compares `bench` and `throughput` with torch's own tools, on the same modules in one run."""

import os
import statistics
import warnings
from collections.abc import Callable

os.environ["TORCH_CPP_LOG_LEVEL"] = "ERROR"  # torch's benchmark warns of every eager module

import torch
from torch import Tensor, nn
from torch.utils import ThroughputBenchmark
from torch.utils.benchmark import Timer

from benchmarks.results import report
from tracekit import bench, throughput

ROUNDS = 41  # many short ones, because a machine's speed wanders within a second
ITERATIONS = 4
CALLS = 16


def mlp() -> tuple[nn.Module, Tensor]:
    layers = [layer for _ in range(4) for layer in (nn.Linear(512, 512), nn.ReLU())]
    return nn.Sequential(*layers), torch.randn(256, 512)


def convolutions() -> tuple[nn.Module, Tensor]:
    blocks = [(nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()) for _ in range(4)]
    return nn.Sequential(*(layer for b in blocks for layer in b)), torch.randn(8, 32, 32, 32)


def median_ratio(ours: Callable[[], float], theirs: Callable[[], float]) -> tuple[float, float]:
    """With our median. The two take turns to go first, so that drift favours neither."""
    pairs = []
    for round_number in range(ROUNDS):
        figures = {run: run() for run in ((ours, theirs) if round_number % 2 else (theirs, ours))}
        pairs.append((figures[ours], figures[theirs]))
    return statistics.median(a / b for a, b in pairs), statistics.median(a for a, _ in pairs)


def compare_bench(name: str, model: nn.Module, x: Tensor) -> None:
    leaf = x.clone().requires_grad_()
    seed = torch.ones_like(model(x))

    def step() -> None:
        model.zero_grad()
        leaf.grad = None
        model(leaf).backward(seed)

    timer = Timer("step()", globals={"step": step}, num_threads=torch.get_num_threads())
    ratio, seconds = median_ratio(
        lambda: bench(model, x, iterations=ITERATIONS, warmup=2).step_ns.mean / 1e9,
        lambda: timer.timeit(ITERATIONS).mean,
    )
    what = f"bench against torch.utils.benchmark, {name} ({seconds * 1e3:.0f} ms), % apart"
    report(what, abs(ratio - 1) * 100, at_most=5)


@torch.no_grad()
def compare_throughput(name: str, model: nn.Module, x: Tensor, threads: int) -> None:
    reference = ThroughputBenchmark(model)
    reference.add_input(x)
    ratio, rate = median_ratio(
        lambda: throughput(model, x, threads=threads, iterations=CALLS, warmup=2).per_second or 0,
        lambda: reference.benchmark(threads, 2, CALLS).iters_per_second,
    )
    what = f"throughput / torch's, {name}, threads {threads} ({threads / rate * 1e3:.0f} ms)"
    report(what, ratio, at_least=0.95)


def main() -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", DeprecationWarning)  # TorchScript's
    compare_bench("MLP", *mlp())
    compare_bench("convolutions", *convolutions())
    model, x = mlp()
    for name, module in (("eager", model.eval()), ("TorchScript", torch.jit.script(model))):
        for threads in (1, 2):
            compare_throughput(name, module, x, threads)


if __name__ == "__main__":
    main()
