"""The flags that make an export smaller or fit to share."""

import getpass
import socket
from collections import Counter

import pytest

import tracekit
from tests.support.exports import figures, read_json, slices_of, text_of, training
from tests.support.programs import PROJECT
from tests.support.traces import Trace
from tracekit.export import size
from tracekit.export.scrub import Scrubber


def exported(trace, folder, **options):
    trace.load(folder).export(folder / "out.json", **options)
    return slices_of(folder / "out.json")


def kernels(slices):
    return [event["name"] for event in slices if event["cat"] == "kernel"]


def test_a_step_keeps_the_kernels_that_it_launched_wherever_they_run(tmp_path):
    slices = exported(training(), tmp_path, steps=2)
    (step,) = (event for event in slices if event["name"].startswith("ProfilerStep"))
    assert kernels(slices) == [
        "gemm_Linear_0_step2",
        "gemm_Linear_1_step2",
        "dgemm_step2",
        "dgemm_step2",
        "add_step2",
    ]
    assert all(e["ts"] > step["ts"] + step["dur"] for e in slices if e["cat"] == "kernel")
    assert {event["args"]["step"] for event in slices} == {2}

    summary = tracekit.load(tmp_path / "out.json").summary().to_dict()
    assert summary["ranks"][0]["device"]["total_ns"] == 603_000
    assert "--steps 2" in next(w["message"] for w in summary["warnings"] if w["code"] == "excerpt")


def test_a_range_of_steps_may_span_the_gap_between_cycles(tmp_path):
    slices = exported(training(steps=[1, 2, 8, 9]), tmp_path, steps="2-8")
    assert {event["args"]["step"] for event in slices} == {2, 8}


@pytest.mark.parametrize(
    ("steps", "lacking"), [("7", "step 7"), ("2-9", "step 9"), ([0, 1], "step 0")]
)
def test_steps_that_are_not_there_are_named(steps, lacking, tmp_path):
    with pytest.raises(tracekit.TracekitError, match=f"has no {lacking}; choose among steps 1-3"):
        exported(training(), tmp_path, steps=steps)


def test_device_annotations_and_waits_follow_their_steps(tmp_path):
    trace = Trace()
    for number in (1, 2):
        with trace.step(number):
            kernel = trace.kernel("k", 100)
            trace.work("cuda_sync", f"wait{number}", 1, trace.launch("cudaStreamWaitEvent"))
        trace.add("gpu_user_annotation", f"mark{number}", kernel["ts"], 100, pid=0, tid=7)
    names = {event["name"] for event in exported(trace, tmp_path, steps=2)}
    assert names & {"mark1", "mark2", "wait1", "wait2"} == {"mark2", "wait2"}


def test_focus_keeps_a_modules_work_in_both_passes(tmp_path):
    slices = exported(training(steps=[1]), tmp_path, focus="Linear_1")
    assert kernels(slices) == ["gemm_Linear_1_step1", "dgemm_step1"]
    assert {event["args"].get("module") for event in slices} == {"Linear_1", None}
    assert {event["name"] for event in slices if "module" not in event["args"]} == {
        *("ProfilerStep#1", "data", "forward", "backward", "optimizer")
    }


def test_without_python_the_modules_and_the_figures_stay(tmp_path):
    slices = exported(training(), tmp_path, python=False)
    names = Counter(event["name"] for event in slices if event["cat"] == "python_function")
    assert names == {"Net_0": 3, "Linear_0": 3, "Linear_1": 3}
    assert figures(tracekit.load(tmp_path / "out.json")) == figures(training().load(tmp_path))


@pytest.mark.parametrize("shortest", ["150us", "0.15 ms", 150, "150000ns"])
def test_short_slices_go_and_steps_stay(shortest, tmp_path):
    slices = exported(training(), tmp_path, min_duration=shortest)
    assert kernels(slices) == ["warm_up", *(f"dgemm_step{n}" for n in (1, 1, 2, 2, 3, 3))]
    short = [event["name"] for event in slices if event["dur"] < 150]
    assert short == [f"ProfilerStep#{number}" for number in (1, 2, 3)]


def test_a_thinned_counter_keeps_its_peak(tmp_path):
    def depths(name, **options):
        training().load(tmp_path).export(tmp_path / name, **options)
        events = read_json(tmp_path / name)["traceEvents"]
        return [event["args"]["depth"] for event in events if event["ph"] == "C"]

    whole, thinned = depths("whole.json"), depths("thin.json", min_duration="1ms")
    assert len(thinned) <= 6 < len(whole)
    assert (max(thinned), thinned[-1]) == (max(whole), 0)


@pytest.mark.parametrize("options", [{"min_duration": "1s", "steps": 1}, {"focus": "Linear_0"}])
@pytest.mark.parametrize("format_name", ["chrome", "perfetto", "tensorboard", "parquet"])
def test_every_format_takes_every_choice(format_name, options, tmp_path):
    run = training().load(tmp_path)
    written = run.export(tmp_path / "out", format=format_name, scrub=True, **options)
    assert 0 < written.events < len(run.events()["name"])


def test_an_export_too_large_for_a_browser_says_which_flag_helps(tmp_path, monkeypatch):
    trace = training()
    for _ in range(700):
        trace.add("python_function", "frame", 1010, 20)
    run = trace.load(tmp_path)
    assert run.export(tmp_path / "small.json").warnings == []
    monkeypatch.setattr(size, "MOST_EVENTS", 500)
    (warning,) = run.export(tmp_path / "large.json").warnings
    assert warning.code == "too_large"
    assert "too many for a browser to open: --no-python keeps 8." in warning.message


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        ("/home/ann/secret/train.py(12): main", "train.py(12): main"),
        ("/Users/Ann Lee/my work/a.py(1): f", "a.py(1): f"),
        ("/home/ann/.venv/lib/site-packages/torch/nn/a.py(3): f", "torch/nn/a.py(3): f"),
        (r"C:\Users\ann\a.py(3): f", "a.py(3): f"),
        ("~ann/x/a.py(1): f;../../ann/b.py(2): g", "a.py(1): f;b.py(2): g"),
        ("saved in /home/ann", "saved in ~"),
        ("torch/nn/modules/module.py(9): _call", "torch/nn/modules/module.py(9): _call"),
        (
            "Memcpy HtoD (Pageable -> Device) a/b / c/d",
            "Memcpy HtoD (Pageable -> Device) a/b / c/d",
        ),
    ],
)
def test_folders_are_scrubbed_and_the_rest_stays(text, scrubbed):
    assert Scrubber().value(text) == scrubbed


@pytest.mark.parametrize("file", ["out.json", "out.pftrace", "board"])
def test_scrubbing_reaches_names_arguments_and_headers(file, tmp_path):
    trace = training(host_name="gpu-17.corp.test", traceName="/home/ann/t.json", cmd="--key=ann")
    trace.add("python_function", "/home/ann/work/train.py(1): main", 1000, 5)
    trace.add("cpu_op", "x", 1, 1, args={"file": ["/tmp/torchinductor_ann/k.py"], "on": "GPU-17"})
    (source := tmp_path / "ann").mkdir()
    trace.add("cpu_op", "damaged", 1000, -5)
    format_name = "tensorboard" if file == "board" else None
    trace.load(source).export(tmp_path / file, format=format_name, scrub=True)
    (path,) = (tmp_path / file).iterdir() if file == "board" else [tmp_path / file]
    data = path.read_bytes() if file == "out.pftrace" else text_of(path).encode()
    assert b"train.py(1): main" in data
    for secret in (b"/ann", b"inductor_ann", b"=ann", b"gpu-17", b"corp"):
        assert secret not in data.lower() + path.name.encode()


def test_a_scrubbed_recording_has_the_same_times_and_nothing_of_this_machine(stack_run, tmp_path):
    run = tracekit.load(stack_run)
    run.export(tmp_path / "plain.json")
    run.export(tmp_path / "scrubbed.json", scrub=True)
    private = [str(PROJECT), f'"{socket.gethostname()}"', "--batch-size"]
    assert all(each in text_of(tmp_path / "plain.json") for each in private)
    text = text_of(tmp_path / "scrubbed.json")
    assert not any(each in text for each in [*private, str(stack_run), f"/{getpass.getuser()}/"])
    assert (
        figures(tracekit.load(tmp_path / "scrubbed.json"))[0]["modules"]
        == figures(run)[0]["modules"]
    )
