"""Which rows are compared when the two sides are not alike."""

import itertools

import pytest
import torch
from pytest import approx
from torch import nn

import tracekit
from tests.diff.built import LAYERS, build, changed, codes, compare, save, share, significant
from tests.support.programs import public_data
from tests.support.traces import Trace


def trace_of(folder, name, body, steps=3):
    trace = Trace()
    for number in range(steps):
        with trace.step(number):
            body(trace)
    return trace.write(folder / f"{name}.json")


def layer(trace, name, time, op="aten::mm", **options):
    with trace.module(name), trace.op(op, **options):
        trace.wait(time)


def test_added_and_removed_modules_are_listed(tmp_path):
    layers = {name: time for name, time in LAYERS.items() if name != "Act_1"} | {"Drop_0": 9000}
    diff = tracekit.diff(save(tmp_path), save(tmp_path, layers))
    result = diff.to_dict()
    assert (result["added"], result["removed"]) == (["Drop_0"], ["Act_1"])
    added, removed = result["modules"][:2]
    assert (added["before_ns"], removed["after_ns"]) == (None, None)
    assert share(result) == approx(0.1, abs=0.002)
    assert "Added   Drop_0\nRemoved Act_1" in diff.to_text()


def test_what_compiled_code_hides_is_compared_as_a_whole(tmp_path):
    def eager(trace):
        layer(trace, "Embedding_0", 1000)
        with trace.module("Block_0"):
            layer(trace, "Linear_0", 3000)
            layer(trace, "Linear_1", 3000)
        layer(trace, "Head_0", 1000)

    def compiled(trace):
        layer(trace, "Embedding_0", 1000)
        layer(trace, "Block_0", 4000, "Torch-Compiled Region: 0/0")
        layer(trace, "Head_0", 1000)

    before, after = trace_of(tmp_path, "a", eager), trace_of(tmp_path, "b", compiled)
    for result, sign in ((compare(before, after), -1), (compare(after, before), 1)):
        assert significant(result["modules"]) == ["Block_0"]
        assert result["modules"][0]["delta_ns"] == approx(sign * 2_000_000, rel=0.01)
        assert result["added"] == result["removed"] == []
        assert "compiled" in codes(result)


def test_runs_with_nothing_in_common_get_a_sentence(tmp_path):
    before = trace_of(tmp_path, "a", lambda trace: layer(trace, "Conv_0", 100, "aten::conv"))
    after = trace_of(tmp_path, "b", lambda trace: layer(trace, "LSTM_0", 100, "aten::lstm"))
    with pytest.raises(
        tracekit.TracekitError, match=r"a\.json and .*b\.json have nothing in common"
    ):
        tracekit.diff(before, after)


def test_without_common_modules_operators_are_compared(tmp_path):
    before = trace_of(tmp_path, "a", lambda trace: layer(trace, "Conv_0", 1000))
    after = trace_of(tmp_path, "b", lambda trace: layer(trace, "LSTM_0", 3000))
    diff = tracekit.diff(before, after)
    assert "no_common_module" in codes(diff.to_dict())
    assert "Most of it is in aten::mm" in diff.message
    assert "by module" not in diff.to_text()


def test_another_device_is_the_change_and_not_a_shift(tmp_path):
    result = compare(save(tmp_path, device="A"), save(tmp_path, device="B", speed=0.5))
    assert result["verdict"] == "faster"
    assert share(result) == approx(-0.5, abs=0.002)
    assert result["warnings"][0]["message"] == "The runs differ in device (A → B)."


def test_a_cpu_run_and_a_device_run_meet_on_cpu_time(tmp_path):
    before, after = save(tmp_path), save(tmp_path, device="GPU")
    result = compare(before, after)
    assert result["clock"] == "cpu"
    assert {"cpu_only", "recorded_differently"} <= codes(result)
    with pytest.raises(tracekit.TracekitError, match="Both sides need device work"):
        tracekit.diff(before, after, clock="device")


def test_other_input_shapes_are_said_and_explain_a_shift(tmp_path):
    def with_batch(size):
        arguments = {"Input Dims": [[size, 4], [4, 4]]}

        def body(trace):
            for name in ("Linear_0", "Linear_1"):
                layer(trace, name, 100 * size, args=arguments)

        return trace_of(tmp_path, size, body)

    result = compare(with_batch(8), with_batch(16))
    (warning,) = result["warnings"]
    assert (result["verdict"], result["shifts"][0]["kept"]) == ("slower", "other_input")
    assert "aten::mm: [[8,4],[4,4]] → [[16,4],[4,4]]" in warning["message"]


def test_a_run_knows_its_inputs_without_shapes_and_varying_lengths_are_no_change():
    model = nn.Sequential(*(nn.Linear(32, 32) for _ in range(4)))

    def record(*lengths):
        batches = itertools.cycle([torch.ones(length, 32) for length in lengths])
        return tracekit.profile(lambda: model(next(batches)))

    padded, short, shorter = record(48), record(9, 12), record(8, 11)
    result = tracekit.diff(padded, short).to_dict()
    (warning,) = result["warnings"]
    assert "the model's input ([48, 32] → [9, 32] to [12, 32])" in warning["message"]
    assert all(shift["kept"] == "other_input" for shift in result["shifts"])
    assert not tracekit.diff(short, shorter).to_dict()["warnings"]


def test_a_trace_without_steps_is_compared_whole(tmp_path):
    trace = Trace()
    layer(trace, "Linear_0", 16_000, "aten::linear")
    result = compare(save(tmp_path), trace.write(tmp_path / "whole.json"))
    assert "no_steps" in codes(result)
    assert result["step"]["after_ns"] == approx(16_000_000, rel=0.001)


def test_ranks_are_averaged_or_chosen(tmp_path):
    for side, jobs in (
        ("before", [{}, {}]),
        ("after", [{}, {"layers": changed(Act_0=23_000)}, {"steps": 2}]),
    ):
        (tmp_path / side).mkdir()
        for rank, options in enumerate(jobs):
            trace = build(**options, distributedInfo={"rank": rank, "world_size": 3})
            trace.write(tmp_path / side / f"{rank}.json")
    diff = tracekit.diff(tmp_path / "before", tmp_path / "after")
    assert diff.to_dict()["modules"][0]["delta_ns"] == 10_000_000
    assert "ranks_left_out" in codes(diff.to_dict())
    assert "mean of 2 ranks" in diff.to_text()
    one = compare(tmp_path / "before", tmp_path / "after", ranks=[1])
    assert one["modules"][0]["delta_ns"] == 20_000_000


def test_real_recordings_with_a_renamed_model_and_more_memory(tmp_path):
    def record(name, width, **options):
        model = type(name, (nn.Sequential,), {})(nn.Linear(8, width), nn.Linear(width, 8))
        return tracekit.profile(
            lambda: model(torch.ones(64, 8)).sum().backward(),
            schedule=tracekit.Schedule(wait=0, warmup=1, active=3),
            output=tmp_path / name,
            memory=True,
            **options,
        )

    before, after = record("Old", 16), record("New", 1024, shapes=True)
    diff = tracekit.diff(before, after)
    result = diff.to_dict()

    assert {row["path"] for row in result["modules"]} == {"New", "New.0", "New.1"}
    assert "renamed_root" in codes(result)
    peaks = [run.summary().to_dict()["ranks"][0]["memory"]["peak_bytes"] for run in (before, after)]
    assert [result["memory"]["before_bytes"], result["memory"]["after_bytes"]] == peaks
    assert result["memory"]["delta_bytes"] > 64 * 1000 * 4
    assert "recording of shapes (off → on)" in diff.to_text(width=200)
    assert "Memory held at the peak" in diff.to_html()


def test_one_model_on_two_machines():
    traces = [public_data("traces") / f"{name}-bert.json.gz" for name in ("h100", "mi300")]
    result = compare(*traces)
    assert result["doubt"] == "one_step"
    assert "NVIDIA H100 80GB HBM3 → AMD Instinct MI300X" in result["warnings"][0]["message"]
    assert result["modules"][0]["path"].startswith("BertSdpaSelfAttention")
    assert result["added"] == result["removed"] == []
    for side, trace in zip(("before_ns", "after_ns"), traces, strict=True):
        (rank,) = tracekit.load(trace).summary().to_dict()["ranks"]
        own = {row["path"]: row["forward"]["self_device_ns"] for row in rank["modules"]}
        assert {row["path"]: row[side] for row in result["modules"]} == own
