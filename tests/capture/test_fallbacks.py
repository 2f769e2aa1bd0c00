"""What takes the place of a private name that torch lacks, where no whole recording shows it."""

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel

import tracekit
from tests.capture.scripts import Recorded
from tests.capture.test_ranks import LOOPBACK
from tracekit.capture import torch_private

X = torch.ones(2, 4)


@pytest.fixture
def hide(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return lambda: monkeypatch.setattr(torch_private, "_HIDDEN", True)


@pytest.fixture
def process_group(monkeypatch):
    for name, value in LOOPBACK.items():
        monkeypatch.setenv(name, value)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.mark.filterwarnings("ignore:FSDP is switching")
def test_packed_parameters_are_counted_where_they_are_held(hide, process_group):
    def parameters():
        modules = Recorded(tracekit.profile(lambda: model(X)).path).modules()
        return {path: module["parameters"] for path, module in modules.items()}

    layers = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 1))
    model = FullyShardedDataParallel(layers, device_id=torch.device("cpu"))
    assert parameters() == {"Sequential": 49, "Sequential.0": 40, "Sequential.1": 9}
    hide()
    assert parameters() == {"Sequential": 49, "Sequential.0": 0, "Sequential.1": 0}


@pytest.mark.parametrize("profiler", [torch.profiler.profile, torch.autograd.profiler.profile])
def test_a_profiler_that_starts_in_the_wait_postpones_the_window(hide, profiler):
    hide()
    own = profiler()
    with tracekit.record() as recording:
        for step in range(20):
            if step == 3:
                own.__enter__()
            X.cos()
            if step == 6:
                own.__exit__(None, None, None)
            recording.step()
    assert Recorded(recording.run.path).steps() == [9, 10, 11, 12, 13]
    assert {each.key: each.count for each in own.key_averages()}["aten::cos"] == 4


def test_a_profiler_that_is_already_running_is_refused(hide):
    hide()
    with torch.profiler.profile(), pytest.raises(tracekit.TracekitError, match="Another profiler"):
        tracekit.profile(X.cos)


def test_all_threads_is_refused(hide):
    hide()
    with pytest.raises(tracekit.TracekitError, match="leave out --all-threads"):
        tracekit.profile(X.cos, all_threads=True)
