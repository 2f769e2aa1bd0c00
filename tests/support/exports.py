"""Traces to export, and readers of exports that use nothing of tracekit's."""

import contextlib
import gzip
import json
import os
import subprocess
from decimal import Decimal
from http.client import HTTPConnection
from urllib.parse import urlsplit

from tests.support.programs import SCRIPTS, public_data
from tests.support.traces import Trace

PUBLIC_TRACES = [
    "a100-alexnet",
    "b200-eager",
    "cpu-only",
    "cuda-graphs-train",
    "cupti-counters",
    "epoch-nanoseconds",
    "h100-bert",
    "h100-qwen",
    "mi210-device-only",
    "mi300-bert",
    "mi300-resnet-train",
    "nccl-train",
    "sglang-graph-capture",
    "two-ranks-0",
    "two-ranks-1",
    "v100-resnet50-2021",
    "vllm-piecewise",
]


def public_trace(name):
    return public_data("traces") / f"{name}.json.gz"


def text_of(path):
    data = path.read_bytes()
    return (gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data).decode()


def read_json(path):
    return json.loads(text_of(path), parse_float=Decimal)


def slices_of(path):
    return [event for event in read_json(path)["traceEvents"] if event["ph"] in ("X", "i")]


def nanoseconds(microseconds):
    return round(microseconds * 1000)


def figures(run):
    """All that the summary says about each rank, but for the name of the file."""
    ranks = run.summary().to_dict()["ranks"]
    for rank in ranks:
        del rank["conditions"]["source"]
        for table in ("ops", "kernels", "ranges", "shapes"):  # rows that tie come in any order
            rank[table] = sorted(rank[table] or [], key=repr)
    return ranks


def training(steps=(1, 2, 3), **header):
    """Two layers on a device that runs so far behind that each step's work follows the step."""
    trace = Trace(**header)
    trace.kernel("warm_up", 400)
    for number in steps:
        with trace.step(number):
            with trace.data():
                trace.wait(5)
            ops = []
            with trace.span("python_function", "train.py(9): forward"), trace.module("Net_0"):
                for layer in ("Linear_0", "Linear_1"):
                    with trace.module(layer), trace.op("aten::mm", differentiable=True) as op:
                        trace.kernel(f"gemm_{layer}_step{number}", 100)
                    ops.append(op)
            for op in reversed(ops):
                with trace.node(op), trace.op("aten::mm"):
                    trace.kernel(f"dgemm_step{number}", 200)
            with trace.optimizer(), trace.op("aten::add_"):
                trace.kernel(f"add_step{number}", 3)
    return trace


@contextlib.contextmanager
def viewing(*arguments, env=None, **options):
    """Runs `tracekit view`, and gives its address and a function that stops it."""
    command = [SCRIPTS / "tracekit", "view", "--no-browser", *map(str, arguments)]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, **(env or {})},
        **options,
    ) as process:

        def stop():
            process.terminate()
            messages = process.communicate(timeout=120)[1]
            return process.returncode, messages

        try:
            url = process.stdout.readline().strip()
            assert url, process.stderr.read()
            yield url, stop
        finally:
            process.terminate()


def fetch(url, **headers):
    """The status and the body."""
    parts = urlsplit(url)
    with contextlib.closing(HTTPConnection(parts.netloc, timeout=120)) as connection:
        connection.request("GET", url.partition(parts.netloc)[2], headers=headers)
        response = connection.getresponse()
        body = response.read()
        is_packed = response.getheader("Content-Encoding") == "gzip"
        return response.status, gzip.decompress(body) if is_packed else body
