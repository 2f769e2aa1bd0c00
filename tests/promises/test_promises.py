"""What a release made public keeps working, and what it stored keeps opening."""

import json

import pytest

import tracekit
from tests.promises.surface import HERE, surface
from tests.support.summaries import assert_sums
from tracekit.run_format import FORMAT_VERSION


def assert_holds(now, then, path="summary"):
    """All that was there is there still, with the same value; fields may be added."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value, f"{path}.{key}")
    elif isinstance(then, list):
        for index, (new, old) in enumerate(zip(now, then, strict=True)):
            assert_holds(new, old, f"{path}[{index}]")
    else:
        assert now == then, path


def test_released_programs_run_and_nothing_public_is_gone(tmp_path):
    promised = {
        line for file in HERE.glob("surface_*.txt") for line in file.read_text().splitlines()
    }
    assert "tracekit.record(schedule)" in promised
    assert sorted(promised - set(surface(tmp_path))) == []


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_run_opens_whole(version, tmp_path, monkeypatch):
    monkeypatch.chdir(HERE)
    run = tracekit.load(f"run_format_{version}")
    summary = run.summary()
    assert summary.warnings == []
    (rank,) = summary.to_dict()["ranks"]
    assert_sums(rank)
    assert_holds(rank, json.loads((HERE / f"run_format_{version}.json").read_text()))

    run.export(tmp_path / "trace.json.gz")
    (exported,) = tracekit.load(tmp_path / "trace.json.gz").summary().to_dict()["ranks"]
    assert exported["modules"] == rank["modules"]
    assert rank["modules"][0]["path"] in summary.to_html()
