"""Runs the real command, and finds what the tests need from outside the project."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]
SAMPLES = PROJECT / "samples"
SCRIPTS = Path(sys.executable).parent


def tracekit(*arguments, env=None, timeout=300, **options):
    return subprocess.run(
        [str(SCRIPTS / "tracekit"), *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        env={**os.environ, **(env or {})},
        **options,
    )


def missing(reason):
    """Skip on a user's machine; in CI, where all is installed, fail."""
    if os.environ.get("TRACEKIT_TEST_NO_SKIPS"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    return found or missing(f"{names[0]} is not on PATH")


def public_data(folder):
    """`traces` or `inputs`: other people's files, which are kept outside the project."""
    root = os.environ.get("TRACEKIT_TEST_DATA")
    if not root or not (Path(root) / folder).is_dir():
        missing(f"TRACEKIT_TEST_DATA does not name a folder that holds {folder}/")
    return Path(root) / folder
