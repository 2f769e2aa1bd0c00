"""The TensorBoard export, as the real plugin reads it."""

import json
import shutil
import time
from urllib.parse import urlencode

import psutil
import pytest
from torch_tb_profiler.profiler.data import RunProfileData
from torch_tb_profiler.profiler.run_generator import RunGenerator

import tracekit
from tests.support import programs
from tests.support.exports import PUBLIC_TRACES, fetch, figures, public_trace, training, viewing
from tests.support.summaries import modules_of
from tests.support.traces import Trace
from tracekit.export.board import run_tensorboard
from tracekit.export.server import listen

pytestmark = pytest.mark.filterwarnings("ignore:::torch_tb_profiler")


class Board:
    def __init__(self, url):
        self._routes = url.partition("#")[0] + "data/plugin/pytorch_profiler/"

    def get(self, route, **query):
        status, body = fetch(f"{self._routes}{route}?{urlencode(query)}")
        assert status == 200, body
        return json.loads(body)

    def wait_for_runs(self, count):
        deadline = time.monotonic() + 400
        while len(runs := self.get("runs")["runs"]) < count and time.monotonic() < deadline:
            time.sleep(0.3)
        return runs

    def of(self, run):
        """A function that asks a route about the run's first worker."""
        worker = self.get("workers", run=run, view="Overview")[0]
        return lambda route, **query: self.get(route, run=run, worker=worker, span=1, **query)


def flattened(rows):
    return {row["name"]: row for top in rows for row in (top, *flattened(top["children"]).values())}


def only_rank(source):
    (rank,) = tracekit.load(source).summary().to_dict()["ranks"]
    return rank


def parsed(run, folder):
    """What the plugin makes of an export, without a server."""
    run.export(folder / "board", format="tensorboard")
    (file,) = (folder / "board").iterdir()
    data = RunProfileData.parse("worker", 1, str(file), str(folder))
    return data, RunGenerator("worker", 1, data).generate_run_profile()


def module_rows(stats):
    return {
        row.name: row for top in stats or [] for row in (top, *module_rows(top.children).values())
    }


def test_a_real_server_on_a_folder_of_runs_agrees_with_the_summary(plain_run, tmp_path):
    logs = tmp_path / "logs"
    shutil.copytree(plain_run, logs / "gpt")
    gpu = training(deviceProperties=[{"id": 0, "name": "A100"}]).write(tmp_path / "gpu.json")
    tracekit.load(gpu).export(logs / "gpu", format="tensorboard")
    job = ["torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    done = programs.tracekit(
        "record", "-o", logs / "ddp", *job, programs.SAMPLES / "distributed.py"
    )
    assert done.returncode == 0, done.stderr
    with listen(0) as free:
        port = free.getsockname()[1]

    with run_tensorboard(logs, port) as (url, _):
        board = Board(url)
        assert board.wait_for_runs(3) == ["ddp/tensorboard", "gpt/tensorboard", "gpu"]
        check_recording(board, "gpt/tensorboard", only_rank(plain_run))
        check_device(board, "gpu", only_rank(gpu))
        check_ranks(board, "ddp/tensorboard", tracekit.load(logs / "ddp"))


def check_recording(board, run, rank):
    assert board.get("views", run=run) == ["Overview", "Operator", "Trace", "Memory", "Module"]
    ask = board.of(run)
    overview = ask("overview")
    assert [row[0] for row in overview["steps"]["rows"]] == ["2", "3", "4"]
    (step,) = overview["performance"]
    assert step["value"] == pytest.approx(sum(s["wall_ns"] for s in rank["steps"]) / 3000, abs=1)
    loading = next(part["value"] for part in step["children"] if part["name"] == "DataLoader")
    assert 0 < loading == pytest.approx(rank["phases"]["data"]["cpu_ns"] / 3000, abs=1)

    theirs = {op["name"]: op for op in ask("operation/table", group_by="Operation")["data"]}
    ours = next(op for op in rank["ops"] if op["name"] == "aten::addmm")
    assert theirs["aten::addmm"]["calls"] == ours["calls"]
    assert theirs["aten::addmm"]["host_total_duration"] == pytest.approx(
        ours["cpu_ns"] / 1000, abs=1
    )

    rows = flattened(ask("module")["data"])
    assert [row["name"] for row in ask("module")["data"]] == ["GPT", "GPT (backward)"]
    for path, module in modules_of(rank).items():
        if module["calls"]:
            assert rows[path]["occurences"] == module["calls"]
            assert rows[path]["host_duration"] == pytest.approx(
                module["forward"]["cpu_ns"] / 1000, abs=0.01
            )
            backward = module["backward"]["cpu_ns"] + module["accumulate"]["cpu_ns"]
            # A span also covers the engine's time between the nodes.
            assert rows[f"{path} (backward)"]["host_duration"] >= backward / 1000 - 0.01

    curve = ask("memory_curve", memory_metric="B")["rows"]["CPU"]
    assert len(curve) > 100
    assert "aten::addmm" in {row[0] for row in ask("memory")["rows"]["CPU"]}


def check_device(board, run, rank):
    ask = board.of(run)
    assert [row[0] for row in ask("overview")["steps"]["rows"]] == ["1", "2", "3"]
    ops = {op["name"]: op for op in ask("operation/table", group_by="Operation")["data"]}
    for op in rank["ops"]:
        assert ops[op["name"]]["device_self_duration"] * 1000 == op["self_device_ns"]
    assert ops["aten::mm"]["device_self_duration"] == 1800
    kernels = ask("kernel/table", group_by="Kernel")["data"]["rows"]
    assert sum(row[3] for row in kernels) * 1000 == rank["device"]["kernel_ns"]
    rows = flattened(ask("module")["data"])
    for path, module in modules_of(rank).items():
        assert rows[path]["device_duration"] * 1000 == module["forward"]["device_ns"] > 0
        assert (
            rows[f"{path} (backward)"]["device_duration"] * 1000 == module["backward"]["device_ns"]
        )
    assert any(event["name"] == "add_step3" for event in ask("trace")["traceEvents"])


def check_ranks(board, run, loaded):
    assert "Distributed" in board.get("views", run=run)
    tables = board.get("distributed/commops", run=run, worker="All", span=1)["data"]
    assert len(tables) == 2
    events = loaded.events()
    for rank, table in enumerate(tables.values()):
        reduced = (events["name"] == "gloo:all_reduce") & (events["rank"] == rank)
        calls = {row[0]: row[1] for row in table["rows"]}
        assert calls["gloo:all_reduce"] == reduced.sum() > 0
    steps = board.get("distributed/waittime", run=run, worker="All", span=1)["data"]
    assert steps.keys() >= {"7", "8", "9", "10", "11"}
    assert figures(tracekit.load(loaded.path / "tensorboard")) == figures(loaded)
    assert figures(tracekit.load(loaded.path / "trace.json.gz")) == figures(loaded)


def test_view_starts_tensorboard_on_loopback_and_stops_it(tmp_path):
    traces = [public_trace(f"two-ranks-{rank}") for rank in (0, 1)]
    with viewing(*traces, "--tensorboard", env={"TMPDIR": str(tmp_path)}) as (url, stop):
        board = Board(url)
        (run,) = board.wait_for_runs(1)
        assert "Distributed" in board.get("views", run=run)
        (server,) = (
            process
            for view in psutil.Process().children()
            if view.status() != psutil.STATUS_ZOMBIE and "--tensorboard" in view.cmdline()
            for process in view.children()
        )
        assert {c.laddr.ip for c in server.net_connections()} == {"127.0.0.1"}
        assert stop()[0] == 0
    assert not server.is_running()


@pytest.mark.parametrize("name", PUBLIC_TRACES)
def test_the_plugin_finds_the_steps_and_device_time_of_a_public_trace(name, tmp_path):
    run = tracekit.load(public_trace(name))
    data, _ = parsed(run, tmp_path)
    (rank,) = figures(run)
    assert data.steps_names == ([str(step["number"]) for step in rank["steps"]] or ["0"])
    theirs = {op.name: op.self_device_duration for op in data.op_list_groupby_name}
    for op in rank["ops"]:
        if op["self_device_ns"]:
            assert theirs[op["name"]] == pytest.approx(op["self_device_ns"] / 1000, abs=1)
    assert figures(tracekit.load(tmp_path / "board")) == [rank]


def test_a_recording_with_stacks_lists_each_module_once(stack_run, tmp_path):
    run = tracekit.load(stack_run)
    _, profile = parsed(run, tmp_path)
    assert [row.name for row in profile.module_stats] == ["GPT", "GPT (backward)"]
    assert figures(tracekit.load(tmp_path / "board")) == figures(run)


def test_modules_that_overhang_operators_or_launch_directly_keep_their_time(tmp_path):
    trace = Trace(start=1000.001)
    with trace.step(1):
        with trace.op("aten::before") as before:
            trace.wait(3.337)
        with trace.module("Net_0") as net, trace.module("Net_0"):
            with trace.module("Linear_0") as linear, trace.op("aten::mm"):
                trace.kernel("gemm", 40)
            with trace.module("Triton_0"):
                trace.kernel("fused", 7)
    before["dur"] += 0.002
    linear["dur"] -= 1.002
    net["args"]["Python module id"] = 0
    run = trace.load(tmp_path)
    rows = module_rows(parsed(run, tmp_path)[1].module_stats)
    assert {name: round(row.device_duration) for name, row in rows.items()} == {
        "Net_0": 47,
        "Linear_0": 40,
        "Triton_0": 7,
    }
    assert figures(tracekit.load(tmp_path / "board")) == figures(run)


def test_reentrant_checkpointing_and_a_gradient_sync_are_not_counted_twice(tmp_path):
    trace = Trace()
    with trace.step(1):
        with trace.module("Net_0"), trace.op("CheckpointFunction", differentiable=True) as outer:
            with trace.module("Linear_0"), trace.op("aten::mm"):
                trace.kernel("gemm", 10)
            trace.wait(1)
        with trace.node(outer, "CheckpointFunctionBackward"):
            with trace.module("Linear_0"), trace.op("aten::mm", differentiable=True) as inner:
                trace.kernel("gemm", 10)
            with trace.node(inner), trace.op("aten::mm"):
                trace.kernel("dgemm", 20)
        with trace.accumulate(), trace.op("record_param_comms"), trace.range("nccl:all_reduce"):
            trace.kernel("ncclKernel_AllReduce", 500, stream=9)
    run = trace.load(tmp_path)
    data, profile = parsed(run, tmp_path)
    assert {
        name: row.device_duration for name, row in module_rows(profile.module_stats).items()
    } == {
        "Net_0": 10,
        "Linear_0": 10,
        "Linear_0 (recompute)": 10,
        "Linear_0 (backward)": 20,
        "Net_0 (backward)": 30,
    }
    assert data.comm_node_list[0].total_time >= 500
    assert figures(tracekit.load(tmp_path / "board")) == figures(run)
