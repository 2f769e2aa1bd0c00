"""Reads findings as a user's program would, and builds the training loops that they judge."""

from tests.support.traces import Trace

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


def layer(trace, name, device_us, *, host_us=0, kernel="gemm_bf16", args=None):
    with trace.module(name), trace.op("aten::mm", args=args):
        trace.wait(host_us)
        trace.kernel(kernel, device_us)


def item(trace):
    with trace.op("aten::item"), trace.op("aten::_local_scalar_dense"):
        trace.memcpy(1, "Memcpy DtoH (Device -> Pinned)")
        trace.synchronize()
