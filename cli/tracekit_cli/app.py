"""Gathers the subcommands, and turns errors into one sentence and an exit status."""

import io
import sys
from typing import Annotated

import typer

from tracekit import TracekitError, UsageError, __version__
from tracekit_cli.output import emit, status
from tracekit_cli.summary import summary

# Each command imports what it needs when it runs, so that `--help` answers at once.
app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (summary,):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        emit(f"tracekit {__version__}\n")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _tracekit(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """See which modules of a PyTorch model the time goes to.

    Start with: tracekit record train.py
    """


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        app(prog_name="tracekit")
    except TracekitError as error:
        status(f"error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
