"""Reads findings as a user's program would, and builds the training loops that they judge."""

import msgspec

import tracekit
from tests.support.traces import Trace
from tracekit.run_format import RankMeta, RunMeta

A100 = [{"id": 0, "name": "NVIDIA A100", "computeMajor": 8}]


def codes(summary):
    return [finding["code"] for finding in summary["findings"]]


def only(summary, code):
    (finding,) = [each for each in summary["findings"] if each["code"] == code]
    return finding


def loop(body, steps=4, devices=A100):
    """A trace of `body(trace)` in each step."""
    trace = Trace(deviceProperties=devices)
    for number in range(steps):
        with trace.step(number):
            body(trace)
    return trace


def as_run(trace, folder, **settings):
    """The summary of a built trace, as if tracekit had recorded it with these settings."""
    (folder / "ranks/0").mkdir(parents=True)
    trace.write(folder / "ranks/0/trace.json")
    run = RunMeta(tracekit_version="0", created="2026-01-01T00:00Z", command=[], schedule=None)
    rank = RankMeta(rank=0, recordings=["trace.json"], **settings)
    (folder / "run.json").write_bytes(msgspec.json.encode(run))
    (folder / "ranks/0/meta.json").write_bytes(msgspec.json.encode(rank))
    return tracekit.load(folder).summary().to_dict()


def layer(trace, name, device_us, *, host_us=0, kernel="gemm_bf16", args=None):
    with trace.module(name), trace.op("aten::mm", args=args):
        trace.wait(host_us)
        trace.kernel(kernel, device_us)


def item(trace):
    with trace.op("aten::item"), trace.op("aten::_local_scalar_dense"):
        trace.memcpy(1, "Memcpy DtoH (Device -> Pinned)")
        trace.synchronize()
