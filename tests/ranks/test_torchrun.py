"""Real two-rank jobs on gloo, each with one fault planted on one rank."""

import json
import shutil
import sys

import pytest

from tests.ranks.jobs import ranks_in, stragglers, warning
from tests.support.programs import SAMPLES, program, tracekit
from tracekit import load

DELAY_NS = 400_000_000  # far above what a loaded machine adds by itself


def record(folder, *options):
    result = tracekit(
        *("record", "-o", folder, "--wait", 1, "--warmup", 1, "--active", 3, "--shapes"),
        *(program("torchrun"), "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2),
        *(SAMPLES / "distributed.py", "--delay", DELAY_NS / 1e9, *options),
        env={"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
    )
    assert result.returncode == 0, result.stderr
    assert "◀ straggler" in result.stdout
    return folder


@pytest.fixture(scope="module")
def slow_loader(tmp_path_factory):
    return record(tmp_path_factory.mktemp("loader") / "run", "--slow", "loader")


@pytest.fixture(scope="module")
def slow_layer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layer") / "run"
    return record(folder, "--fsdp", "--slow", "layer", "--slow-rank", 0)


def test_a_slow_loader_under_ddp(slow_loader):
    data = load(slow_loader).summary().to_dict()
    (finding,) = stragglers(data)
    assert (finding["rank"], finding["module"]) == (1, None)
    assert "in data loading" in finding["message"]
    assert finding["cost_ns"] == pytest.approx(DELAY_NS, rel=0.5)

    waiting, late = data["across_ranks"]["ranks"]
    assert waiting["wait_ns"] > 3 * DELAY_NS / 2 > late["wait_ns"]
    assert late["clock"] == {"offset_ns": 0, "method": "same_host", "uncertainty_ns": 0}
    reduced = [row for row in data["collectives"] if row["kind"] == "all_reduce"]
    assert all(row["matched_calls"] == row["calls"] for row in reduced)
    gradient_bytes = 4 * data["ranks"][0]["modules"][0]["parameters"]
    assert sum(row["bytes"] * row["calls"] for row in reduced) == 2 * 3 * gradient_bytes

    merged = json.loads(
        tracekit("summary", slow_loader / "trace.json.gz", "--format", "json").stdout
    )
    assert merged["across_ranks"] == data["across_ranks"]


def test_a_slow_layer_under_fsdp_and_a_run_made_of_two_launches(slow_layer, slow_loader, tmp_path):
    data = load(slow_layer).summary().to_dict()
    (finding,) = stragglers(data)
    assert (finding["rank"], finding["module"]) == (0, "Net.blocks.2")
    assert "(forward)" in finding["message"]
    # The other rank spends as long in the next block, but only waiting for its parameters.
    modules = {module["path"]: module for module in data["across_ranks"]["modules"]}
    assert modules["Net.blocks.2"]["worst_rank"] == 0
    assert modules["Net.blocks.3"]["worst_ns"] < DELAY_NS < modules["Net.blocks.2"]["worst_ns"]

    mixed = shutil.copytree(slow_layer, tmp_path / "mixed")
    shutil.rmtree(mixed / "ranks" / "1")
    assert "rank 1" in warning(load(mixed).summary().to_dict(), "missing_ranks")
    shutil.copytree(slow_loader / "ranks" / "1", mixed / "ranks" / "1")
    data = load(mixed).summary().to_dict()
    assert ranks_in(data) == [0]
    assert "(rank 1, another launch)" in warning(data, "different_jobs")
