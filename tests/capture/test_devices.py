"""What the recorder asks of an accelerator, against a stand-in for `torch.cuda`.

These show the order of our calls, not that a real device answers them: that is `pytest -m gpu`.
"""

import copy
import gc
import json
import os
import weakref
from pathlib import Path

import pytest
import torch

import tracekit
from tests.capture.scripts import DEFAULT_WINDOW, Recorded, record_script
from tests.support.programs import tracekit as command
from tracekit.capture import devices, doctor, torch_private, trace_file


class StandIn:
    """Three devices, of which the program uses 0 and 2. Each step takes the device 7 ms."""

    def __init__(self):
        self.log = []
        self.capturing = False
        self.is_initialized = lambda: True
        self.device_count = lambda: 3
        self.current_device = lambda: 0
        self.current_stream = lambda index: index
        self.memory_reserved = lambda index: index != 1
        self.get_device_name = "Device {}".format
        self.is_current_stream_capturing = lambda: self.capturing
        self.synchronize = lambda index: self.log.append(f"sync {index}")
        self.Event = lambda enable_timing: Mark(self.log)


class Mark:
    def __init__(self, log):
        self.synchronize = lambda: log.append("wait for mark")
        self.query = lambda: True
        self.elapsed_time = lambda later: 7.0

    def record(self, stream):
        assert stream == 0


@pytest.fixture
def device(monkeypatch, tmp_path):
    stand_in = StandIn()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(devices, "accelerator", lambda **_: devices.Accelerator("cuda", stand_in))
    monkeypatch.setattr(devices.Accelerator, "activity", torch.profiler.ProfilerActivity.CPU)
    return stand_in


def record(device, **schedule):
    run = tracekit.profile(
        lambda: device.log.append("step"), schedule=tracekit.Schedule(**schedule)
    )
    return Recorded(run.path)


def test_used_devices_are_synchronised_at_the_edges_and_never_inside(device):
    run = record(device, wait=3, warmup=1, active=2)
    edge = ["sync 0", "sync 2"]
    assert device.log == [*["step"] * 3, "wait for mark", "step", *edge, "step", "step", *edge]
    assert run.meta()["devices"] == ["Device 0", "Device 2"]
    assert run.meta()["unrecorded_step_ns"] == [7_000_000] * 2


def test_nothing_touches_the_device_while_a_graph_is_captured(device):
    device.capturing = True
    device.Event = None
    record(device)
    assert set(device.log) == {"step"}


def test_a_full_buffer_and_a_missing_warmup_are_warned_of(device, monkeypatch):
    monkeypatch.setattr(torch_private, "device_buffer_filled", lambda: True)
    assert {"device_buffer_full", "no_warmup"} <= record(device, warmup=0).warnings.keys()


def test_a_failed_kernel_does_not_cost_the_completed_steps(device):
    def failing(index):
        raise RuntimeError("device-side assert triggered")

    with pytest.raises(RuntimeError, match="assert"), tracekit.record() as recording:
        for _ in range(9):
            recording.step()
        device.synchronize = failing
        failing(0)
    run = Recorded(recording.run.path)
    assert (run.steps(), run.warnings.keys()) == ([7, 8], {"partial", "device_error"})


def test_an_allocator_that_keeps_no_statistics_leaves_the_current_device(device):
    def unsupported(index):
        raise RuntimeError("CUDAPluggableAllocator does not yet support getDeviceStats.")

    device.memory_reserved = unsupported
    assert record(device).meta()["devices"] == ["Device 0"]


def test_torch_is_kept_from_setting_up_a_device_that_was_not_used(device, monkeypatch):
    prepare = torch.profiler.profile.prepare_trace

    def as_on_cuda(profiler):
        prepare(profiler)
        profiler.profiler.use_device = "cuda"

    monkeypatch.setattr(torch.profiler.profile, "prepare_trace", as_on_cuda)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: device.log.append("sync by torch"))
    device.is_initialized = lambda: False
    with tracekit.record(whole=True):
        pass
    assert device.log == []


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_worker_never_frees_the_devices_events(device):
    marks = weakref.WeakSet()
    device.Event = lambda enable_timing: marks.add(mark := Mark(device.log)) or mark
    with tracekit.record() as recording:
        for step in range(12):
            recording.step()
            if step == 2 and (worker := os.fork()) == 0:
                gc.collect()
                os._exit(len(marks))
    assert os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]) == 3


def test_steps_follow_an_optimizer_into_its_graph(tmp_path):
    body = """
    from tracekit.capture import devices, probes
    from tracekit.capture.program import calls

    class Graph:
        def replay(self):
            x.cos()

    probes.patches.add(Graph, "replay", calls._GRAPH)
    optimizer, graph = Descent(model.parameters()), Graph()
    for step in range(4):
        devices.is_capturing = lambda: step == 3
        train_step(optimizer)
    devices.is_capturing = lambda: False
    while True:
        graph.replay()
    """
    run = record_script(tmp_path, body)
    assert (run.steps(), run.calls()["aten::cos"]) == (DEFAULT_WINDOW, 5)
    assert "CUDAGraph.replay" in run.meta()["step_source"]


@pytest.mark.parametrize(("cuda", "teardown"), [("11.8", "0"), ("12.4", "0"), ("12.10", None)])
def test_cupti_is_kept_up_beside_graphs_on_old_cuda(device, monkeypatch, cuda, teardown):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(torch.version, "cuda", cuda)
    devices.protect_cuda_graphs()
    assert os.environ.get("TEARDOWN_CUPTI") == teardown


def test_an_unfinished_step_takes_only_its_own_kernels_with_it():
    def event(name, cat, ts, correlation=None):
        return {"ph": "X", "name": name, "cat": cat, "ts": ts, "args": {"correlation": correlation}}

    kept = [
        event("ProfilerStep#1", "user_annotation", 0),
        event("launch", "cuda_runtime", 5, 1),
        event("runs late", "kernel", 15, 1),
    ]
    dropped = [
        event("ProfilerStep#2", "user_annotation", 10),
        event("launch", "cuda_driver", 11, 2),
        event("unfinished", "kernel", 20, 2),
    ]
    trace = json.dumps({"schemaVersion": 1, "traceEvents": dropped + kept}).encode()
    trimmed = trace_file.drop_step(trace, "ProfilerStep#2")
    assert json.loads(trimmed) == {"schemaVersion": 1, "traceEvents": kept}
    damaged = trace_file.drop_step(trace.replace(b"runs late", b'a"b'), "ProfilerStep#2")
    assert (b"ProfilerStep#1" in damaged, b"ProfilerStep#2" in damaged) == (True, False)


@pytest.mark.parametrize(
    "ending", ['"traceName": "a" }', '"traceName": "a", "baseTimeNanoseconds": 1}', '"other": {}}']
)
def test_an_export_is_kept_only_if_whole(tmp_path, ending):
    text = '{"traceEvents": [{"args": {}}], "distributedInfo": {"ranks": [0]}, ' + ending

    def save(length):
        export = lambda path: Path(path).write_text(text[:length])  # noqa: E731
        trace_file.save(export, tmp_path / "cycle.json", without_step=None)

    for length in range(len(text)):
        with pytest.raises(tracekit.TracekitError, match="cut short"):
            save(length)
    assert not list(tmp_path.iterdir())
    save(len(text))
    assert (tmp_path / "cycle.json").read_text() == text


def test_doctor_passes_here():
    done = command("doctor")
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"torch {torch.__version__}" in done.stdout
    assert "backward operators land on their modules" in done.stdout


def test_doctor_fails_a_device_whose_kernels_are_missing_or_misplaced():
    def failures(summary):
        return [check.what for check in doctor.judge("cuda:0", summary) if not check.passed]

    no_kernels = doctor.record_sample("cpu")
    assert "kernels arrive" in failures(no_kernels)

    right = copy.deepcopy(no_kernels)
    (rank,) = right["ranks"]
    rank["device"]["kernel_count"] = 12
    modules = {module["name"]: module for module in rank["modules"]}
    for operator in rank["ops"]:
        operator["device_ns"] = 5
    for name in ("first", "tanh", "sigmoid"):
        modules[name]["forward"]["device_ns"] = modules[name]["backward"]["device_ns"] = 5
    assert failures(right) == []
    modules["tanh"]["backward"]["device_ns"] = 10
    assert failures(right) == ["backward kernels land on their modules"]
