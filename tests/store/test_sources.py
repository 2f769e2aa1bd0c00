"""Paths become ranks, and a run's cycles become one table with real names."""

import gzip
import io
import json
import os
import pickle
import sys

import msgspec
import pytest

from tests.store.helpers import arguments, codes, kinds, names, side_rows, span, trace
from tracekit.errors import TracekitError
from tracekit.events import Kind
from tracekit.run_format import FORMAT_VERSION, RankMeta, RunMeta, WarningMeta
from tracekit.store.options import ReadOptions
from tracekit.store.run_folder import latest_run
from tracekit.store.sources import find_sources, read_source

ONE = trace(span())


def write_run(run, cycles=(ONE,), ranks=(0,), **meta):
    for rank in ranks:
        folder = run / "ranks" / str(rank)
        folder.mkdir(parents=True)
        files = {f"cycle-{n}.json.gz": cycle for n, cycle in enumerate(cycles)}
        for name, cycle in files.items():
            (folder / name).write_bytes(gzip.compress(cycle))
        described = RankMeta(**{"rank": rank, "recordings": list(files), **meta})
        (folder / "meta.json").write_bytes(msgspec.json.encode(described))
    described = RunMeta(tracekit_version="0", created="", command=["train.py"], schedule=None)
    (run / "run.json").write_bytes(msgspec.json.encode(described))
    return run


def read_one(path, **options):
    (source,) = find_sources([path])
    (events,) = read_source(source, ReadOptions(**options))
    return events


def test_a_run_has_a_source_for_each_rank_in_order(tmp_path):
    write_run(tmp_path, ranks=[10, 2, 0])
    (tmp_path / "ranks" / ".partial").mkdir()
    sources = pickle.loads(pickle.dumps(find_sources([tmp_path, tmp_path / "ranks" / ".."])))
    assert [source.rank for source in sources] == [0, 2, 10]
    assert sources[1].label == f"{tmp_path} (rank 2)"
    assert read_source(sources[2])[0].rank == 10


def test_one_ranks_folder_is_that_rank_of_its_run(tmp_path):
    found = read_one(write_run(tmp_path, ranks=[0, 1]) / "ranks" / "1")
    assert (found.rank, found.run_meta.command) == (1, ["train.py"])


def test_numbered_ranges_get_their_names(tmp_path):
    listed = [span(f"tracekit::{name}") for name in ("module#0", "module#1", "range#0", "backward")]
    mirrored = span("tracekit::module#0", cat="gpu_user_annotation")
    cycle = trace(*listed, mirrored, span("tracekit::module#2"))
    write_run(tmp_path, [cycle], module_ranges=["Net", "Net"], labels=['a "b"'])

    found = read_one(tmp_path)

    net = "nn.Module: Net"
    assert names(found) == [net, net, 'a "b"', "tracekit::backward", net, "tracekit::module#2"]
    assert len(set(found.names)) == len(found.names) == 4
    assert kinds(found) == [*[Kind.ANNOTATION] * 3, Kind.OP, Kind.DEVICE_ANNOTATION, Kind.OP]
    assert [found.categories[c] for c in found.category[2:4]] == ["user_annotation", "cpu_op"]
    assert codes(found) == ["unknown_range"]


@pytest.mark.parametrize(
    ("paths", "name"), [(["Net"], "nn.Module.__call__: Net_0"), ([], "nn.Module: Net_0")]
)
def test_torchs_own_module_frames_do_not_double_the_recorders_ranges(tmp_path, paths, name):
    frame = span("nn.Module: Net_0", cat="python_function")
    assert names(read_one(write_run(tmp_path, [trace(frame)], module_ranges=paths))) == [name]


def test_cycles_are_joined_with_their_ids_kept_apart(tmp_path):
    def cycle(name, base, tid):
        launch = span(name, tid=tid, args={"correlation": 1, "Input Dims": [tid]})
        flow = span(ph="s", cat="fwdbwd", id=1, tid=tid)
        allocation = span("[memory]", ph="i", tid=tid, args={"Bytes": tid})
        kernel = span("k", cat="kernel", args={"correlation": 1})
        return trace(launch, flow, allocation, kernel, span(), baseTimeNanoseconds=base, z=0)

    cycles = [cycle("a", 500, 7), cycle("b", 1_000_500, 8)[:-1]]
    write_run(tmp_path, cycles, warnings=[WarningMeta("partial", "It ended early.")])

    found = read_one(tmp_path, keep_arguments=True)

    assert names(found) == ["a", "k", "op", "b", "k", "op"]
    assert found.start.tolist() == [10_000] * 3 + [1_010_000] * 3
    assert found.correlation.tolist() == [1, 1, -1, 2, 2, -1]
    assert [found.input_lists[found.inputs[row]].dims for row in (0, 3)] == [b"[7]", b"[8]"]
    assert [a.get("Input Dims") for a in arguments(found)] == [[7], None, None, [8], None, None]
    assert side_rows(found, found.flows) == [(1, (1, 7), 10_000, 1), (2, (1, 8), 1_010_000, 1)]
    assert [row[:2] for row in side_rows(found, found.memory)] == [
        (10_000, (1, 7)),
        (1_010_000, (1, 8)),
    ]
    assert codes(found) == ["partial", "truncated"]


@pytest.mark.parametrize("cut", [0, 1])
def test_a_cycle_that_lost_its_base_time_stays_beside_the_others(tmp_path, cut):
    cycles = [trace(span(ts=ts), baseTimeNanoseconds=10**18) for ts in (1, 2)]
    cycles[cut] = cycles[cut][:-5]
    found = read_one(write_run(tmp_path, cycles))
    assert (found.base_time_ns, found.start.tolist()) == (10**18, [1000, 2000])


def test_ids_that_go_on_across_cycles_are_left_alone(tmp_path):
    write_run(tmp_path, [trace(span(args={"correlation": n})) for n in (5, 9)])
    assert read_one(tmp_path).correlation.tolist() == [5, 9]


def test_a_newer_format_is_refused_whatever_else_changed(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(TracekitError, match=r"newer than .* upgrade"):
        find_sources([tmp_path])


@pytest.mark.parametrize(
    ("file", "content", "reason"),
    [
        ("run.json", b"{", r"run\.json is damaged"),
        ("run.json", None, r"without its run\.json"),
        ("ranks/0/meta.json", b'{"rank": "x"}', r"meta\.json is damaged"),
        ("ranks/0/meta.json", b'{"rank": 0}', "holds no recording"),
        ("ranks/0/meta.json", b'{"rank": 0, "recordings": ["../x"]}', "outside its folder"),
        ("ranks/0/cycle-0.json.gz", None, r"Cannot read .*cycle-0"),
    ],
)
def test_a_damaged_run(tmp_path, file, content, reason):
    path = write_run(tmp_path) / file
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(TracekitError, match=reason):
        read_one(tmp_path)


def test_a_rank_that_did_not_save_is_that_ranks_error(tmp_path):
    (write_run(tmp_path) / "ranks" / "1").mkdir()
    saved, unsaved = find_sources([tmp_path])
    assert len(read_source(saved)[0]) == 1
    with pytest.raises(TracekitError, match=r"ranks/1 has no meta\.json"):
        read_source(unsaved)


def test_a_run_without_ranks(tmp_path):
    with pytest.raises(TracekitError, match="holds no recording"):
        find_sources([write_run(tmp_path, ranks=[])])


def test_the_latest_run_is_the_last_one_made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TracekitError, match="no run in tracekit-runs"):
        latest_run()
    for name, time in (("a", 1), ("b", 3), ("c", 2)):
        os.utime(write_run(tmp_path / "tracekit-runs" / name) / "run.json", (time, time))
    assert latest_run().name == "b"
    with pytest.raises(
        TracekitError, match="folder of runs; name one of them, such as tracekit-runs/b"
    ):
        find_sources(["tracekit-runs"])


def test_a_folder_of_traces_is_listed_in_natural_order(tmp_path):
    for name in ("rank10.json", "rank2.pt.trace.json.gz", "._rank2.json", "notes.txt", "rank1.zst"):
        (tmp_path / name).touch()
    (tmp_path / "folder.json").mkdir()
    listed = [source.path.name for source in find_sources([tmp_path])]
    assert listed == ["rank1.zst", "rank2.pt.trace.json.gz", "rank10.json"]


@pytest.mark.parametrize(("name", "reason"), [("gone", "does not exist"), ("", "holds neither")])
def test_a_path_without_traces(tmp_path, name, reason):
    with pytest.raises(TracekitError, match=reason):
        find_sources([tmp_path / name])


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(ONE))))
    found = read_one("-")
    assert (len(found), found.source) == (1, "standard input")


def test_a_terminal_is_not_waited_for(monkeypatch):
    controller, terminal = os.openpty()
    with os.fdopen(controller), os.fdopen(terminal) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        with pytest.raises(TracekitError, match="Nothing is piped"):
            read_one("-")
