"""What is and is not an outlier, on built traces, where times are exact."""

import pytest

from tests.findings.support import codes, layer, loop, only
from tests.support.traces import US


def dims(*shape):
    return {"Input Dims": [list(shape)], "Input type": ["float"]}


def stack(block, count=6, steps=4):
    def body(trace):
        with trace.module("Net_0"):
            for index in range(count):
                with trace.module(f"Block_{index}"):
                    block(trace, index)

    return loop(body, steps)


def with_extra(slow):
    def block(trace, index):
        layer(trace, f"Attention_{index}", 100)
        with trace.module(f"MLP_{index}"):
            for name in ["aten::mm"] + ["aten::sort"] * 5 * (index in slow):
                with trace.op(name):
                    trace.kernel("kernel", 100)

    return stack(block)


def test_the_innermost_module_that_explains_it_is_named(tmp_path):
    summary = with_extra({3}).summary(tmp_path)
    assert codes(summary) == ["module_outlier"]
    finding = only(summary, "module_outlier")
    assert (finding["module"], finding["cost_ns"]) == ("MLP_3", 500 * US)
    assert "extra calls of aten::sort" in finding["message"]


def test_two_outliers_are_both_named(tmp_path):
    findings = with_extra({0, 4}).summary(tmp_path)["findings"]
    assert {finding["module"] for finding in findings} == {"MLP_0", "MLP_4"}


@pytest.mark.parametrize("slow", [set(), {0, 2, 4}])
def test_equal_or_alternating_blocks_are_healthy(tmp_path, slow):
    assert not codes(with_extra(slow).summary(tmp_path))


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [(dims(8, 8), ["module_outlier"]), (dims(80, 8), [])],
    ids=["same inputs", "larger inputs"],
)
def test_the_same_operators_count_only_on_the_same_inputs(tmp_path, shapes, expected):
    def block(trace, index):
        with trace.op("aten::mm", args=shapes if index == 2 else dims(8, 8)):
            trace.kernel("gemm", 1000 if index == 2 else 100)

    assert codes(stack(block).summary(tmp_path)) == expected


@pytest.mark.parametrize(
    ("slow", "expected"),
    [({2}, ["module_outlier"]), ({2, 3}, []), ({0}, []), ({5}, [])],
    ids=["alone in the middle", "a wider pair", "first", "last"],
)
def test_with_no_shapes_only_a_lone_one_in_the_middle_counts(tmp_path, slow, expected):
    def block(trace, index):
        with trace.op("aten::mm"):
            trace.kernel("gemm", 1000 if index in slow else 100)

    assert codes(stack(block).summary(tmp_path)) == expected


def test_kernels_that_no_operator_launches_count_too(tmp_path):
    trace = stack(lambda trace, index: trace.kernel("triton_", 1000 if index == 5 else 100))
    finding = only(trace.summary(tmp_path), "module_outlier")
    assert finding["module"] == "Block_5"
    assert "--by kernel" in finding["advice"]


def test_a_module_that_is_called_more_often_is_no_outlier(tmp_path):
    def body(trace):
        for index in [0, 1, 2, 3, 3, 3, 3, 3]:
            layer(trace, f"Linear_{index}", 100)

    assert not codes(loop(body).summary(tmp_path))


def test_the_only_trained_block_is_no_outlier(tmp_path):
    def body(trace):
        for index in range(5):
            with trace.module(f"Block_{index}"), trace.op("aten::mm", differentiable=True) as op:
                trace.kernel("gemm", 100)
        with trace.node(op):
            trace.kernel("gemm", 300)

    assert not codes(loop(body).summary(tmp_path))


@pytest.mark.parametrize(("held_up", "found"), [(5, True), (3, False)])
def test_on_the_cpu_a_delay_must_come_in_every_step(tmp_path, held_up, found):
    delays = iter([30_000] * held_up + [0] * 5)

    def block(trace, index):
        trace.wait(next(delays) if index == 1 else 0)
        with trace.op("aten::mm"):
            trace.wait(5000)

    assert ("module_outlier" in codes(stack(block, steps=5).summary(tmp_path))) == found


def test_waiting_for_another_rank_is_not_the_modules_fault(tmp_path):
    def block(trace, index):
        if index == 1:
            with trace.thread(777), trace.range("gloo:all_gather"):
                trace.wait(60_000)
        with trace.op("aten::mm"):
            trace.wait(5000)

    assert "module_outlier" not in codes(stack(block).summary(tmp_path))
