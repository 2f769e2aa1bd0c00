"""From a trace file to a summary, beside torch's own `key_averages()` on the same recording."""

import tempfile
import time
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity

import tracekit
from benchmarks.processes import TRACEKIT, measure, show
from benchmarks.results import report
from samples.gpt import GPT, VOCABULARY
from tracekit.store.reader import read_trace

EVENTS = 250_000


class Training:
    def __init__(self, model: GPT, batch: int, context: int) -> None:
        self.model = model
        self.optimizer = torch.optim.AdamW(model.parameters())
        self.tokens = torch.randint(VOCABULARY, (batch, context))

    def step(self) -> None:
        self.optimizer.zero_grad()
        self.model(self.tokens, self.tokens).backward()
        self.optimizer.step()


def record_bare(training: Training, steps: int, trace: Path) -> torch.profiler.profile:
    with torch.profiler.profile(activities=[ProfilerActivity.CPU]) as profiler:
        for _ in range(steps):
            training.step()
    trace.unlink(missing_ok=True)
    profiler.export_chrome_trace(str(trace))
    return profiler


def against_key_averages(folder: Path) -> None:
    training, trace = Training(GPT(layers=12, width=32), batch=2, context=16), folder / "trace.json"
    training.step()
    record_bare(training, 1, trace)
    profiler = record_bare(training, round(EVENTS / len(read_trace(trace))), trace)

    started = time.perf_counter()
    profiler.key_averages()
    theirs = time.perf_counter() - started
    ours = measure(TRACEKIT, "summary", trace, repeats=3)
    print(f"{len(read_trace(trace)):,} events; key_averages() took {theirs:.1f} s")
    show("tracekit summary, as a whole process", ours)
    report("key_averages() over tracekit summary", theirs / ours.seconds, at_least=15)


def backward_with_a_module(folder: Path) -> None:
    run = tracekit.profile(Training(GPT(), batch=8, context=128).step, output=folder / "run")
    (rank,) = run.summary().to_dict()["ranks"]
    parts = (module[part] for module in rank["modules"] for part in ("backward", "accumulate"))
    share = sum(part["self_cpu_ns"] for part in parts) / rank["phases"]["backward"]["cpu_ns"]
    report("Percent of the sample GPT's backward phase that has a module", 100 * share, at_least=99)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        backward_with_a_module(Path(scratch))
        against_key_averages(Path(scratch))
