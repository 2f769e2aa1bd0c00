import csv
import io
from typing import get_args

import pytest

import tracekit
from tests.ranks.jobs import train, write
from tracekit.numbering import numbered, parse_numbers
from tracekit.render.selection import By


def slow(rank, step, index):
    return 2000 * (rank == 2 and index == 1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tracekit.load(write(train(layer=slow), tmp_path_factory.mktemp("job")))


def row(text, first):
    return next(line.split() for line in text.splitlines() if line.split()[:1] == [first])


def test_a_thousand_ranks_fit_one_screen(tmp_path):
    traces = train(1000, steps=1, layer=lambda rank, step, index: slow(rank - 775, step, index))
    for path in list(write(traces, tmp_path).glob("trace-1*[13].json")):
        path.unlink()
    text = tracekit.load(tmp_path).summary().to_text()
    assert len(text.splitlines()) <= 40
    assert max(map(len, text.splitlines())) <= 100
    assert "978 of 1,000 ranks" in text
    assert row(text, "777")[-1] == "straggler"
    assert row(text, "Linear_1")[1:] == ["1.000", "3.000", "777", "+2.000"]


@pytest.mark.parametrize("by", get_args(By))
def test_every_table_in_every_format(run, by):
    summary = run.summary(by=by)
    assert "4 ranks" in summary.to_text()
    assert "Rank 2 arrives late" in summary.to_markdown()
    assert len({len(cells) for cells in csv.reader(io.StringIO(summary.to_csv()))}) == 1


@pytest.mark.parametrize(
    ("options", "first", "rest"),
    [
        ({"by": "op"}, "aten::mm", "3.000 5.000 2 +2.000"),
        ({"by": "kernel", "focus": "Linear_1"}, "gemm", "1.000 3.000 2 +2.000"),
        ({"by": "type"}, "Linear", "3.000 5.000 2 +2.000"),
        ({"depth": 0}, "Net_0", "3.000 5.000 2 +2.000"),
        ({"by": "collective"}, "all_reduce", "3.81 MiB 4 1 1.900 1.500 0.400 10.0 GB/s 15.0 GB/s"),
    ],
)
def test_rows(run, options, first, rest):
    assert row(run.summary(**options).to_text(), first)[1:] == rest.split()


def test_the_step_table_names_the_latest_rank(run):
    assert row(run.summary(by="step").to_text(), "3")[-2:] == ["2", "2.000"]


def test_ranks_sort_by_their_own_time(run):
    table = csv.DictReader(io.StringIO(run.summary(by="rank", sort="total", top=1).to_csv()))
    assert [(each["rank"], each["late_ns"]) for each in table] == [("2", "8000000")]


def test_one_rank_alone_has_its_tree(run):
    text = run.summary(ranks=[2]).to_text()
    assert "rank 2 of 4" in text
    assert "└" in text


def test_a_focus_that_no_rank_has(run):
    with pytest.raises(tracekit.TracekitError, match="No module matches"):
        run.summary(focus="Conv").to_text()


def test_lists_of_numbers():
    assert parse_numbers("7, 0-3,2", "--ranks") == [0, 1, 2, 3, 7]
    assert numbered("rank", [7, 0, 1, 2]) == "ranks 0-2,7"
    assert numbered("rank", range(0, 2000, 2)).endswith(",… (1,000 in all)")
