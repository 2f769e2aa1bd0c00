"""`tracekit summary` and the command around it, as a user runs them."""

import json
import subprocess
import sys

import pytest

from tests.support.programs import SCRIPTS, tracekit
from tests.support.traces import Trace
from tracekit import __version__, load


@pytest.fixture
def trace(tmp_path):
    built = Trace()
    with built.step(1), built.module("Net_0"):
        for index in range(2000):
            built.kernel(f"kernel_{index}", 5)
    return built.write(tmp_path / "trace.json")


def assert_refused(done, status, *words):
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1)
    assert all(word in done.stderr for word in words)


def test_json_is_the_api_s_dictionary(trace):
    done = tracekit("summary", trace, "--format", "json")
    assert (json.loads(done.stdout), done.stderr) == (load(trace).summary().to_dict(), "")


def test_an_output_is_overwritten_only_by_force(trace, tmp_path):
    output = tmp_path / "summary.md"
    output.write_text("mine")
    assert_refused(tracekit("summary", trace, "-o", output), 1, "summary.md", "--force")
    assert output.read_text() == "mine"
    assert tracekit("summary", trace, "-o", output, "--force", "--format", "markdown").stdout == ""
    assert output.read_text() == load(trace).summary().to_markdown()


def test_bad_input_gets_one_sentence(trace, tmp_path):
    (tmp_path / "notes.txt").write_text("not a trace")
    assert_refused(tracekit("summary", tmp_path / "notes.txt"), 1, "notes.txt")
    assert_refused(tracekit("summary", tmp_path / "absent.json"), 1, "absent.json")
    assert_refused(tracekit("summary", trace, "-o", trace / "out.txt"), 1, "is not a folder")
    assert_refused(tracekit("summary", trace, "--top", "-2"), 2, "--top")
    assert_refused(tracekit("summary", cwd=tmp_path), 1, "tracekit record")


def test_a_reader_that_stops_early_causes_no_traceback(trace):
    command = [SCRIPTS / "tracekit", "summary", trace, "--format", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(1) == b"{"
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_terminal_that_has_only_ascii(trace):
    done = tracekit("summary", trace, env={"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (0, "")
    assert "Net_0" in done.stdout


def test_summarising_imports_no_torch_and_help_no_numpy(trace):
    def imported(*arguments):
        command = [sys.executable, "-X", "importtime", "-m", "tracekit", *arguments]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        return {line.rpartition("|")[2].strip() for line in lines.splitlines()}

    assert imported("summary", str(trace)) & {"numpy", "torch"} == {"numpy"}
    assert imported("--help") & {"typer", "numpy", "torch"} == {"typer"}


def test_version_and_shell_completion():
    assert tracekit("--version").stdout == f"tracekit {__version__}\n"
    words = {"_TRACEKIT_COMPLETE": "complete_bash", "COMP_WORDS": "tracekit su", "COMP_CWORD": "1"}
    assert tracekit(env=words).stdout.split() == ["summary"]


def test_csv_has_its_warnings_on_standard_error(trace):
    trace.write_bytes(trace.read_bytes()[:-500])
    done = tracekit("summary", trace, "--format", "csv")
    (warning,) = load(trace).summary().warnings
    assert (warning.code, done.stderr) == ("truncated", f"tracekit: warning: {warning.message}\n")
