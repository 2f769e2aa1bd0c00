"""Builds the GPU traces of a data-parallel job, with known waits and skews. Times are in µs."""

import random

import tracekit
from tests.support.traces import Trace

BASE_NS = 1_790_000_000 * 10**9
LAYER = 1000
TRANSFER = 400
ELEMENTS = 1_000_000
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"


def header(rank, world_size, host=None):
    info = {"backend": "nccl", "rank": rank, "world_size": world_size}
    return {"distributedInfo": info, "baseTimeNanoseconds": BASE_NS} | (
        {"host_name": host} if host else {}
    )


def collective(traces, *, group="0", name="allreduce", jitter=0, random=random):
    """Each rank enters when its device is free, and all leave together. The host waits for it."""
    arguments = {
        "Collective name": name,
        "In msg nelems": ELEMENTS,
        "Out msg nelems": ELEMENTS,
        "dtype": "Float",
        "Group size": len(traces),
        "Process Group Name": group,
    }
    for trace in traces:
        trace.synchronize()
    end = max(trace.now for trace in traces) + 2 + TRANSFER
    for trace in traces:
        length = end - trace.now - 2 + random.randint(-jitter, jitter)
        trace.kernel(ALL_REDUCE, length, args=arguments if group else {})
        trace.synchronize()


def train(
    size=4, steps=4, *, loader=None, layer=None, after=None, hosts=None, jitter=0, tensor_groups=()
):
    """`loader`, `after` and, on the device, `layer` give a rank's extra time in a step."""
    chance = random.Random(0)
    traces = [Trace(**header(rank, size, hosts and hosts[rank])) for rank in range(size)]
    for step in range(1, steps + 1):
        marks = [trace.step(step) for trace in traces]
        for rank, (trace, mark) in enumerate(zip(traces, marks, strict=True)):
            mark.__enter__()
            with trace.data():
                trace.wait(50 + (loader(rank, step) if loader else 0))
            with trace.module("Net_0"):
                for index in range(3):
                    extra = (layer(rank, step, index) if layer else 0) + chance.randint(0, jitter)
                    with trace.module(f"Linear_{index}"), trace.op("aten::mm"):
                        trace.kernel("gemm", LAYER + extra)
        for number, members in enumerate(tensor_groups, 1):
            collective([traces[rank] for rank in members], group=str(number))
        collective(traces, jitter=jitter, random=chance)
        for rank, mark in enumerate(marks):
            traces[rank].wait(after(rank, step) if after else 0)
            mark.__exit__(None, None, None)
    return traces


def skew(trace, microseconds):
    for event in trace.events:
        event["ts"] += microseconds


def write(traces, folder):
    folder.mkdir(exist_ok=True)
    for rank, trace in enumerate(traces):
        trace.write(folder / f"trace-{rank}.json")
    return folder


def summary(traces, folder, **options):
    return tracekit.load(write(traces, folder)).summary(**options).to_dict()


def stragglers(data):
    return [finding for finding in data["findings"] if finding["code"] == "straggler"]


def warning(data, code):
    (found,) = [each["message"] for each in data["warnings"] if each["code"] == code]
    return found


def ranks_in(data):
    return [rank["rank"] for rank in data["ranks"]]
