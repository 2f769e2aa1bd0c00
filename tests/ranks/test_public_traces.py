import json

import pytest

import tracekit
from tests.ranks.jobs import stragglers, warning
from tests.support.programs import public_data


def summary(*names):
    paths = [public_data("traces") / f"{name}.json.gz" for name in names]
    return tracekit.load(*paths).summary().to_dict()


@pytest.fixture(scope="module")
def together():
    return summary("two-ranks-0", "two-ranks-1")


@pytest.mark.parametrize("rank", [0, 1])
def test_ranks_keep_their_figures_together_as_apart(together, rank):
    assert [together["ranks"][rank]] == summary(f"two-ranks-{rank}")["ranks"]
    expected = json.loads((public_data("traces") / "expected.json").read_text())
    reference = expected[f"two-ranks-{rank}.json.gz"]["device"]
    device, row = together["ranks"][rank]["device"], together["across_ranks"]["ranks"][rank]
    assert {field: device[field] for field in reference} == reference
    assert (row["comm_ns"], row["exposed_comm_ns"]) == (
        device["comm_ns"],
        device["exposed_comm_ns"],
    )


def test_only_collectives_that_end_together_are_matched(together):
    # Each trace has lost half of its kernels, and not the same half, so their order misleads.
    assert sum(row["calls"] for row in together["collectives"]) == 20
    assert sum(row["matched_calls"] for row in together["collectives"]) == 10
    assert together["across_ranks"]["ranks"][1]["clock"]["offset_ns"] == 0
    assert "ranks 2-127" in warning(together, "missing_ranks")
    assert not stragglers(together)


@pytest.mark.parametrize(
    ("name", "kind", "size", "group_size", "calls"),
    [
        ("nccl-train", "all_reduce", 4 * 6637568, 2, 3),
        ("mi300-resnet-train", "all_reduce", 2 * 8816192, 8, 3),
        ("b200-eager", "all_reduce", 2 * 2557440, 8, 37),
        ("b200-eager", "all_gather", 2 * 201088, 8, 1),
        ("cpu-only", "all_reduce", 4 * 321271, 300, 5),
    ],
)
def test_collectives_of_each_backend(name, kind, size, group_size, calls):
    data = summary(name)
    rows = {(row["kind"], row["bytes"]): row for row in data["collectives"]}
    row = rows[kind, size]
    assert (row["group_size"], row["calls"], row["wait_ns"]) == (group_size, calls, None)
    assert row["bytes_per_second"] == pytest.approx(size * calls * 1e9 / row["time_ns"], abs=1)
    if comm_ns := data["ranks"][0]["device"]["comm_ns"]:
        assert sum(row["time_ns"] for row in data["collectives"]) == comm_ns
