"""A program written against release 0.1. It uses every public name, and must run unchanged.

It writes `results.json` in the current folder, with the JSON of each kind of result.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import nn

import tracekit

assert tracekit.__version__

model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
x = torch.randn(8, 16)


def train_step():
    optimizer.zero_grad()
    with torch.profiler.record_function("learn"):
        model(x).sum().backward()
    optimizer.step()


schedule = tracekit.Schedule(skip_first=1, wait=2, warmup=1, active=3, repeat=1)
with tracekit.record(schedule=schedule, output="base", shapes=True, memory=True) as recording:
    for _ in range(8):
        train_step()
        recording.step()
assert isinstance(recording, tracekit.Recording)
base = recording.run
assert isinstance(base, tracekit.Run)
assert base.path.name == "base"

with tracekit.record(whole=True, all_threads=True, output="whole", force=True) as whole:
    model(x)
assert whole.run.summary().to_dict()["ranks"][0]["steps"] == []

again = tracekit.profile(train_step, schedule=schedule, output="again", stack=True, memory=True)

with ThreadPoolExecutor(1) as executor:
    summary = tracekit.load("base", strict=True).summary(
        by="module",
        sort="self",
        clock="cpu",
        top=5,
        depth=1,
        focus="Sequential",
        peak_flops=1e12,
        ranks=[0],
        executor=executor,
    )
assert isinstance(summary, tracekit.Summary)
assert [step["number"] for step in summary.to_dict()["ranks"][0]["steps"]] == [4, 5, 6]
assert summary.warnings == []
assert "Sequential" in summary.to_html()

exported = base.export("trace.json.gz", steps=[4, 5], python=False, min_duration=0, scrub=True)
assert exported.events > 0
assert (exported.warnings, exported.clocks) == ([], None)
base.export("trace.pftrace", format="perfetto", ranks=0, focus="Sequential.0", force=True)
events = base.events(ranks=[0], steps="4-5", focus="Sequential.2")
assert "aten::addmm" in set(events["name"])

diff = tracekit.diff(base, ["again"], fail_above=1e6, by="op", top=3, clock="cpu", ranks=[0])
assert isinstance(diff, tracekit.Diff)
assert diff.verdict in ("slower", "faster", "no_change", "unclear")
assert diff.message and not diff.failed
assert "Sequential" in diff.to_html()

seen = []
bench = tracekit.bench(
    model, x, iterations=3, warmup=1, layers=True, on_iteration=lambda n, _: seen.append(n)
)
assert isinstance(bench, tracekit.Bench)
assert seen == [1, 2, 3]
assert bench.forward_ns.p50 > 0 and bench.iterations[0].backward_ns > 0
assert bench.layers[0].weight_grad_ns > 0

pool = [tracekit.Example(x), tracekit.Example(input=x)]
throughput = tracekit.throughput(model, *pool, threads=2, iterations=4, warmup=1, backend="native")
assert isinstance(throughput, tracekit.Throughput)
assert throughput.per_second > 0 and throughput.latency_ns.p99 <= throughput.total_ns

costs = tracekit.measure(lambda: model(x), iterations=2, warmup=1)
assert isinstance(costs, tracekit.Costs)
assert [op.name for op in costs.ops] == ["aten::linear", "aten::relu", "aten::linear"]
assert costs.total_ns >= sum(op.time_ns for op in costs.ops)
assert costs.find(name="aten::linear", module="Sequential.2") == [costs[2]]
assert [stage.time_ns > 0 for stage in base.costs(rank=0).stages(2)] == [True, True]

for result in (summary, diff, bench, throughput, costs):
    assert str(result) and result.to_text(width=80, colour=False)
    assert result.to_markdown() and result.to_csv()

for mistake, error in [
    (lambda: tracekit.load("absent"), tracekit.TracekitError),
    (lambda: tracekit.Schedule(active=0), tracekit.UsageError),
]:
    try:
        mistake()
    except error:
        continue
    raise AssertionError(f"no {error.__name__}")

results = {
    "summary": summary.to_dict(),
    "diff": diff.to_dict(),
    "bench": bench.to_dict(),
    "throughput": throughput.to_dict(),
    "costs": costs.to_dict(stages=2),
    "events": dict.fromkeys(events),
}
Path("results.json").write_text(json.dumps(results))
