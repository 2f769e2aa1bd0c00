"""What follows a recording: its summary, then its exports."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tracekit_cli.output import emit, screen, status
from tracekit_cli.sources import open_run

Exports = Annotated[
    str | None,
    typer.Option(
        "--export",
        metavar="LIST",
        help="What to write beside the recording: any of chrome, tensorboard and html, or none.",
    ),
]


def report_run(folder: Path, exports: str | None) -> None:
    emit(open_run([folder]).summary().to_text(**screen()))
    status(f"Saved {folder}. Next: tracekit view {shlex.quote(str(folder))}")
