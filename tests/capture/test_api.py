"""`record` and `profile`, in this process."""

import contextlib
import copy
import errno
import gc
import os
import signal
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.profiler import ProfilerAction

import tracekit
from tests.capture.scripts import DEFAULT_WINDOW, Recorded
from tracekit import Schedule, TracekitError, UsageError

SHORT = Schedule(wait=0, warmup=1, active=2)
X = torch.ones(2, 4)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def profiled(fn, schedule=SHORT, **options):
    return Recorded(tracekit.profile(fn, schedule=schedule, **options).path)


def wrapped_attributes():
    owners = (
        nn.Module,
        torch.autograd,
        torch.profiler.record_function,
        torch.autograd.profiler.profile,
    )
    return [dict(vars(owner)) for owner in owners], signal.getsignal(signal.SIGINT)


@pytest.mark.filterwarnings("ignore:Profiler won't be using warmup")
@pytest.mark.parametrize(
    "numbers",
    [
        (0, 0, 1, 1, 0),
        (0, 0, 2, 3, 0),
        (1, 0, 2, 2, 3),
        (0, 2, 1, 3, 1),
        (2, 1, 3, 2, 2),
        (1, 1, 2, 0, 0),
    ],
)
def test_the_window_is_the_one_that_torchs_schedule_gives(numbers):
    options = dict(zip(("wait", "warmup", "active", "repeat", "skip_first"), numbers, strict=True))
    action = torch.profiler.schedule(**options)
    recorded = (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)
    expected = [step for step in range(20) if action(step) in recorded]
    with tracekit.record(schedule=Schedule(**options)) as recording:
        for step in range(20):
            X.sin() if step in expected else X.cos()
            recording.step()
    run = Recorded(recording.run.path)
    assert run.steps() == expected
    assert (run.calls()["aten::sin"], run.calls()["aten::cos"]) == (len(expected), 0)
    assert "partial" not in run.warnings


@pytest.mark.parametrize(
    "options", [{"active": 0}, {"wait": -1}, {"wait": "soon"}, {"warmup": 1.5}, {"repeat": True}]
)
def test_a_bad_schedule_is_refused(options):
    with pytest.raises(UsageError, match=f"{next(iter(options))} cannot be"):
        Schedule(**options)


def test_profile_calls_its_function_once_a_step_and_names_a_new_folder_each_time(tmp_path):
    calls = []
    first, second = (Recorded(tracekit.profile(lambda: calls.append(X.cos())).path) for _ in "12")
    assert (len(calls), first.steps()) == (24, DEFAULT_WINDOW)
    assert first.folder != second.folder
    assert first.folder.parent == tmp_path / "tracekit-runs"


@pytest.mark.parametrize("error", [None, KeyError, KeyboardInterrupt])
def test_torch_is_as_before_however_the_block_ends(error):
    model = nn.Linear(4, 4)
    before = wrapped_attributes()
    with contextlib.suppress(KeyError, KeyboardInterrupt), tracekit.record() as recording:
        for _ in range(9):
            model(X).sum().backward()
            recording.step()
        model(X)
        if error:
            raise error
    assert wrapped_attributes() == before
    run = Recorded(recording.run.path)
    assert (run.steps(), run.calls()["Linear"]) == ([7, 8], 2)
    assert (error.__name__ if error else "ended early") in run.warnings["partial"]
    with torch.profiler.profile() as own:
        model(X)
    assert not any("tracekit" in event.name for event in own.events())


def test_a_block_that_is_too_short_says_so_and_leaves_nothing(tmp_path):
    with pytest.warns(UserWarning, match="after 6 steps"), tracekit.record() as recording:
        for _ in range(6):
            recording.step()
    with pytest.raises(TracekitError, match="shorten the schedule"):
        recording.run.summary()
    assert not list(tmp_path.iterdir())


def test_a_whole_block_has_no_steps():
    with tracekit.record(whole=True) as recording:
        nn.Linear(4, 4)(X)
    run = Recorded(recording.run.path)
    assert (run.steps(), run.calls()["Linear"], run.warnings) == ([], 1, {})


def test_an_output_is_replaced_only_with_force():
    profiled(X.cos, output="run")
    with pytest.raises(TracekitError, match="already exists"):
        profiled(pytest.fail, output="run")
    with pytest.raises(ZeroDivisionError):
        profiled(lambda: 1 / 0, output="run", force=True)
    assert Recorded(tracekit.load("run").path).calls()["aten::cos"] == 2
    assert profiled(X.sin, output="run", force=True).calls()["aten::cos"] == 0


def test_an_output_name_need_not_be_text():
    assert profiled(X.cos, output=os.fsdecode(b"caf\xe9")).steps() == [1, 2]


def test_a_failure_to_write_is_raised_and_leaves_no_rank(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("pathlib.Path.replace", full)
    with pytest.raises(TracekitError, match="No space left"):
        profiled(X.cos, output="run")
    assert not list(tmp_path.glob("run/*"))


def test_misuse_is_named():
    with tracekit.record(whole=True) as recording:
        with pytest.raises(TracekitError, match="already open"):
            profiled(X.cos)
        with pytest.raises(UsageError, match="still open"):
            recording.run.summary()
        with ThreadPoolExecutor() as pool, pytest.raises(UsageError, match="one thread"):
            pool.submit(recording.step).result()
    with pytest.raises(UsageError, match="outside"):
        recording.step()
    with pytest.raises(UsageError, match="used once"), recording:
        pass
    with pytest.raises(UsageError, match=r"tracekit\.Schedule"):
        tracekit.record(schedule=torch.profiler.schedule(wait=1, warmup=1, active=1))
    with pytest.raises(UsageError, match="never end"):
        tracekit.profile(X.cos, schedule=Schedule(repeat=0))
    with torch.profiler.profile(), pytest.raises(TracekitError, match="Another profiler"):
        profiled(X.cos)


def test_modules_made_for_one_use_do_not_multiply():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
            self.heads = nn.ModuleDict({"unused": nn.LazyLinear(3)})

        def forward(self, x):
            return nn.Softmax(-1)(self.layers[:1](x))

    model, kept = Model(), [nn.L1Loss(), nn.L1Loss()]
    run = profiled(lambda: [loss(model(X), X) for loss in (nn.MSELoss(), *kept)])
    assert [(module["path"], module["calls"]) for module in run.modules().values()] == [
        ("Model", 6),
        ("Model.layers", 0),
        ("Model.layers.0", 6),
        ("Model.layers.1", 0),
        ("Model.heads", 0),
        ("Model.heads.unused", 0),
        ("MSELoss", 2),
        ("L1Loss", 2),
        ("L1Loss#2", 2),
    ]


def test_a_model_copied_on_each_step_is_one_root():
    model = nn.Sequential(nn.Linear(4, 4))
    run = profiled(lambda: (model(X), copy.deepcopy(model)(X)), Schedule())
    assert {path: module["calls"] for path, module in run.modules().items()} == dict.fromkeys(
        ("Sequential", "Sequential.0", "Sequential#2", "Sequential#2.0"), 5
    )


def test_the_replicas_of_data_parallel_count_as_their_model_and_are_not_kept():
    model, replicas, alive = nn.Sequential(nn.Linear(4, 4)), weakref.WeakSet(), []

    def step():
        alive.append(len(replicas))
        replica, layer = (each._replicate_for_data_parallel() for each in model.modules())
        replica._modules["0"], layer.weight, layer.bias = layer, model[0].weight.clone(), None
        replicas.add(layer)
        replica(X)

    modules = profiled(step).modules()
    assert {path: module["calls"] for path, module in modules.items()} == dict.fromkeys(
        ("Sequential", "Sequential.0"), 2
    )
    assert alive == [0, 0, 0]


def test_shared_parameters_count_once_and_settings_are_noted():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    model[1].weight = model[0].weight
    optimizer = torch.optim.SGD(model.parameters(), foreach=True)
    unrelated = torch.optim.Adam(nn.Linear(1, 1).parameters())
    batches = iter(torch.utils.data.DataLoader(torch.ones(30, 4), batch_size=3))
    meta = profiled(lambda: (model(next(batches)), optimizer, unrelated)).meta()
    assert [module["parameters"] for module in meta["modules"]] == [24, 20, 20]
    assert meta["optimizers"] == [{"type": "SGD", "foreach": True, "fused": None, "tensors": 3}]
    assert [(each["batch_size"], each["iterable"]) for each in meta["loaders"]] == [(3, False)]
    assert meta["cpu_count"] >= 1


def test_the_fast_path_of_a_transformer_layer_stays_on():
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval()
    with torch.no_grad():
        run = profiled(lambda: layer(X[None]))
    assert run.calls()["aten::_transformer_encoder_layer_fwd"] == 2


def test_the_programs_own_step_marks_are_not_taken_for_ours():
    def step():
        with torch.profiler.record_function("ProfilerStep#40"):
            X.cos()

    assert profiled(step).steps() == [1, 2]


def test_ctrl_c_during_saving_comes_after_it(monkeypatch, request):
    export = torch.profiler.profile.export_chrome_trace

    def interrupted(profiler, path):
        signal.raise_signal(signal.SIGINT)
        export(profiler, path)

    monkeypatch.setattr(torch.profiler.profile, "export_chrome_trace", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # it may be ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    with pytest.raises(KeyboardInterrupt):
        profiled(X.cos, output="run")
    run = Recorded(tracekit.load("run").path)
    assert (run.steps(), run.warnings) == ([1, 2], {})


def test_recording_keeps_no_tensor_alive():
    alive = []

    def step():
        alive.append(sum(tensor() is not None for tensor in made))
        held[:] = [torch.ones(2)]
        made.append(weakref.ref(held[0]))

    held, made = [], []
    gc.disable()
    try:
        profiled(step, Schedule(repeat=2), memory=True)
    finally:
        gc.enable()
    assert alive == [0, *[1] * 23]


def test_an_uncalled_root_that_is_dropped_in_the_window_keeps_its_name():
    model = nn.ModuleDict({"encoder": nn.Linear(4, 4)})
    with tracekit.record(whole=True) as recording:
        model["encoder"](X)
        del model
    assert Recorded(recording.run.path).calls()["ModuleDict.encoder"] == 1


def test_a_users_own_fx_graph_is_a_module():
    traced = torch.fx.symbolic_trace(nn.Sequential(nn.Linear(4, 4)))
    assert [module["calls"] for module in profiled(lambda: traced(X)).modules().values()] == [2, 2]


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_tracing_or_exporting_a_model_leaves_it_its_name_and_adds_no_warning():
    model = nn.Sequential(nn.Linear(4, 4))
    gc.disable()
    try:
        torch.export.export(model, (X,))
        run = profiled(lambda: (torch.jit.trace(model, X, check_trace=False), model(X)))
    finally:
        gc.enable()
    assert list(run.modules()) == ["Sequential", "Sequential.0"]
