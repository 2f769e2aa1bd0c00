"""The README's commands and the manual's Python examples run as they are written."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.support.programs import PROJECT, SAMPLES, SCRIPTS, program, tracekit

README = PROJECT / "README.md"
PAGES = [README, *sorted((PROJECT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def readme_commands(name):
    lines = [line for block in blocks(README, "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True) for line in lines]
    found = [command[1:] for command in commands if command[:1] == [name]]
    assert found
    return found


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples(page, tmp_path):
    script = tmp_path / "examples.py"
    script.write_text("\n".join(blocks(page, "python")))
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_readme_s_commands(tmp_path):
    (tmp_path / "samples").symlink_to(SAMPLES)
    for arguments in readme_commands("tracekit"):
        if arguments[0] == "view":
            command = [SCRIPTS / "tracekit", *arguments, "--no-browser"]
            streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            with subprocess.Popen(command, cwd=tmp_path, text=True, **streams) as server:
                served = any("http://127.0.0.1:" in line for line in server.stdout)
                server.terminate()
            assert served
        else:
            done = tracekit(*arguments, cwd=tmp_path)
            assert done.returncode == 0, (arguments, done.stderr)


def test_the_readme_s_make_targets_exist():
    """Running them would install a second environment, and run these tests again."""
    for arguments in readme_commands("make"):
        command = [program("make"), "--dry-run", *arguments]
        assert subprocess.run(command, cwd=PROJECT, capture_output=True).returncode == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"(docs/{page.name})" not in README.read_text()
    ] == []


def test_nothing_sends_users_to_a_package_index_for_tracekit():
    """There, `tracekit` is another project."""
    sources = [*(PROJECT / "tracekit").rglob("*.py"), *(PROJECT / "cli").rglob("*.py")]
    by_name = re.compile(r"pip install ['\"]?(torch-)?tracekit")
    assert [path for path in [*PAGES, *sources] if by_name.search(path.read_text())] == []
