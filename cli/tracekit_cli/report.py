"""What follows a recording: its summary, then its exports."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tracekit.export.choice import parse_exports
from tracekit_cli.output import emit, screen, status
from tracekit_cli.reading import read_options

if TYPE_CHECKING:
    from tracekit.api.report import Report


def _checked(exports: str | None) -> str | None:
    if exports is not None:
        parse_exports(exports)
    return exports


Exports = Annotated[
    str | None,
    typer.Option(
        "--export",
        metavar="LIST",
        callback=_checked,
        help="What to write beside the recording: any of chrome, tensorboard and html, or none. "
        "The default is all, and none above 8 ranks.",
    ),
]


def report_run(folder: Path, exports: str | None) -> None:
    report = _report(folder, exports)
    emit(report.summary.to_text(**screen()))
    _save(report)


def save_exports(folder: Path, exports: str | None) -> None:
    _save(_report(folder, exports))


def _report(folder: Path, exports: str | None) -> Report:
    from tracekit.api.report import Report

    return Report(folder, read_options(), None if exports is None else parse_exports(exports))


def _save(report: Report) -> None:
    from tracekit.api.report import MOST_RANKS

    written, warnings = report.save()
    for warning in warnings:
        status(f"warning: {warning.message}")
    status(f"Saved {report.folder}" + (f", with {', '.join(written)}" if written else ""))
    some_ranks = " --ranks 0" if report.ranks > MOST_RANKS and not written else ""
    status(f"Next: tracekit view {shlex.quote(str(report.folder))}{some_ranks}")
