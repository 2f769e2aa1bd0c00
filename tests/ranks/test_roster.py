"""Which traces make up the job."""

import gzip
import shutil

import pytest

import tracekit
from tests.ranks.jobs import ranks_in, skew, summary, train, warning, write
from tests.support.programs import tracekit as command


def codes(data):
    return [each["code"] for each in data["warnings"]]


def load(*paths, **options):
    return tracekit.load(*paths).summary(**options).to_dict()


def test_a_whole_job_has_no_warning(tmp_path):
    data = summary(train(12, steps=1), tmp_path)
    assert (ranks_in(data), data["warnings"]) == (list(range(12)), [])


def test_every_fault_at_once_is_named_and_the_rest_summarised(tmp_path):
    job = write(train(8), tmp_path / "job")
    (job / "trace-2.json").unlink()
    (job / "trace-3.json").unlink()
    (job / "trace-5.json").write_text("<html>Sign in</html>")
    shutil.copy(job / "trace-6.json", job / "z-copy.json")
    train(2)[0].write(job / "a-stray.json")
    data = load(job)
    assert ranks_in(data) == [0, 1, 4, 6, 7]
    assert "ranks 2-3,5" in warning(data, "missing_ranks")
    assert "trace-5.json" in warning(data, "unreadable_rank")
    assert "z-copy.json (rank 6" in warning(data, "duplicate_ranks")
    assert "a-stray.json (a job of 2 ranks, not 8)" in warning(data, "different_jobs")
    assert data["collectives"][0]["matched_calls"] == 5 * 4


@pytest.mark.parametrize(("hosts", "seconds"), [(None, 600), (["a"] * 3, 5)])
def test_a_trace_of_the_next_launch_is_left_out(tmp_path, hosts, seconds):
    traces = train(3, hosts=hosts)
    skew(traces[0], seconds * 10**6)
    data = summary(traces, tmp_path)
    assert ranks_in(data) == [1, 2]
    assert "trace-0.json (recorded later)" in warning(data, "different_jobs")


def test_one_file_of_a_large_job_misses_nobody(tmp_path):
    data = load(train(4)[2].write(tmp_path / "one.json"))
    assert (ranks_in(data), data["warnings"], data["across_ranks"]) == ([2], [], None)


@pytest.mark.parametrize(
    ("names", "expected"),
    [(["b", "a"], {0: "b", 1: "a"}), (["x_rank7", "x_rank3"], {3: "x_rank3", 7: "x_rank7"})],
)
def test_traces_without_a_rank_are_numbered(tmp_path, names, expected):
    paths = []
    for trace, name in zip(train(2), names, strict=True):
        del trace.header["distributedInfo"]
        paths.append(trace.write(tmp_path / f"{name}.json"))
    data = load(*paths)
    sources = {rank["rank"]: rank["conditions"]["source"] for rank in data["ranks"]}
    assert sources == {rank: str(tmp_path / f"{name}.json") for rank, name in expected.items()}
    assert codes(data) == ["assumed_ranks"]
    assert ranks_in(load(*paths, ranks=[max(expected)])) == [max(expected)]


def test_traces_without_a_rank_are_all_kept_though_recorded_apart(tmp_path):
    traces = train(2)
    for trace in traces:
        del trace.header["distributedInfo"]
    skew(traces[1], 10**10)
    data = summary(traces, tmp_path)
    assert ranks_in(data) == [0, 1]
    assert "tracekit diff" in warning(data, "different_jobs")
    assert data["collectives"][0]["matched_calls"] == 0


def test_a_trace_without_a_rank_takes_a_free_one(tmp_path):
    traces = train(3)
    del traces[1].header["distributedInfo"]
    data = summary(traces, tmp_path)
    assert "trace-1.json is rank 1" in warning(data, "assumed_ranks")
    assert ranks_in(load(tmp_path, ranks=[1])) == [1]
    assert load(tmp_path, ranks=[0])["ranks"] == data["ranks"][:1]


def test_other_ranks_are_not_read(tmp_path):
    write(train(4), tmp_path)
    damaged = tmp_path / "trace-0.json"
    damaged.write_bytes(gzip.compress(damaged.read_bytes()[:900]))
    assert "truncated" in codes(load(tmp_path))
    data = tracekit.load(tmp_path, strict=True).summary(ranks=[1, 3, 9]).to_dict()
    assert ranks_in(data) == [1, 3]
    assert "rank 9" in warning(data, "missing_ranks")
    with pytest.raises(tracekit.TracekitError, match=r"trace-0\.json"):
        tracekit.load(tmp_path, strict=True).summary()


def test_a_warning_of_every_rank_is_given_once(tmp_path):
    for path in write(train(6), tmp_path).iterdir():
        path.write_text(path.read_text()[:-30])
    assert warning(load(tmp_path), "truncated").startswith("Ranks 0-5, here rank 0: ")


def test_many_unreadable_files_take_few_lines(tmp_path):
    write(train(2), tmp_path)
    for number in range(40):
        (tmp_path / f"bad-{number}.json").write_text("")
    data = load(tmp_path)
    assert codes(data) == ["unreadable_rank"] * 4
    assert data["warnings"][-1]["message"].endswith("and 32 more.")


def test_nothing_readable_is_an_error(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.json").write_text("")
    with pytest.raises(tracekit.TracekitError, match=r"a\.json .* 1 other trace"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--ranks", "7"], 1, "no trace of rank 7; choose from ranks 0-1"),
        (["--ranks", "3-1"], 2, "write 1-3"),
        (["--ranks", "0,,1"], 2, "such as 0-3,7"),
        (["--ranks", "0-99999999999"], 2, "shorter range"),
        (["--jobs", "0"], 2, "1 or more"),
        (["--jobs", "2", "--cluster", "tcp://127.0.0.1:1"], 2, "leave it out"),
    ],
)
def test_bad_options(tmp_path, arguments, status, words):
    result = command("summary", write(train(2), tmp_path), *arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (status, "", 1)
    assert words in result.stderr
