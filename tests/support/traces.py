"""Builds small Kineto traces, for the cases that need a GPU. Times are in microseconds.

    trace = Trace()
    with trace.step(1), trace.module("Linear_0"), trace.op("aten::mm", differentiable=True) as mm:
        trace.kernel("gemm", 40)
    trace.summary(tmp_path)

One clock serves every host thread and moves as events are added; each stream runs its work in
order, as soon as it is launched.
"""

import contextlib
import itertools
import json

import tracekit

PID = 100
MAIN = 100
AUTOGRAD = 101
US = 1000


class Trace:
    def __init__(self, start=1000, **header):
        self.events = []
        self.header = header
        self.now = start
        self.tid = MAIN
        self._stream_free = {}
        self._ids = itertools.count(1)
        self._sequences = {}

    def add(self, category, name, start, duration, *, pid=PID, tid=None, args=None):
        event = {"ph": "X", "cat": category, "name": name, "pid": pid}
        event |= {"tid": self.tid if tid is None else tid, "ts": start, "dur": duration}
        event["args"] = dict(args or {})
        self.events.append(event)
        return event

    def wait(self, microseconds):
        self.now += microseconds

    @contextlib.contextmanager
    def thread(self, tid):
        previous, self.tid = self.tid, tid
        yield
        self.tid = previous

    @contextlib.contextmanager
    def span(self, category, name, args=None):
        """Lasts as long as its body, and a microsecond more at each end."""
        event = self.add(category, name, self.now, 0, args=args)
        self.wait(1)
        yield event
        self.wait(1)
        event["dur"] = self.now - event["ts"]

    def range(self, name):
        return self.span("user_annotation", name)

    def step(self, number):
        return self.range(f"ProfilerStep#{number}")

    def data(self):
        return self.range("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__")

    def optimizer(self, name="SGD"):
        return self.range(f"Optimizer.step#{name}.step")

    def module(self, name):
        return self.span("python_function", f"nn.Module: {name}")

    def op(self, name, *, differentiable=False, args=None):
        args = dict(args or {})
        if differentiable:
            number = next(self._sequences.setdefault(self.tid, itertools.count()))
            args |= {"Sequence number": number, "Fwd thread id": 0}
        return self.span("cpu_op", name, args)

    @contextlib.contextmanager
    def node(self, forward, name="MmBackward0", *, flow=True, tid=AUTOGRAD):
        """The backward node of the event that `op(differentiable=True)` gave."""
        args = {"Sequence number": forward["args"]["Sequence number"]}
        args["Fwd thread id"] = 1 + list(self._sequences).index(forward["tid"])
        with self._evaluate(name, args, tid) as inner:
            if flow:
                arrow = {"cat": "fwdbwd", "name": "fwdbwd", "id": next(self._ids), "pid": PID}
                self.events.append({**arrow, "ph": "s", "tid": forward["tid"], "ts": forward["ts"]})
                self.events.append({**arrow, "ph": "f", "tid": tid, "ts": inner["ts"], "bp": "e"})
            yield inner

    def accumulate(self, tid=AUTOGRAD):
        return self._evaluate("torch::autograd::AccumulateGrad", {}, tid)

    @contextlib.contextmanager
    def _evaluate(self, name, args, tid):
        outer = f"autograd::engine::evaluate_function: {name}"
        with self.thread(tid), self.op(outer, args=args), self.op(name, args=args) as inner:
            yield inner

    def launch(self, name="cudaLaunchKernel", duration=2):
        """A runtime call that runs nothing by itself; gives its correlation."""
        correlation = next(self._ids)
        self.add("cuda_runtime", name, self.now, duration, args={"correlation": correlation})
        self.wait(duration)
        return correlation

    def work(self, category, name, duration, correlation, *, stream=7, device=0, args=None):
        start = max(self.now, self._stream_free.get((device, stream), 0))
        self._stream_free[device, stream] = start + duration
        args = {"correlation": correlation, "device": device, "stream": stream, **(args or {})}
        return self.add(category, name, start, duration, pid=device, tid=stream, args=args)

    def kernel(self, name, duration, **where):
        return self.work("kernel", name, duration, self.launch(), **where)

    def memcpy(self, duration, name="Memcpy HtoD (Pinned -> Device)", **where):
        return self.work("gpu_memcpy", name, duration, self.launch("cudaMemcpyAsync"), **where)

    def memset(self, duration, **where):
        correlation = self.launch("cudaMemsetAsync")
        return self.work("gpu_memset", "Memset (Device)", duration, correlation, **where)

    def synchronize(self, name="cudaStreamSynchronize"):
        """Blocks the host until every stream is done."""
        self.launch(name, max([self.now + 1, *self._stream_free.values()]) - self.now)

    def write(self, path):
        path.write_text(json.dumps({"schemaVersion": 1, **self.header, "traceEvents": self.events}))
        return path

    def load(self, folder):
        return tracekit.load(self.write(folder / "trace.json"))

    def summary(self, folder):
        return self.load(folder).summary().to_dict()

    def rank(self, folder):
        (rank,) = self.summary(folder)["ranks"]
        return rank
